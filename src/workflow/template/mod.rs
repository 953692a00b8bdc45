//! Templates and expressions. Only a workflow's own text is evaluated, and only once.

mod formats;
mod meaning;
mod patterns;
mod program;
#[cfg(test)]
mod tests;
mod unusable;
mod usage;
pub mod vocabulary;

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::machinery::ast::Expr;
use minijinja::machinery::{self, CodeGenerator, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Expression, UndefinedBehavior};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use meaning::typed;
pub use unusable::{Usable, map, meet};
pub use usage::{Read, Segment, Usage};

use super::definition::Templated;
use super::{Fault, document};
use crate::limits::{NESTING_MAX, OPERATORS_MAX, RENDERED_BYTES_MAX, TEMPLATE_FUEL_MAX};

/// A value as templates see it. Cloning one is cheap.
pub type Variable = minijinja::Value;

/// The variable in which a scope has the time for `now()`. No template can spell it.
pub const NOW: &str = "<now>";

/// How many bytes a template has printed.
struct Printed(usize);

/// Stands for a value that is empty or null. No path has it.
const GAP: &str = "\0";

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(false));
static SHOWING_GAPS: LazyLock<Environment<'static>> = LazyLock::new(|| environment(true));

fn environment(shows_gaps: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(TEMPLATE_FUEL_MAX));
    environment.set_debug(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(syntax());
    // All but text prints as JSON, which commands read: `true` and `null`, not `True` and `None`.
    environment.set_formatter(move |output, state, value| {
        let text = match value.as_str() {
            text if shows_gaps && text.map_or(value.is_none(), |text| text.trim().is_empty()) => GAP,
            Some(text) => text,
            None => &to_json(value)?.to_string(),
        };
        let Printed(bytes) = state.get_or_insert_extension(Printed(0));
        *bytes += text.len();
        if *bytes > RENDERED_BYTES_MAX { Err(too_large()) } else { Ok(output.write_str(text)?) }
    });
    program::equip(&mut environment);
    formats::equip(&mut environment);
    patterns::equip(&mut environment);
    environment
}

fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default()
}

