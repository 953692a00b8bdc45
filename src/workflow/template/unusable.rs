//! Values that cannot be had. A filter such as `join` would print MiniJinja's own stand-in for one, and go on.

use std::cell::Cell;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object};
use minijinja::{Error, ErrorKind};

use super::Variable;

thread_local! {
    static MET: Cell<Option<String>> = const { Cell::new(None) };
}

/// A variable, or why there is none.
pub type Usable = Result<Variable, String>;

/// For a value that a template reads just now. The template fails if it is not usable.
pub fn meet(value: Usable) -> Variable {
    value.unwrap_or_else(|reason| {
        MET.set(Some(reason.clone()));
        Error::new(ErrorKind::InvalidOperation, reason).into()
    })
}

#[derive(Debug)]
struct Incomplete(IndexMap<String, Usable>);

impl Object for Incomplete {
    fn get_value(self: &Arc<Self>, key: &Variable) -> Option<Variable> {
        Some(meet(self.0.get(key.as_str()?)?.clone()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.keys().map(Variable::from).collect())
    }
}

/// A template fails if it reads an entry that is not usable, by whatever way.
pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Usable)>) -> Variable {
    let entries: Vec<_> = entries.into_iter().collect();
    if entries.iter().all(|(_, value)| value.is_ok()) {
        return Variable::from_pairs(entries.into_iter().filter_map(|(key, value)| Some((key, value.ok()?))));
    }
    Variable::from_object(Incomplete(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()))
}

pub(super) fn unless_one_is_met<T>(evaluate: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    MET.take();
    let result = evaluate();
    MET.take().map_or(result, |reason| Err(Error::new(ErrorKind::InvalidOperation, reason)))
}
