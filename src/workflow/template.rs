//! Templates and expressions. Only a workflow's own text is evaluated, and only once.

use std::collections::HashSet;
use std::io;
use std::sync::LazyLock;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Expression, Template, UndefinedBehavior};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::definition::Templated;
use super::{Fault, document};
use crate::limits::{NESTING_MAX, OPERATORS_MAX, RENDERED_BYTES_MAX, TEMPLATE_FUEL_MAX};

/// A value as templates see it. Cloning one is cheap.
pub type Variable = minijinja::Value;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(TEMPLATE_FUEL_MAX));
    environment.set_debug(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
        environment.set_syntax(syntax);
    }
    // All but text prints as JSON, which commands read: `true` and `null`, not `True` and `None`.
    environment.set_formatter(|output, _, value| {
        match value.as_str() {
            Some(text) => output.write_str(text)?,
            None => write!(output, "{}", to_json(value)?)?,
        }
        Ok(())
    });
    environment
});

fn compile_expression(source: &str) -> Result<Expression<'_, '_>, Error> {
    check_operators(source, true)?;
    ENVIRONMENT.compile_expression(source)
}

fn compile_template(source: &str) -> Result<Template<'_, '_>, Error> {
    check_operators(source, false)?;
    ENVIRONMENT.template_from_str(source)
}

/// MiniJinja bounds brackets, but a long enough chain such as `1 + 1 + ...` would overflow the stack.
fn check_operators(source: &str, is_expression: bool) -> Result<(), Error> {
    if source.len() <= OPERATORS_MAX {
        return Ok(());
    }
    let (mut operators, mut branches) = (0, 0);
    for (token, _) in tokenize(source, is_expression, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::Ident("elif") => branches += 1,
            Token::Ident("not" | "and" | "or" | "is" | "in" | "if") => operators += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::BraceOpen | Token::BraceClose => {}
            Token::BracketClose | Token::ParenClose => {}
            _ => operators += 1,
        }
        if operators + branches > OPERATORS_MAX {
            let message = format!("it is over the limit of {OPERATORS_MAX} operators; split it over `set` steps");
            return Err(Error::new(ErrorKind::InvalidOperation, message));
        }
    }
    Ok(())
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub fn occurs_in(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Array(items) => items.iter().any(occurs_in),
        Value::Object(entries) => entries.values().any(occurs_in),
        _ => false,
    }
}

/// The expression of a text that is one whole `{{ }}`.
fn whole_expression(text: &str) -> Option<&str> {
    let inner = text.strip_prefix("{{")?.strip_suffix("}}")?;
    let single = !inner.contains("{{") || compile_expression(inner).is_ok();
    (single && !inner.starts_with('-') && !inner.ends_with('-')).then_some(inner)
}

/// An expression may be written with braces too, since people do.
fn without_braces(expression: &str) -> &str {
    whole_expression(expression.trim()).unwrap_or(expression)
}

/// The dotted names that an expression reads, such as `params.url`.
pub fn expression_names(source: &str) -> Result<HashSet<String>, Fault> {
    let compiled = compile_expression(without_braces(source));
    Ok(compiled.map_err(|error| explain(source, &error))?.undeclared_variables(true))
}

/// The dotted names that a template reads.
pub fn template_names(source: &str) -> Result<HashSet<String>, Fault> {
    Ok(compile_template(source).map_err(|error| explain(source, &error))?.undeclared_variables(true))
}

pub fn is_function(name: &str) -> bool {
    ENVIRONMENT.globals().any(|(global, _)| global == name)
}

pub fn variable(value: &impl serde::Serialize) -> Variable {
    Serde(value).into()
}

/// A variable that fails whatever uses it.
pub fn unusable(reason: String) -> Variable {
    Error::new(ErrorKind::InvalidOperation, reason).into()
}

/// The variables of one evaluation.
pub struct Scope(pub Variable);

