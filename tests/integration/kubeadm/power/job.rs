//! A job that one guest coordinates, while its own power and that of the node in work is cut.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::super::guests::{Guest, until};
use crate::harness::within;

/// Of the node whose turn it is. The coordinator has as many more in all. A step that is interrupted five times in a row
/// fails, as it should.
const CUTS_IN_A_TURN: usize = 3;

/// It counts outside the journal, in a file that it does not sync itself.
const HOOK: &str = "name: count
params: {node: {type: string}}
steps: [{id: count, action: shell, with: {script: 'echo $NODE >>/var/log/hooks', env: {NODE: '{{ params.node }}'}}}]";

pub struct Job<'a> {
    pub workflow: &'a str,
    pub command: &'a str,
    /// Those that it works on.
    pub nodes: &'a [&'a str],
    /// For a moment, in seconds.
    pub longest_wait: f64,
}

impl Job<'_> {
    /// Nobody helps it on. Returns how many cuts have come before its end, which has to be a success.
    pub fn run_with_cuts(&self, coordinator: Guest, at_most: u64, rng: &mut fastrand::Rng) -> u64 {
        let (it, earlier) = (coordinator.all, coordinator.runs_of(self.workflow).len());
        coordinator.put("/root/hook.yaml", HOOK);
        coordinator.ok(&format!(
            ": >/var/log/hooks; sync; {} -p before_drain=/root/hook.yaml -p after_drain=/root/hook.yaml --detach",
            self.command
        ));
        let has_ended = || {
            let status = coordinator.ssh(&format!("nodesaga status {} -o json", self.workflow));
            status.code == Some(0) && !status.json()["exit_code"].is_null()
        };

        // Before the first cordon, a machine that does not answer is a reason to refuse.
        let (mut in_work, mut cuts) = (None, Vec::<(&str, Timestamp)>::new());
        let mut in_a_turn = HashMap::<(&str, &str), usize>::new();
        within(Duration::from_hours(1), Duration::from_millis(500), "the job has ended, or has had its cuts", || {
            let listed = it.shell("kubectl get nodes --field-selector spec.unschedulable=true --request-timeout 3s");
            in_work = self.nodes.iter().copied().find(|name| listed.stdout.contains(name)).or(in_work);
            if let Some(in_work) = in_work {
                let victim = if rng.u8(..3) == 0 { coordinator } else { it.guest(in_work) };
                let so_far = in_a_turn.entry((victim.name, in_work)).or_default();
                if *so_far < CUTS_IN_A_TURN.div_ceil(if victim.name == in_work { 1 } else { self.nodes.len() }) {
                    let doing = victim.await_a_moment(rng.u32(1..=20), self.longest_wait * rng.f64());
                    cuts.push((victim.name, Timestamp::now()));
                    victim.cut_power();
                    victim.boot();
                    *so_far += 1;
                    eprintln!("{}: cut in the turn of {in_work}, at: {doing}", victim.name);
                }
            }
            cuts.len() as u64 == at_most || has_ended()
        });
        until("the job has ended", has_ended);
        coordinator.ok(&format!("nodesaga wait {}", self.workflow));
        assert_eq!(coordinator.runs_of(self.workflow).len(), earlier + 1);

        let ended: Timestamp = coordinator.status(self.workflow)["ended"].as_str().unwrap().parse().unwrap();
        cuts.retain(|(_, at)| *at < ended);
        let hooks = coordinator.ok("cat /var/log/hooks");
        let calls = |node: &str| hooks.lines().filter(|line| *line == node).count();
        let may_repeat = cuts.iter().filter(|(victim, _)| *victim == coordinator.name).count();
        // A node that has booted anew while it waited for its turn is not rebooted again.
        let is_spared = self.workflow == "rolling-reboot" && may_repeat > 0 && calls(coordinator.name) == 0;
        let done: Vec<_> = self.nodes.iter().filter(|node| !is_spared || **node != coordinator.name).collect();
        assert!(done.iter().all(|node| calls(node) >= 2), "a hook is lost:\n{hooks}");
        assert!(hooks.lines().count() <= 2 * done.len() + may_repeat, "an ended hook is repeated:\n{hooks}");
        eprintln!("{}: {} cuts, {may_repeat} of them of the coordinator", self.workflow, cuts.len());
        cuts.len() as u64
    }
}

impl Guest<'_> {
    /// Most of a job is waiting, so the moment comes after so many writes to its journal, if that is sooner.
    /// Returns the steps that were running a little earlier.
    fn await_a_moment(&self, writes: u32, seconds: f64) -> String {
        let tenths = (seconds * 10.0).round();
        let doing = self.ssh(&format!(
            "exec 3<> <(:); log=/var/lib/nodesaga/journal.db-wal; : >/run/seen
            for ((tick = 0; tick < {tenths} && seen < {writes}; tick++)); do
              [[ $log -nt /run/seen ]] && ((++seen)) && echo >/run/seen; read -t 0.1 -u 3
            done
            nodesaga status last | grep -E '^ *[a-z][^ ]* +(running|waiting)' | awk '{{print $1}}' | xargs"
        ));
        doing.stdout.trim().to_owned()
    }
}
