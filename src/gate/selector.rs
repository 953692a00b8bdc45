//! Reads a selector of labels as `kubectl -l` takes it. kube can only print one.

use kube::core::{Expression, Selector};

/// `None` for what it cannot read, such as `cores>4`.
pub fn parse(text: &str) -> Option<Selector> {
    let mut depth = 0;
    let is_between_requirements = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    text.split(is_between_requirements).map(str::trim).filter(|part| !part.is_empty()).map(requirement).collect()
}

fn word(text: &str) -> Option<String> {
    text.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c)).then(|| text.trim().to_owned())
}

fn requirement(text: &str) -> Option<Expression> {
    if let Some((head, values)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values = values.split(',').map(word).collect::<Option<_>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => Some(Expression::In(word(key)?, values)),
            [key, "notin"] => Some(Expression::NotIn(word(key)?, values)),
            _ => None,
        };
    }
    Some(match (text.split_once("!="), text.split_once('='), text.strip_prefix('!')) {
        (Some((key, value)), ..) => Expression::NotEqual(word(key)?, word(value)?),
        (_, Some((key, value)), _) => Expression::Equal(word(key)?, word(value.strip_prefix('=').unwrap_or(value))?),
        (.., Some(key)) => Expression::DoesNotExist(word(key)?),
        _ => Expression::Exists(word(text)?),
    })
}

#[test]
fn it_reads_what_kubectl_takes_and_what_kube_prints() {
    let selector = parse("a=1, b == 2,c!=3,d in (4, 5),e notin (6),f,!example.com/g").unwrap();
    assert_eq!(selector.to_string(), "a=1,b=2,c!=3,d in (4,5),e notin (6),f,!example.com/g");
    assert_eq!(parse(&selector.to_string()), Some(selector));
    assert!(parse("").unwrap().selects_all() && parse("cores>4").is_none() && parse("a of (1)").is_none());
}