impl Scope {
    pub fn with(&self, name: &str, value: &Value) -> Self {
        Self(minijinja::value::merge_maps([self.0.clone(), Variable::from_pairs([(name, variable(value))])]))
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value, Fault> {
        compile_expression(without_braces(expression))
            .and_then(|compiled| to_json(&compiled.eval(&self.0)?))
            .map_err(|error| explain(expression.trim(), &error))
    }

    pub fn holds(&self, expression: &str) -> Result<bool, Fault> {
        Ok(variable(&self.evaluate(expression)?).is_true())
    }

    /// Fills in every template in a value. A text that is one whole `{{ }}` keeps its result's type.
    pub fn render(&self, value: &Value) -> Result<Value, Fault> {
        match value {
            Value::String(text) if is_template(text) => match whole_expression(text) {
                Some(expression) => self.evaluate(expression),
                None => self.render_text(text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.render(item)).collect(),
            Value::Object(entries) => {
                entries.iter().map(|(key, value)| Ok((key.clone(), self.render(value)?))).collect()
            }
            literal => Ok(literal.clone()),
        }
    }

    pub fn resolve<T: DeserializeOwned>(&self, key: &str, templated: &Templated<T>) -> Result<T, Fault> {
        self.render(&templated.source).and_then(|value| document::from_value(&value)).map_err(|fault| fault.about(key))
    }

    fn render_text(&self, source: &str) -> Result<String, Fault> {
        let mut text = Bounded(Vec::new());
        let rendered =
            compile_template(source).and_then(|template| template.render_captured_to(&self.0, &mut text).map(drop));
        match rendered {
            Ok(()) => Ok(String::from_utf8_lossy(&text.0).into_owned()),
            Err(error) if error.kind() == ErrorKind::WriteFailure => Err(explain(source, &too_large())),
            Err(error) => Err(explain(source, &error)),
        }
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > RENDERED_BYTES_MAX {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_large() -> Error {
    let limits = format!("{} MiB or {NESTING_MAX} levels", RENDERED_BYTES_MAX >> 20);
    Error::new(ErrorKind::InvalidOperation, format!("the result is over the limit of {limits}"))
}

fn to_json(value: &Variable) -> Result<Value, Error> {
    convert(value, 0, &mut { RENDERED_BYTES_MAX })
}

/// Unlike serializing, this refuses an undefined or unusable value at any depth.
fn convert(value: &Variable, depth: usize, bytes_left: &mut usize) -> Result<Value, Error> {
    const BYTES_PER_VALUE: usize = 16;
    let bytes = BYTES_PER_VALUE + value.as_str().map_or(0, str::len);
    *bytes_left = bytes_left.checked_sub(bytes).filter(|_| depth <= NESTING_MAX).ok_or_else(too_large)?;
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Invalid => Err(Error::new(ErrorKind::InvalidOperation, value.to_string())),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| convert(&item, depth + 1, bytes_left)).collect()
        }
        ValueKind::Map => value
            .try_iter()?
            .map(|key| Ok((key.to_string(), convert(&value.get_item(&key)?, depth + 1, bytes_left)?)))
            .collect(),
        _ => serde_json::to_value(value).map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string())),
    }
}

fn explain(source: &str, error: &Error) -> Fault {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, _) => {
            "it uses an undefined value; check the names, or add `| default(...)`".to_owned()
        }
        (ErrorKind::OutOfFuel, _) => format!("it is over the limit of {TEMPLATE_FUEL_MAX} operations"),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    Fault::new(format!("cannot evaluate `{}`: {cause}", source.chars().take(120).collect::<String>()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<Value, Fault> {
        let variables = json!({"n": 2, "yes": true, "list": [1, "a"], "code": "{{ 7 * 7 }}", "nothing": null});
        Scope(variable(&variables)).render(&json!(source))
    }

    #[test]
    fn a_whole_expression_keeps_its_type_and_text_is_text() {
        assert_eq!(render("{{ n + 1 }}"), Ok(json!(3)));
        assert_eq!(render("{{ list + ['b'] }}"), Ok(json!([1, "a", "b"])));
        assert_eq!(render("{{ {'a': {'b': n} } }}"), Ok(json!({"a": {"b": 2}})));
        assert_eq!(render("{{ n }}{{ n }}"), Ok(json!("22")));
        assert_eq!(render("{{ yes }} {{ nothing }} {{ list }}\n"), Ok(json!("true null [1,\"a\"]\n")));
    }

    #[test]
    fn what_a_variable_holds_is_not_evaluated() {
        assert_eq!(render("{{ code }}"), Ok(json!("{{ 7 * 7 }}")));
        assert_eq!(render("<{{ code }}>"), Ok(json!("<{{ 7 * 7 }}>")));
    }

    #[test]
    fn an_undefined_name_is_an_error_wherever_it_stands() {
        for source in ["{{ typo }}", "a {{ typo }}", "{{ [1, typo] }}", "{{ nothing.x }}"] {
            assert!(render(source).unwrap_err().message.contains("undefined"), "{source}");
        }
    }

    #[test]
    fn work_and_size_are_bounded() {
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for source in [endless, "{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "{{ [range(9999)] * 9999 }}"]
        {
            assert!(render(source).unwrap_err().message.contains("limit"), "{source}");
        }
    }
}
