//! What an operator's `retry`, `skip` and `pace` do to a run.

use std::collections::HashSet;

use super::unit::{Progress, Undone};
use super::{Now, Run, UnitId, Wait};
use crate::workflow::definition::AfterReboot;
use crate::workflow::reads::{Reads, covers};
use crate::workflow::{Object, Phase, Step, params};

impl Run {
    fn set_params(&mut self, params: Object) {
        std::sync::Arc::make_mut(&mut self.origin.params).extend(params);
        self.params = params::variable(&self.workflow().definition.params, &self.origin.params);
    }

    pub(super) fn change_pace(&mut self, changes: &Object) {
        let mut pace = self.origin.params.get("pace").and_then(|pace| pace.as_object()).cloned().unwrap_or_default();
        pace.extend(changes.clone());
        self.set_params([("pace".to_owned(), pace.into())].into_iter().collect());
    }

    /// Opens an ended run again, at what failed or was undone. Its `finally` steps have changed the
    /// machine since, much as a reboot does, so what a reboot repeats is repeated too.
    pub(super) fn retry(&mut self, params: &Object) {
        self.set_params(params.clone());
        (self.ending, self.cancel, self.unwind_cause, self.undo_failure, self.paused) = (None, None, None, None, None);
        (self.undo_plan, self.rewind_due, self.unplanned_reboots, self.rebooted_while_unwinding) =
            (None, None, 0, false);
        self.pass += 1;
        self.phase = Phase::Main;

        let spoilt: Vec<bool> = (0..self.units.len()).map(|unit| self.is_spoilt(unit)).collect();
        for unit in 0..self.units.len() {
            let is_over = self.units[unit].undone == Some(Undone::Done) || self.step(unit).phase != Phase::Main;
            self.units[unit].is_begun &= !is_over;
            self.units[unit].interruptions = 0;
        }
        self.begun.retain(|&unit| self.units[unit].is_begun);

        let afresh = self.steps_to_begin_afresh(&spoilt);
        self.forget(|step| afresh[step]);
        // A list that is left goes on with the items that it has not finished.
        for list in (0..afresh.len()).filter(|&step| spoilt[step] && !afresh[step]) {
            for unit in self.members(list).into_iter().filter(|&member| spoilt[member]) {
                self.forget_unit(unit);
            }
            let state = &mut self.units[list];
            (state.undone, state.failure) = (None, None);
            // With their work undone, the canaries have to prove it again.
            state.group.iter_mut().for_each(|group| group.tally.canaries_passed &= group.tally.succeeded > 0);
            self.move_to(list, Progress::Expanded);
        }
        self.redo();
    }

    /// A step that a retry keeps although one of these parameters has settled what it means for the
    /// rest of the run, and that parameter.
    pub fn decided_by<'a>(&'a self, params: &'a Object) -> Option<(&'a str, &'a str)> {
        let steps = &self.workflow().steps;
        if params.is_empty() {
            return None;
        }
        let read: HashSet<String> = steps.iter().flat_map(|step| Reads::of(&step.spec).all()).collect();
        let mut settled = steps.iter().zip(&self.units).filter(|(_, unit)| unit.progress != Progress::Pending);
        settled.find_map(|(step, unit)| {
            let Reads { layout, with, .. } = Reads::of(&step.spec);
            let is_output_read = read.iter().any(|name| covers(name, &["steps", &step.id, "output"]));
            let with = with.into_iter().filter(|_| unit.progress == Progress::Succeeded && is_output_read);
            let names: Vec<String> = layout.into_iter().chain(with).collect();
            let is_read = |param: &&String| names.iter().any(|name| covers(name, &["params", param]));
            Some((step.id.as_str(), params.keys().find(is_read)?.as_str()))
        })
    }

    fn is_spoilt(&self, unit: UnitId) -> bool {
        let is_borne = self.step(unit).spec.continue_on_error && self.units[unit].member_of.is_none();
        match self.units[unit].progress {
            Progress::Failed if !is_borne => true,
            Progress::Cancelled => true,
            _ => self.units[unit].undone.is_some(),
        }
    }

    fn steps_to_begin_afresh(&self, spoilt: &[bool]) -> Vec<bool> {
        let steps = &self.workflow().steps;
        let starts_over = steps.iter().any(|step| step.after_reboot == AfterReboot::StartOver);
        let is_lost = |step: usize| spoilt[step] && self.units[step].group.is_none();
        let mut afresh: Vec<bool> =
            (0..steps.len()).map(|step| starts_over || steps[step].phase != Phase::Main || is_lost(step)).collect();
        // What was built on a step that has been undone is gone with it.
        let undone = (0..steps.len()).filter(|&step| self.units[step].undone.is_some());
        let mut to_visit: Vec<usize> = undone.flat_map(|step| steps[step].dependents.iter().copied()).collect();
        let mut visited = vec![false; steps.len()];
        while let Some(step) = to_visit.pop() {
            if !std::mem::replace(&mut visited[step], true) {
                afresh[step] = true;
                to_visit.extend(&steps[step].dependents);
            }
        }
        self.add_stale_reads(&mut afresh);
        afresh
    }

    /// Otherwise a step would write back what a file had before someone mended it.
    fn add_stale_reads(&self, afresh: &mut [bool]) {
        let steps = &self.workflow().steps;
        let traits = |step: usize| self.workflow().actions.get(&steps[step].spec.action);
        let stays_done = |step: usize| {
            let is_untouched = matches!(self.units[step].progress, Progress::Pending | Progress::Skipped);
            !afresh[step] && !is_untouched && !traits(step).is_some_and(|traits| traits.only_reads)
        };
        let reach = |from: Vec<usize>, next: fn(&Step) -> &Vec<usize>| {
            let (mut reached, mut to_visit) = (vec![false; steps.len()], from);
            while let Some(step) = to_visit.pop() {
                if !std::mem::replace(&mut reached[step], true) {
                    to_visit.extend(next(&steps[step]));
                }
            }
            reached
        };
        let is_relied_on = reach((0..steps.len()).filter(|&step| stays_done(step)).collect(), |step| &step.needs);
        let stale = (0..steps.len())
            .filter(|&step| !is_relied_on[step] && traits(step).is_some_and(|traits| traits.goes_stale));
        let is_stale = reach(stale.collect(), |step| &step.dependents);
        afresh.iter_mut().zip(is_stale).for_each(|(afresh, is_stale)| *afresh |= is_stale);
    }

    /// A wait ends here and now. Anything else is skipped when its turn comes, or its attempt ends.
    pub(super) fn request_skip(&mut self, unit: UnitId, at: &Now) {
        let unended =
            std::iter::once(unit).chain(self.members(unit)).filter(|&unit| !self.units[unit].progress.is_ended());
        for unit in unended.collect::<Vec<_>>() {
            self.units[unit].skip_requested = true;
            let is_idle = match &self.units[unit].progress {
                Progress::Waiting(wait) => !matches!(wait, Wait::ChildReboot | Wait::ChildPerson),
                progress => *progress == Progress::Delayed,
            };
            if is_idle {
                self.skip(unit, at);
            } else if self.units[unit].progress == Progress::Expanded {
                self.move_to(unit, Progress::Expanded);
            }
        }
    }

    pub fn can_skip(&self, unit: UnitId) -> bool {
        !self.units[unit].progress.is_ended()
    }

    /// Whether the unit's attempt is to be ended for a `skip`.
    pub fn is_being_skipped(&self, unit: UnitId) -> bool {
        self.units[unit].skip_requested
    }
}
