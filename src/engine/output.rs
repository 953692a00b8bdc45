//! Outputs and items as a run keeps them. A tree of values takes many times the memory of its text, so a run keeps the
//! text, and leaves older outputs in the journal once it has many.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use minijinja::value::{Enumerator, Object as Lookup, ObjectRepr};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Run;
use super::parsed::{Parsed, locked};
use super::scope::{CUT, output_variable};
use super::unwinding_reads::Part;
use crate::limits::{OUTPUTS_HELD_BYTES_MAX, OUTPUTS_PARSED_BYTES, SMALL_OUTPUT_BYTES};
use crate::workflow::StepIndex;
use crate::workflow::template::{self, Usable, Variable};

/// Reads the output of one of a run's committed records again.
pub trait OutputStore: Debug + Send + Sync {
    fn read(&self, seq: u64) -> Result<Value, String>;
}

/// A JSON value that is cheap to keep and to clone. The default is null.
#[derive(Debug, Clone, Default)]
pub struct Output(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    /// Of its text.
    bytes: usize,
    form: Mutex<Form>,
    parsed: Parsed,
}

#[derive(Debug, Clone)]
enum Form {
    Text(Arc<str>),
    Recorded {
        store: Arc<dyn OutputStore>,
        seq: u64,
        /// The part that undo and `finally` steps read.
        for_unwinding: Output,
    },
    /// Those of a `for_each`.
    List(Arc<Items>),
}

#[derive(Debug)]
struct Items(Vec<Output>);

impl Lookup for Items {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, place: &Variable) -> Option<Variable> {
        Some(template::meet(self.0.get(place.as_usize()?)?.variable()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

impl From<&Value> for Output {
    fn from(value: &Value) -> Self {
        let text = Some(value).filter(|value| !value.is_null()).and_then(|value| serde_json::to_string(value).ok());
        text.map_or_else(Self::default, |text| Self::new(text.len(), Form::Text(text.into())))
    }
}

impl FromIterator<Self> for Output {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        let items = Vec::from_iter(items);
        Self::new(items.iter().map(Self::bytes).sum::<usize>() + items.len(), Form::List(Items(items).into()))
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.form() {
            Some(Form::List(items)) => items.0.serialize(serializer),
            // The rest of a status matters most when the journal has failed.
            _ => self.value().unwrap_or_default().serialize(serializer),
        }
    }
}

impl Output {
    fn new(bytes: usize, form: Form) -> Self {
        Self(Some(Arc::new(Shared { bytes, form: form.into(), parsed: Parsed::default() })))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.bytes)
    }

    fn form(&self) -> Option<Form> {
        self.0.as_ref().map(|shared| locked(&shared.form).clone())
    }

    /// Fails only if it has been left in a journal that cannot be read any more.
    pub fn value(&self) -> Result<Value, String> {
        match self.form() {
            None => Ok(Value::Null),
            Some(Form::Text(text)) => serde_json::from_str(&text).map_err(|error| error.to_string()),
            Some(Form::Recorded { store, seq, .. }) => store.read(seq),
            Some(Form::List(items)) => items.0.iter().map(Self::value).collect(),
        }
    }

    pub(super) fn variable(&self) -> Usable {
        match (&self.0, self.form()) {
            (_, Some(Form::List(items))) if self.bytes() > OUTPUTS_PARSED_BYTES => Ok(Variable::from_dyn_object(items)),
            (Some(shared), _) => shared.parsed.get_or(shared.bytes, || self.parse()),
            (None, _) => self.parse(),
        }
    }

    /// For an undo or a `finally` step, which can do without the journal.
    pub(super) fn variable_in_unwinding(&self) -> Usable {
        self.variable().or_else(|error| match self.form() {
            Some(Form::Recorded { for_unwinding, .. }) if for_unwinding.0.is_some() => for_unwinding.variable(),
            _ => Err(error),
        })
    }

    fn parse(&self) -> Usable {
        match self.form() {
            Some(Form::List(items)) => items.0.iter().map(Self::parse).collect(),
            Some(Form::Text(text)) if !text.contains(CUT) => serde_json::from_str(&text).map_err(|it| it.to_string()),
            _ => self.value().map(output_variable),
        }
    }
}

/// An output that is in memory, and the record that has it too.
#[derive(Debug)]
pub(super) struct Held {
    pub step: StepIndex,
    pub seq: u64,
    pub output: Output,
    /// The names that templates read lead straight into it. They do not for an item's, or past a masked secret.
    pub can_be_trimmed: bool,
}

impl Run {
    pub(super) fn hold(&mut self, held: Held) {
        let bytes = held.output.bytes();
        if bytes > SMALL_OUTPUT_BYTES {
            self.held_outputs.push(held, bytes);
        }
    }

    /// Frees the memory of the oldest outputs that are over the limit. All of the run's records have to be in the store.
    pub fn leave_outputs_in(&mut self, store: impl Fn() -> Arc<dyn OutputStore>) {
        while let Some(Held { step, seq, output, can_be_trimmed }) = self.held_outputs.pop_over(OUTPUTS_HELD_BYTES_MAX)
        {
            let read = &self.read_in_unwinding.get_or_init(|| Part::read_in_unwinding(self.workflow()))[step];
            let for_unwinding = match read {
                _ if *read == Part::NOTHING => Output::default(),
                Part::Fields(_) if can_be_trimmed => {
                    let Ok(mut value) = output.value() else { continue };
                    read.trim(&mut value);
                    Output::from(&value)
                }
                _ => continue,
            };
            let store = self.output_store.get_or_init(&store).clone();
            output.0.inspect(|shared| *locked(&shared.form) = Form::Recorded { store, seq, for_unwinding });
        }
    }
}
