//! A `for_each`: its items, and the moves that its pace allows.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::pace::{Move, Next, Pacing, Tally};
use super::unit::{Fatal, Item, Progress, label_items};
use super::{Entry, Event, Now, References, Run, UnitId, Wait};
use crate::limits::{APPROVAL_WAIT, ITEMS_MAX};
use crate::workflow::{Fault, HumanDuration};

/// Tracks the items of one `for_each`, so that its pace can say when the next may start.
#[derive(Debug)]
pub(super) struct Group {
    pub members: Vec<UnitId>,
    pub pacing: Pacing,
    pub tally: Tally,
    /// What keeps the next item from starting, until the list's deadline or an approval.
    pub hold: Option<Wait>,
    /// For each member, the number of its group under `by`. Empty if there is only one.
    batches: Vec<u32>,
    /// That of the members in flight.
    open_batch: u32,
    /// No member before this one is still to start.
    cursor: usize,
    ended: u32,
    /// The members that have succeeded, and have tried something.
    succeeded: HashSet<UnitId>,
    /// What the members that succeeded have taken in all.
    worked_ms: u64,
}

/// How far a list has got, for people.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct ListProgress {
    pub total: u32,
    /// Succeeded or skipped.
    pub done: u32,
    pub in_flight: u32,
    pub failed: u32,
    /// An estimate, from the items that have succeeded. It leaves out a soak, an approval and a closed window.
    pub left_ms: Option<u64>,
}

impl std::fmt::Display for ListProgress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} done", self.done, self.total)?;
        for (count, what) in [(self.in_flight, "in flight"), (self.failed, "failed")] {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        let seconds = self.left_ms.map(|ms| ms.div_ceil(1000));
        let rounded = seconds.map(|left| {
            if left > 120 { HumanDuration::minutes(left.div_ceil(60)) } else { HumanDuration::seconds(left) }
        });
        rounded.iter().try_for_each(|left| write!(f, "; about {left} left"))
    }
}

impl Group {
    fn next(&self) -> Next {
        match self.batches.get(self.cursor) {
            _ if self.cursor >= self.members.len() => Next::Nothing,
            Some(&batch) if batch != self.open_batch => Next::OfAnotherGroup,
            _ => Next::InGroup,
        }
    }

    pub fn is_over(&self) -> bool {
        self.pacing.move_at_any_time(self.tally, self.next()) == Move::Over
    }

    pub fn has_a_move(&self) -> bool {
        self.is_over() || (self.hold.is_none() && self.pacing.move_at_any_time(self.tally, self.next()) != Move::Wait)
    }
}

impl Run {
    pub(super) fn expansion(&self, unit: UnitId, list: &Value) -> Result<Event, Fault> {
        let scope = self.scope(Some(unit));
        let items = list.as_str().map_or_else(
            || scope.check_paths(list).and_then(|()| scope.render(list)),
            |expression| scope.evaluate(expression),
        );
        let Value::Array(items) = items.map_err(|fault| fault.about("for_each"))? else {
            return Err(Fault::new("for_each: the result is not a list"));
        };
        if items.len() > ITEMS_MAX {
            return Err(Fault::new(format!("for_each: {} items are over the limit of {ITEMS_MAX}", items.len())));
        }
        let pace = self.step(unit).spec.pace.clone().unwrap_or_default();
        let resolve = || {
            let pacing = self.pacing_of(unit, items.len())?;
            let key_of = |item| {
                pace.by.as_ref().map(|by| scope.with("item", item).evaluate(by).map_err(|fault| fault.about("by")))
            };
            Ok((pacing, items.iter().filter_map(key_of).collect::<Result<Vec<Value>, Fault>>()?))
        };
        let (pacing, keys) = resolve().map_err(|fault: Fault| fault.about("pace"))?;
        let (items, batches) = in_batches(items, &keys);
        Ok(Event::StepExpanded { items, secrets: References::default(), batches, pacing })
    }

