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

#[derive(Debug, Clone, Default)]
enum Slot {
    #[default]
    Unread,
    Kept(Variable),
    Evicted,
}

thread_local! {
    static KEPT: RefCell<Queue<Weak<Mutex<Slot>>>> = const { RefCell::new(Queue::new()) };
    /// It grows by each output that is needed again, so that those which are read in turn do not evict each other.
    static ROOM_BYTES: Cell<usize> = const { Cell::new(OUTPUTS_PARSED_BYTES) };
}

/// The place for the parsed form of one output.
#[derive(Debug, Clone, Default)]
pub(super) struct Parsed(Arc<Mutex<Slot>>);

impl Parsed {
    /// `bytes` is the size of its text.
    pub fn get_or(&self, bytes: usize, parse: impl FnOnce() -> Usable) -> Usable {
        let slot = locked(&self.0).clone();
        match slot {
            _ if bytes <= SMALL_OUTPUT_BYTES => return parse(),
            Slot::Kept(variable) => return Ok(variable),
            Slot::Evicted => ROOM_BYTES.set((ROOM_BYTES.get() + bytes).min(OUTPUTS_PARSED_BYTES_MAX)),
            Slot::Unread => {}
        }
        // First, so that the new one can have their memory.
        KEPT.with_borrow_mut(|kept| {
            kept.push(Arc::downgrade(&self.0), bytes);
            while let Some(oldest) = kept.pop_over(ROOM_BYTES.get()) {
                oldest.upgrade().inspect(|oldest| *locked(oldest) = Slot::Evicted);
            }
        });
        parse().inspect(|variable| *locked(&self.0) = Slot::Kept(variable.clone()))
    }
}

#[test]
fn those_that_are_read_in_turn_are_soon_all_kept_and_one_that_is_read_once_is_not() {
    let (outputs, parses) = ([(); 3].map(|()| Parsed::default()), Cell::new(0));
    let read = |output: &Parsed| {
        output.get_or(OUTPUTS_PARSED_BYTES, || Ok(parses.replace(parses.get() + 1).into())).unwrap();
    };
    outputs.iter().for_each(read);
    assert!(matches!(*locked(&outputs[0].0), Slot::Evicted));
    outputs.iter().cycle().take(99).for_each(read);
    assert_eq!(parses.get(), 5);
}