fn compile_expression(source: &str) -> Result<Expression<'_, '_>, Error> {
    check_operators(source, true)?;
    ENVIRONMENT.compile_expression(source)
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

/// Whether text that is never filled in has what its author took for a template, and not one of Go's or Helm's.
pub fn looks_meant_as_one(text: &str) -> bool {
    text.split("{{").skip(1).map(|rest| rest.trim_start_matches(['-', ' '])).any(|rest| {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        ["params", "steps", "item", "run", "host"].contains(&name)
    })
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

fn check_no_quoted_template(source: &str) -> Result<(), Fault> {
    let mut tokens = tokenize(without_braces(source), true, SyntaxConfig::default()).map_while(Result::ok);
    if tokens.any(|(token, _)| matches!(token, Token::Str(text) if looks_meant_as_one(text))) {
        return Err(Fault::new(format!(
            "`{{{{ }}}}` in quotes is plain text in `{source:.120}`; write the name by itself"
        )));
    }
    Ok(())
}

/// The dotted names that an expression reads, such as `params.url`.
pub fn expression_names(source: &str) -> Result<HashSet<String>, Fault> {
    expression_usage(source).map(|usage| usage.names())
}

/// The dotted names that a template reads.
pub fn template_names(source: &str) -> Result<HashSet<String>, Fault> {
    template_usage(source).map(|usage| usage.names())
}

pub fn expression_usage(source: &str) -> Result<Usage, Fault> {
    check_no_quoted_template(source)?;
    let expression = without_braces(source);
    let parsed = check_operators(expression, true).and_then(|()| machinery::parse_expr(expression));
    parsed.map(|parsed| Usage::of_expression(&parsed)).map_err(|error| explain(source, &error))
}

pub fn template_usage(source: &str) -> Result<Usage, Fault> {
    let parsed = check_operators(source, false).and_then(|()| machinery::parse(source, "", syntax()));
    parsed.map(|parsed| Usage::of_template(&parsed)).map_err(|error| explain(source, &error))
}

pub fn check_pattern(pattern: &str) -> Result<(), Fault> {
    patterns::compile(pattern).map(drop).map_err(Fault::new)
}

pub fn variable(value: &impl serde::Serialize) -> Variable {
    Serde(value).into()
}

/// Frees each part of the value as it goes, so that a large one is not in memory twice.
pub fn into_variable(value: Value) -> Variable {
    match value {
        Value::Array(items) => items.into_iter().map(into_variable).collect(),
        Value::Object(entries) => Variable::from_pairs(entries.into_iter().map(|(key, it)| (key, into_variable(it)))),
        scalar => variable(&scalar),
    }
}

/// The variables of one evaluation.
pub struct Scope(pub Variable);

impl Scope {
    pub fn with(&self, name: &str, value: &Value) -> Self {
        Self(minijinja::value::merge_maps([self.0.clone(), Variable::from_pairs([(name, variable(value))])]))
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value, Fault> {
        self.compute(without_braces(expression), false).map_err(|error| explain(expression.trim(), &error))
    }

    pub fn holds(&self, expression: &str) -> Result<bool, Fault> {
        let holds = self.compute(without_braces(expression), true).map(|value| meaning::is_true(&variable(&value)));
        holds.map_err(|error| explain(expression.trim(), &error))
    }

    fn compute(&self, expression: &str, is_condition: bool) -> Result<Value, Error> {
        check_operators(expression, true)?;
        let parsed = machinery::parse_expr(expression)?;
        let is_folded =
            matches!(parsed, Expr::BinOp(_) | Expr::Compare(_) | Expr::UnaryOp(_)) && parsed.as_const().is_some();
        let unfolded = is_folded.then(|| program::without_constant_text(expression));
        let parsed = unfolded.as_deref().map_or(Ok(parsed), machinery::parse_expr)?;
        let mut generator = CodeGenerator::new("", unfolded.as_deref().unwrap_or(expression));
        generator.compile_expr(&parsed);
        let value = self.run(&ENVIRONMENT, generator, is_condition)?.0.unwrap_or_default();
        unusable::unless_one_is_met(|| to_json(&value))
    }

    /// Returns the value of an expression, and what a template has printed.
    fn run(
        &self,
        environment: &Environment<'_>,
        generator: CodeGenerator<'_>,
        is_condition: bool,
    ) -> Result<(Option<Variable>, String), Error> {
        let ((mut program, mut blocks), mut printed) = (generator.finish(), String::new());
        blocks.values_mut().chain([&mut program]).for_each(|program| program::patch(program, is_condition));
        let mut output = machinery::make_string_output(&mut printed);
        let evaluate = || {
            machinery::eval(environment, &program, self.0.clone(), &blocks, &mut output, AutoEscape::None)
                .map(|(value, _)| value)
        };
        let value = unusable::unless_one_is_met(evaluate)?;
        drop(output);
        Ok((value, printed))
    }

    /// Fills in every template in a value. A text that is one whole `{{ }}` keeps its result's type.
    pub fn render(&self, value: &Value) -> Result<Value, Fault> {
        match value {
            Value::String(text) if is_template(text) => match whole_expression(text) {
                Some(expression) => self.evaluate(expression),
                None => self.render_text(&ENVIRONMENT, text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.render(item)).collect(),
            Value::Object(entries) => {
                entries.iter().map(|(key, value)| Ok((key.clone(), self.render(value)?))).collect()
            }
            literal => Ok(literal.clone()),
        }
    }

    /// Refuses a template that leaves a whole name out of a path: `pods/{{ id }}` would then be all of `pods`.
    pub fn check_paths(&self, written: &Value) -> Result<(), Fault> {
        match written {
            Value::String(text)
                if is_template(text) && text.contains(['/', '\\']) && whole_expression(text).is_none() =>
            {
                let shown = self.render_text(&SHOWING_GAPS, text)?;
                let is_a_gap = |name: &str| name.contains(GAP) && name.replace(GAP, "").chars().all(|c| c == '*');
                let has_a_gap = |path: &str| path.contains(['/', '\\']) && path.split(['/', '\\']).any(is_a_gap);
                if shown.split(['=', '?', '\n', ' ', ';', '\'', '"']).any(has_a_gap) {
                    return Err(Fault::new(format!(
                        "a value in `{text:.120}` is empty, so the path would lack a name; if that is meant, join it with `~` in one expression"
                    )));
                }
                Ok(())
            }
            Value::Array(items) => items.iter().try_for_each(|item| self.check_paths(item)),
            Value::Object(entries) => entries.values().try_for_each(|value| self.check_paths(value)),
            _ => Ok(()),
        }
    }

    pub fn resolve<T: DeserializeOwned>(&self, key: &str, templated: &Templated<T>) -> Result<T, Fault> {
        self.render(&templated.source).and_then(|value| document::from_value(&value)).map_err(|fault| fault.about(key))
    }

    fn render_text(&self, environment: &Environment<'_>, source: &str) -> Result<String, Fault> {
        let render = || {
            check_operators(source, false)?;
            let mut generator = CodeGenerator::new("", source);
            generator.compile_stmt(&machinery::parse(source, "", syntax())?);
            Ok(self.run(environment, generator, false)?.1)
        };
        render().map_err(|error| explain(source, &error))
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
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

fn foreign_operator(source: &str) -> Option<&'static str> {
    let advice = [
        ("&&", "for `&&` write `and`"),
        ("||", "for `||` write `or`"),
        ("${{", "write `{{ }}` without the `$`"),
        ("{{ .", "to pass on a template of Go's, put it between `{% raw %}` and `{% endraw %}`"),
        ("{{.", "to pass on a template of Go's, put it between `{% raw %}` and `{% endraw %}`"),
        (" = ", "to compare, write `==`"),
        ("!", "for `!` write `not`"),
    ];
    let source = source.replace("!=", "");
    let is_meant = |written: &str| source.contains(written) && (written != " = " || !source.contains("{%"));
    advice.into_iter().find(|(written, _)| is_meant(written)).map(|(_, advice)| advice)
}

fn explain(source: &str, error: &Error) -> Fault {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, _) => {
            "it uses an undefined value; check the names, or add `| default(...)`".to_owned()
        }
        (ErrorKind::OutOfFuel, _) => format!("it is over the limit of {TEMPLATE_FUEL_MAX} operations"),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (ErrorKind::SyntaxError, Some(detail)) if let Some(advice) = foreign_operator(source) => {
            format!("syntax error: {detail}; {advice}")
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    Fault::new(format!("cannot evaluate `{}`: {cause}", source.chars().take(120).collect::<String>()))
}