    fn pacing_of(&self, list: UnitId, items: usize) -> Result<Pacing, Fault> {
        let (scope, pace) = (self.scope(Some(list)), self.step(list).spec.pace.clone().unwrap_or_default());
        let (parallel, failures) =
            (scope.resolve("parallel", &pace.parallel)?, scope.resolve("max_failures", &pace.max_failures)?);
        let mut pacing = Pacing::new(parallel, failures, items)?;
        pacing.canary = pace.canary.as_ref().map_or(Ok(0), |canary| scope.resolve("canary", canary))?;
        pacing.soak = pace.soak.as_ref().map_or(Ok(None), |soak| scope.resolve("soak", soak))?;
        if let Some(window) = &pace.window {
            pacing.window = scope.resolve("window", window)?;
        }
        pacing.window.check().map(|()| pacing)
    }

    /// For each list under way whose pace is not what the parameters now come to.
    pub fn repaced_lists(&self) -> Vec<Entry> {
        let repaced = |list: UnitId| {
            let group = self.units[list].group.as_ref().filter(|_| self.units[list].progress == Progress::Expanded)?;
            let pacing = self.pacing_of(list, group.members.len()).ok().filter(|pacing| *pacing != group.pacing)?;
            Some(self.entry(list, Event::ListRepaced { pacing }))
        };
        (0..self.units.len()).filter_map(repaced).collect()
    }

    pub(super) fn expand(
        &mut self,
        id: UnitId,
        items: &[Value],
        secrets: &References,
        batches: &[u32],
        pacing: &Pacing,
    ) {
        let (items, under) = (label_items(items).into_iter().enumerate(), secrets.split());
        let members: Vec<UnitId> =
            items.map(|(place, item)| self.item_unit(id, Item { secrets: under(&place), ..item })).collect();
        self.has_secrets |= !secrets.is_empty();
        for &member in &members {
            self.units[member].member_of = Some(id);
        }
        let (tally, open_batch, cursor, ended, succeeded, worked_ms) = Default::default();
        let (batches, pacing) = (batches.to_vec(), pacing.clone());
        let group =
            Group { members, pacing, tally, hold: None, batches, open_batch, cursor, ended, succeeded, worked_ms };
        self.units[id].group = Some(Box::new(group));
        self.move_to(id, Progress::Expanded);
    }

    pub(super) fn advance_list(&self, list: UnitId, group: &Group, now: &Now) -> Option<Entry> {
        let member = group.members.get(group.cursor).copied();
        let (wait, limit) = match group.pacing.next_move(group.tally, group.next(), now.time) {
            Ok(Move::Over) => return self.close_list(list),
            // Nothing has to be waited for in order to do nothing.
            _ if member.is_some_and(|member| self.units[member].skip_requested) => return self.start(member?),
            Ok(Move::Start) => return self.start(member?),
            Ok(Move::Wait) => return None,
            Ok(Move::Soak(length)) => (Wait::Soak, length),
            Ok(Move::Closed(ms)) => {
                (Wait::Window { window: group.pacing.window.to_string() }, HumanDuration::from_millis(ms))
            }
            Ok(Move::AskApproval) => {
                let message = format!("{} succeeded; go on with the rest?", group.tally.succeeded);
                (Wait::Approval { message: format!("the first {message}") }, HumanDuration(APPROVAL_WAIT))
            }
            Err(_) if group.tally.in_flight > 0 => return None,
            Err(fault) => return Some(self.entry(list, self.failure_of(list, fault.about("pace")))),
        };
        Some(self.entry(list, Event::PaceHeld { wait, limit_ms: limit.millis() }))
    }

    /// Ends a hold. A window is looked at afresh; the canaries have passed for good.
    pub(super) fn lift_hold(&mut self, list: UnitId) {
        if let Some(group) = &mut self.units[list].group {
            group.tally.canaries_passed |= matches!(group.hold, Some(Wait::Soak | Wait::Approval { .. }));
            self.move_to(list, Progress::Expanded);
        }
    }

