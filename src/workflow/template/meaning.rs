//! What a condition and a comparison mean. Most of what a workflow asks about is text that stands for something else: what
//! a command has printed, a version or a duration.

use std::cmp::Ordering;
use std::str::FromStr;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State};

use super::Variable;
use crate::limits::{NAME_BYTES_MAX, NESTING_MAX};
use crate::workflow::version::Version;
use crate::workflow::{HumanDuration, document};

/// Marks text as being known for a version or a duration. The flag is MiniJinja's for HTML, which has no other use here.
pub fn typed(text: &str) -> Variable {
    Variable::from_safe_string(text.to_owned())
}

/// Filters such as `split` hand the flag on to the pieces.
fn is_typed(value: &Variable) -> bool {
    value.is_safe() && value.as_str().is_some_and(|text| order_typed(text, text).is_some())
}

fn as_boolean(text: &str) -> Option<bool> {
    document::boolean_word(text).or(as_number(text).map(|number| number != 0.0))
}

fn as_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn is_true(value: &Variable) -> bool {
    value.as_str().map_or_else(|| value.is_true(), |text| as_boolean(text).unwrap_or(!text.trim().is_empty()))
}

fn in_doubt(left: &Variable, right: &Variable, advice: &str) -> Error {
    let shown = |value: &Variable| match value.as_str() {
        // Whole or not at all, since only a whole secret can be masked.
        Some(text) if text.len() <= NAME_BYTES_MAX => format!("the text `{text}`"),
        _ if value.is_number() => format!("the number {value}"),
        _ => format!("a value of kind {}", value.kind()),
    };
    Error::new(ErrorKind::InvalidOperation, format!("cannot compare {} with {}; {advice}", shown(left), shown(right)))
}

/// Whole numbers stay exact.
fn text_as_number(text: &str) -> Option<Variable> {
    text.trim().parse::<i128>().ok().map(Variable::from).or_else(|| as_number(text).map(Variable::from))
}

/// As versions, durations or times, whichever both of them are.
fn order_typed(left: &str, right: &str) -> Option<Ordering> {
    let as_versions = || Some(Version::parse(left)?.cmp(&Version::parse(right)?));
    as_versions()
        .or_else(|| order_as::<HumanDuration>(left, right))
        .or_else(|| order_as::<jiff::Timestamp>(left, right))
}

fn order_as<T: FromStr + Ord>(left: &str, right: &str) -> Option<Ordering> {
    Some(left.parse::<T>().ok()?.cmp(&right.parse().ok()?))
}

const QUOTE_IT: &str = "give a version or a duration alone and in quotes, such as '1.30' or '5m'";

pub fn is_equal(left: &Variable, right: &Variable) -> Result<bool, Error> {
    let is_typed = is_typed(left) || is_typed(right);
    let (text, other) = match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) => {
            return Ok(left == right || (is_typed && order_typed(left, right).is_some_and(Ordering::is_eq)));
        }
        (Some(text), None) => (text, right),
        (None, Some(text)) => (text, left),
        (None, None) => return Ok(left == right),
    };
    match other.kind() {
        ValueKind::Number if is_typed => Err(in_doubt(left, right, QUOTE_IT)),
        ValueKind::Number => Ok(text_as_number(text).as_ref() == Some(other)),
        ValueKind::Bool => Ok(as_boolean(text) == Some(other.is_true())),
        _ => Ok(false),
    }
}

/// MiniJinja makes `44` of `'4' * 2` and of `'4' + '4'`.
pub fn check_arithmetic(left: &Variable, right: &Variable) -> Result<(), Error> {
    let is_a_number = |value: &Variable| value.is_number() || value.as_str().and_then(as_number).is_some();
    if is_a_number(left) && is_a_number(right) && !(left.is_number() && right.is_number()) {
        let advice = "a number in it is text; put `| int` or `| float` after it, or join texts with `~`";
        return Err(Error::new(ErrorKind::InvalidOperation, advice));
    }
    Ok(())
}

pub fn is_in(state: &State, value: &Variable, all: &Variable) -> Result<bool, Error> {
    if !matches!(all.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return minijinja::tests::is_in(state, value, all);
    }
    for item in all.try_iter()? {
        state.consume_fuel(1)?;
        if is_equal(value, &item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn order(left: &Variable, right: &Variable) -> Result<Ordering, Error> {
    order_within(left, right, NESTING_MAX)
}

fn order_within(left: &Variable, right: &Variable, depth_left: usize) -> Result<Ordering, Error> {
    let is_typed = is_typed(left) || is_typed(right);
    let as_number =
        |value: &Variable| if value.is_number() { Some(value.clone()) } else { text_as_number(value.as_str()?) };
    let as_numbers = || Some(as_number(left)?.cmp(&as_number(right)?));
    let is_list = |value: &Variable| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    let found = match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) if is_typed => order_typed(left, right).ok_or(QUOTE_IT),
        _ if is_typed => Err(QUOTE_IT),
        (Some(left), Some(right)) => match (as_numbers(), order_typed(left, right)) {
            (Some(as_numbers), Some(as_versions)) if as_numbers != as_versions => {
                Err("they differ as numbers and as versions, so put `| float` or `| version` after one")
            }
            (as_numbers, as_typed) => {
                as_numbers.or(as_typed).or_else(|| order_words(left, right)).ok_or("give both in one unit, as numbers")
            }
        },
        _ if is_list(left) && is_list(right) && depth_left > 0 => {
            for (left, right) in left.try_iter()?.zip(right.try_iter()?) {
                match order_within(&left, &right, depth_left - 1)? {
                    Ordering::Equal => {}
                    decided => return Ok(decided),
                }
            }
            Ok(left.try_iter()?.count().cmp(&right.try_iter()?.count()))
        }
        _ => as_numbers().ok_or("make both numbers, as with `| int` or `| length`"),
    };
    found.map_err(|advice| in_doubt(left, right, advice))
}

/// By the alphabet, which is right for words, and for digits that stand in the same places, as those of dates do.
fn order_words(left: &str, right: &str) -> Option<Ordering> {
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
    let has_digits = [left, right].iter().any(|text| text.contains(|c: char| c.is_ascii_digit()));
    let is_date = |text: &str| shape(text).starts_with("0000-00-00");
    (!has_digits || shape(left) == shape(right) || (is_date(left) && is_date(right))).then(|| left.cmp(right))
}

/// The places of `keys` from the least to the greatest, if all are texts that stand for numbers, versions or durations.
pub fn ranking(keys: &[Variable]) -> Result<Option<Vec<usize>>, Error> {
    fn by<T: Ord>(keys: &[Variable], read: impl Fn(&str) -> Option<T>) -> Option<Vec<usize>> {
        let read: Vec<T> = keys.iter().map(|key| read(key.as_str()?)).collect::<Option<_>>()?;
        let mut places: Vec<usize> = (0..keys.len()).collect();
        places.sort_by_key(|&place| &read[place]);
        Some(places)
    }
    let as_numbers = by(keys, text_as_number).filter(|_| !keys.iter().any(is_typed));
    match (as_numbers, by(keys, Version::parse)) {
        (Some(as_numbers), Some(as_versions)) if as_numbers != as_versions => Err(Error::new(
            ErrorKind::InvalidOperation,
            "the list has one order as numbers and another as versions; put `| map('float')` or `| map('version')` first",
        )),
        (as_numbers, as_versions) => {
            Ok(as_numbers.or(as_versions).or_else(|| by(keys, |text| text.parse::<HumanDuration>().ok())))
        }
    }
}
