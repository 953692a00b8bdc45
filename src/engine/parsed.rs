//! Keeps the outputs that templates have lately read in their parsed form. Without it, each item of a list would parse
//! anew what it reads.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::limits::{OUTPUTS_PARSED_BYTES, OUTPUTS_PARSED_BYTES_MAX, SMALL_OUTPUT_BYTES};
use crate::workflow::template::{Usable, Variable};

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Things in the order in which they came, and their sizes.
#[derive(Debug)]
pub(super) struct Queue<T> {
    entries: VecDeque<(T, usize)>,
    bytes: usize,
}

impl<T> Queue<T> {
    pub const fn new() -> Self {
        Self { entries: VecDeque::new(), bytes: 0 }
    }

    pub fn push(&mut self, entry: T, bytes: usize) {
        self.entries.push_back((entry, bytes));
        self.bytes += bytes;
    }

    /// The oldest, while all are over the limit together. The newest stays in any case.
    pub fn pop_over(&mut self, limit: usize) -> Option<T> {
        let is_over = self.bytes > limit && self.entries.len() > 1;
        let (entry, bytes) = self.entries.pop_front_if(|_| is_over)?;
        self.bytes -= bytes;
        Some(entry)
    }
}

#[derive(Debug, Default)]
struct Slot {
    kept: Option<Variable>,
    parses: u8,
}

/// Many outputs are read once more later on, by an undo for one, and that is no reason to keep them.
const PARSES_BEFORE_ROOM_GROWS: u8 = 2;

thread_local! {
    static KEPT: RefCell<Queue<Weak<Mutex<Slot>>>> = const { RefCell::new(Queue::new()) };
    /// It grows by each output that is needed again and again, so that those which are read in turn do not evict each other.
    static ROOM_BYTES: Cell<usize> = const { Cell::new(OUTPUTS_PARSED_BYTES) };
}

/// The place for the parsed form of one output.
#[derive(Debug, Clone, Default)]
pub(super) struct Parsed(Arc<Mutex<Slot>>);

impl Parsed {
    /// `bytes` is the size of its text.
    pub fn get_or(&self, bytes: usize, parse: impl FnOnce() -> Usable) -> Usable {
        if bytes <= SMALL_OUTPUT_BYTES {
            return parse();
        }
        let mut slot = locked(&self.0);
        if let Some(variable) = &slot.kept {
            return Ok(variable.clone());
        }
        if slot.parses >= PARSES_BEFORE_ROOM_GROWS {
            ROOM_BYTES.set((ROOM_BYTES.get() + bytes).min(OUTPUTS_PARSED_BYTES_MAX));
        }
        slot.parses = slot.parses.saturating_add(1);
        drop(slot);
        // First, so that the new one can have their memory.
        KEPT.with_borrow_mut(|kept| {
            kept.push(Arc::downgrade(&self.0), bytes);
            while let Some(oldest) = kept.pop_over(ROOM_BYTES.get()) {
                oldest.upgrade().inspect(|oldest| locked(oldest).kept = None);
            }
        });
        parse().inspect(|variable| locked(&self.0).kept = Some(variable.clone()))
    }
}

#[test]
fn those_that_are_read_in_turn_are_soon_all_kept_and_one_that_is_read_twice_is_not() {
    let (outputs, parses) = ([(); 3].map(|()| Parsed::default()), Cell::new(0));
    let read = |output: &Parsed| {
        output.get_or(OUTPUTS_PARSED_BYTES, || Ok(parses.replace(parses.get() + 1).into())).unwrap();
    };
    outputs.iter().chain(&outputs).for_each(read);
    assert!(locked(&outputs[1].0).kept.is_none());
    outputs.iter().cycle().take(99).for_each(read);
    assert_eq!(parses.get(), 8);
}