    pub(super) fn close_list(&self, unit: UnitId) -> Option<Entry> {
        let members = self.members(unit);
        if let Some(&queued) = members.iter().find(|&&member| self.units[member].progress.is_open()) {
            return if self.has_unfinished_child(queued) {
                self.start(queued)
            } else {
                Some(self.entry(queued, Event::StepCancelled))
            };
        }
        let is_whole = members.iter().all(|&member| self.units[member].progress != Progress::Cancelled);
        let unfailed = if is_whole { Event::StepSucceeded } else { Event::StepCancelled };
        let failed: Vec<UnitId> =
            members.iter().copied().filter(|&member| self.units[member].progress == Progress::Failed).collect();
        let first = failed.first().and_then(|&member| Some((member, self.units[member].failure.clone()?)));
        let event = first.map_or(unfailed, |(member, Fatal { error, code })| Event::StepFailed {
            error: self.locate(member, &error).among(failed.len(), members.len()).to_string(),
            code,
        });
        Some(self.entry(unit, event))
    }

    /// Keeps the list's counts true as one of its members moves.
    pub(super) fn count_member(&mut self, list: UnitId, member: UnitId, previous: &Progress) {
        let Some(mut group) = self.units[list].group.take() else { return };
        let unit = &self.units[member];
        let recount = |count: &mut u32, is_one: fn(&Progress) -> bool| {
            *count = (*count + u32::from(is_one(&unit.progress))).saturating_sub(u32::from(is_one(previous)));
        };
        recount(&mut group.tally.in_flight, Progress::is_in_window);
        let tried = self.step(list).spec.pace.as_ref().and_then(|pace| pace.tried.as_ref());
        let has_tried = |field: &String| unit.output.value().unwrap_or_default()[field] != false;
        let counts = unit.progress == Progress::Succeeded && tried.is_none_or(has_tried);
        match counts {
            true => group.succeeded.insert(member),
            false => group.succeeded.remove(&member),
        };
        group.tally.succeeded = u32::try_from(group.succeeded.len()).unwrap_or(u32::MAX);
        recount(&mut group.tally.failed, |progress| *progress == Progress::Failed);
        recount(&mut group.ended, Progress::is_ended);
        if counts {
            group.worked_ms +=
                unit.ended.as_ref().zip(unit.began.as_ref()).map_or(0, |(end, start)| end.ms_since(start));
        }
        if unit.progress.awaits_turn() {
            group.cursor = 0;
        } else if previous.awaits_turn() && unit.progress.is_in_window() {
            group.open_batch = group.batches.get(group.cursor).copied().unwrap_or_default();
        }
        while group.members.get(group.cursor).is_some_and(|&member| !self.units[member].progress.awaits_turn()) {
            group.cursor += 1;
        }
        self.units[list].group = Some(group);
        self.refresh(list);
    }

    pub fn list_progress(&self, list: UnitId) -> Option<ListProgress> {
        let group = self.units[list].group.as_ref()?;
        let (tally, total) = (group.tally, u32::try_from(group.members.len()).ok()?);
        let waiting = total.saturating_sub(group.ended + tally.in_flight);
        let mean_ms = group.worked_ms.checked_div(tally.succeeded.into());
        let goes_on = self.units[list].progress == Progress::Expanded && !group.is_over();
        let left_ms = mean_ms.filter(|_| goes_on).map(|mean_ms| group.pacing.time_left_ms(tally, waiting, mean_ms));
        let done = group.ended.saturating_sub(tally.failed);
        Some(ListProgress { total, done, in_flight: tally.in_flight, failed: tally.failed, left_ms })
    }

    pub fn list_of(&self, item: UnitId) -> Option<UnitId> {
        self.units[item].member_of
    }
}

/// Brings the items of each group together. Groups, and the items in each, keep their order.
fn in_batches(items: Vec<Value>, keys: &[Value]) -> (Vec<Value>, Vec<u32>) {
    if keys.is_empty() {
        return (items, Vec::new());
    }
    let mut numbers: HashMap<&Value, u32> = HashMap::new();
    let numbered = keys.iter().zip(0..).map(|(key, position)| *numbers.entry(key).or_insert(position));
    let mut items: Vec<(Value, u32)> = items.into_iter().zip(numbered).collect();
    items.sort_by_key(|&(_, batch)| batch);
    items.into_iter().unzip()
}
