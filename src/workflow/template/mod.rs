//! Templates and expressions. Only a workflow's own text is evaluated, and only once.

mod meaning;
mod program;
mod unusable;

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::machinery::ast::Expr;
use minijinja::machinery::{self, CodeGenerator, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Expression, Template, UndefinedBehavior};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use meaning::typed;
pub use unusable::{Usable, map};

use super::definition::Templated;
use super::{Fault, document};
use crate::limits::{NESTING_MAX, OPERATORS_MAX, RENDERED_BYTES_MAX, TEMPLATE_FUEL_MAX};

/// A value as templates see it. Cloning one is cheap.
pub type Variable = minijinja::Value;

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
    environment
}

fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default()
}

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

/// The dotted names that an expression reads, such as `params.url`.
pub fn expression_names(source: &str) -> Result<HashSet<String>, Fault> {
    let mut tokens = tokenize(without_braces(source), true, SyntaxConfig::default()).map_while(Result::ok);
    if tokens.any(|(token, _)| matches!(token, Token::Str(text) if looks_meant_as_one(text))) {
        return Err(Fault::new(format!(
            "`{{{{ }}}}` in quotes is plain text in `{source:.120}`; write the name by itself"
        )));
    }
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
        for source in [
            "{{ typo }}",
            "a {{ typo }}",
            "{{ [1, typo] }}",
            "{{ nothing.x }}",
            "{{ typo == 1 }}",
            "{{ not typo }}",
            "{{ typo in list }}",
            "{{ typo | bool }}",
        ] {
            assert!(render(source).unwrap_err().message.contains("undefined"), "{source}");
        }
    }

    /// `v` is a parameter of type `version`, `d` one of type `duration`, and `a` and `b` are text.
    fn holds(condition: &str, a: &str, b: &str) -> Result<bool, String> {
        let variables = [("a", a.into()), ("b", b.into()), ("v", typed("1.9")), ("d", typed("10m"))];
        Scope(Variable::from_pairs(variables)).holds(condition).map_err(|fault| fault.message)
    }

    #[test]
    fn text_means_what_it_says_wherever_a_condition_stands() {
        let falsy = ["false", "No", "OFF", "0", "", " no\n"].map(|text| (text, false));
        for (text, meant) in falsy.into_iter().chain(["True", "yes", "on", "2", "node-0"].map(|text| (text, true))) {
            for condition in [
                "a",
                "{{ a }}",
                "not not a",
                "a and yes",
                "yes and a",
                "a or no",
                "(a or off) and on",
                "1 if a else 0",
                "a | bool",
            ] {
                assert_eq!(holds(condition, text, ""), Ok(meant), "{condition} of {text:?}");
            }
        }
        assert_eq!(
            render("{{ '0' | trim or 'default' }} {% if 'no' | trim or nothing %}x{% endif %}"),
            Ok(json!("0 "))
        );
    }

    #[test]
    fn values_compare_as_what_they_are() {
        let sure = [
            ("a < 10 and a == 3 and 2 < a <= 3 and not 3 < a < 9 and a in [1, 3] and a is lt(10)", "3", ""),
            ("v < '1.30' and v == 'v1.9.0' and v < a", "1.10", ""),
            ("d > '5m' and d == '600s' and d < a", "1h", ""),
            ("a | version < b and a | float > b", "1.9", "1.30"),
            ("a < b", "v1.33.4+rke2r9", "v1.33.4+rke2r10"),
            ("a | minor + 1 == b | minor", "v1.9.4+k3s1", "1.10"),
            ("a < b", "1.34.0-rc.1", "1.34.0"),
            ("a >= '5.15.0' and b >= '1.30.2' and b < '1.30.3'", "5.15.0-91-generic", "v1.30.2-eks-1"),
            ("a | int * 2 + 1 == 9 and a + b == '4x' and b * 2 == 'xx' and [1] + [2] == [1, 2]", "4", "x"),
            ("a < b", "2026-01-09", "2026-01-10T00:00:00Z"),
            ("a < b and a != b", "apple", "pear"),
            ("a == true and b != 0", "yes", "none"),
            ("[a, 9] < [b, 10]", "1", "1"),
            ("[a, b] | max == a and [a, b] | min == b and [a, b] | sort == [b, a]", "10", "9"),
            (
                "([{'v': a}, {'v': b}] | sort(attribute='v', reverse=true))[0].v == b and [v, '1.30'] | max != v",
                "v1.9.2",
                "v1.30.0",
            ),
            ("[a, b, 'A'] | sort == ['A', b, a] and ['10m', '5m', '1h'] | min == '5m'", "node-2", "node-10"),
            ("'3' < 10 and '3' == 3 and not 'false'", "", ""),
            ("a < b", "2026-01-09T10:00:00+02:00", "2026-01-09T09:00:00.5Z"),
            ("a != b != 'x' and 3 == a == '3' in [3] and (v | split('.'))[1] == 9", "3", "node-10"),
            ("[{'x': a}, {}] | selectattr('x', 'eq', 1) | list | length == 1 and ('x' if no) != 'x'", "1", ""),
            ("[{'ready': a}, {'ready': b}, {}] | selectattr('ready') | list | length == 1", "True", "False"),
        ];
        for (condition, a, b) in sure {
            assert_eq!(holds(condition, a, b), Ok(true), "{condition}");
        }
        let in_doubt = [
            ("a < b", "1.9", "1.30", "`| version`"),
            ("[a, b] | max", "1.9", "1.30", "`| map('version')`"),
            ("a * 2 > 10", "3", "", "`| int`"),
            ("a + b", "3", "4", "`| int`"),
            ("v < 1.30", "", "", "in quotes"),
            ("v == 1.9", "", "", "in quotes"),
            ("d > 300", "", "", "in quotes"),
            ("a >= 10", "", "", "make both numbers"),
            ("a < b", "512Mi", "1Gi", "one unit"),
            ("none < 1 + a | length", "", "", "make both numbers"),
        ];
        for (condition, a, b, advice) in in_doubt {
            assert!(holds(condition, a, b).unwrap_err().contains(advice), "{condition}");
        }
        assert!(expression_names("'{{ params.a }}' == 'b'").unwrap_err().message.contains("plain text"));
    }

    #[test]
    fn numbers_versions_and_durations_keep_their_order_as_text() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..300 {
            let [a, b] = [(); 2].map(|()| (random.u64(..3), random.u64(..120)));
            let spellings: [fn((u64, u64)) -> String; 3] = [
                |(high, low)| (high * 120 + low).to_string(),
                |(high, low)| format!("1.{high}.{low}"),
                |(high, low)| format!("{}h{low}m", high * 2),
            ];
            for spell in spellings {
                let answers =
                    ["a < b", "a <= b", "a > b", "a >= b"].map(|condition| holds(condition, &spell(a), &spell(b)));
                assert_eq!(answers, [a < b, a <= b, a > b, a >= b].map(Ok), "{} and {}", spell(a), spell(b));
            }
        }
    }

    #[test]
    fn a_value_that_cannot_be_had_fails_whatever_reads_it() {
        let item = map([("lost", Err("it is gone".to_owned())), ("kept", Ok(1.into()))]);
        let render = |source| Scope(map([("list", Ok(vec![item.clone()].into()))])).render(&json!(source));
        assert_eq!(render("{{ list[0].kept }} {{ list[0] | list }}"), Ok(json!(r#"1 ["lost","kept"]"#)));
        for source in [
            "{{ list }}",
            "a {{ list | tojson }}",
            "{{ list | map(attribute='lost') | join | upper }}",
            "{{ list[0] ~ '' }}",
        ] {
            assert!(render(source).unwrap_err().message.ends_with(": it is gone"), "{source}");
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
