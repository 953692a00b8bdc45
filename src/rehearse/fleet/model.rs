//! A fleet on simulated time. Its nodes react to what is done to them.

use std::collections::BTreeSet;

use super::Manifests;
use crate::cluster::node::{Facts, control_plane_roles, group_label};
use crate::cluster::servers::Server;
use crate::engine::Timestamp;
use crate::gate::decide::{BudgetState, Claim, ClusterState, ControlPlane, NodeState, Request, decide};
use crate::gate::{Counted, RunLimit, Terms};
use crate::policy::{Act, End, Job, Member, Memory, Mode, Outcome, Phase, Reading, Rules, Run, Snapshot, Summary};

pub const MINUTE: u64 = 60_000;
pub const CONTROL_PLANE: usize = 3;
const ZONES: usize = 3;
const DRAIN_MS: u64 = MINUTE;
const WORK_MS: u64 = 3 * MINUTE;
const RESTART_MS: u64 = 10_000;
const GATE_ASKED_EVERY_MS: u64 = MINUTE;

/// What brings a node back.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Cure {
    #[default]
    AnyRung,
    /// One that runs on another node.
    FromOutside,
    Nothing,
    /// Each rung fails on it, and is taken back.
    BreaksIt,
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub name: String,
    pub zone: usize,
    pub has_no_kubelet: bool,
    pub has_no_agent: bool,
    /// It is down for the work of a rung.
    pub is_rebooting: bool,
    /// Those that call for work, apart from Ready.
    pub conditions: BTreeSet<String>,
    pub has_broken_checks: bool,
    pub has_opted_out: bool,
    pub cure: Cure,
    /// Its turn under `every` has come.
    pub is_old: bool,
    /// When a run last took it down.
    taken: Option<Timestamp>,
}

impl Machine {
    pub fn is_up(&self) -> bool {
        !self.has_no_kubelet && !self.is_rebooting
    }

    pub fn reading(&self, rules: &Rules) -> Reading {
        let Some(wanted) = rules.wanted() else { return Reading::Clear };
        let other = ["True", "False"].into_iter().find(|status| wanted.statuses.iter().all(|one| one != status));
        let status = match () {
            () if wanted.is_of_readiness() => Some(if self.is_up() { "True" } else { "Unknown" }),
            () if self.has_broken_checks => Some("Unknown"),
            () if self.conditions.contains(&wanted.condition) => wanted.statuses.first().map(String::as_str),
            () => other,
        };
        wanted.reading(status, !self.is_up())
    }
}

/// A rung that has run.
#[derive(Debug, Clone)]
pub struct Deed {
    pub at: Timestamp,
    pub node: usize,
    pub policy: usize,
    pub rung: usize,
    pub has_drained: bool,
    pub has_fenced: bool,
}

struct Work {
    policy: usize,
    node: usize,
    rung: usize,
    /// When it moves on. `None` at the gate.
    until: Option<Timestamp>,
    was_up: bool,
    has_acted: bool,
    has_ended: Option<Timestamp>,
}

/// What the controller has of one policy.
struct Controlled {
    members: Vec<Member>,
    /// The places of those that it selects.
    selected: Vec<usize>,
    memory: Memory,
    wake_at: Option<Timestamp>,
}

pub struct Fleet<'a> {
    pub manifests: &'a Manifests,
    /// The control plane first.
    pub machines: Vec<Machine>,
    /// The nodes that each `runOn` selects.
    pub helpers: Vec<String>,
    pub mode: Mode,
    pub now: Timestamp,
    pub start: Timestamp,
    pub deeds: Vec<Deed>,
    /// Each Event of a node.
    pub story: Vec<(Timestamp, String)>,
    /// The nodes for which a person has been asked.
    pub for_a_person: BTreeSet<usize>,
    pub most_at_once: usize,
    pub summaries: Vec<Summary>,
    /// `None` while the API server or the controller is away.
    heard_since: Option<Timestamp>,
    policies: Vec<Controlled>,
    works: Vec<Work>,
}

fn over(end: End, has_acted: bool, ended: Option<Timestamp>, error: &str) -> Option<Run> {
    Some(Run::Over(Outcome { end, has_acted, is_left_down: false, ended, error: error.to_owned() }))
}

fn requires(rules: &Rules, requirement: &str) -> bool {
    rules.selector.to_string().split(',').any(|part| part == requirement)
}

fn is_for_windows(rules: &Rules) -> bool {
    requires(rules, "kubernetes.io/os=windows") || requires(rules, "kubernetes.io/os in (windows)")
}

/// The place of the first node that it selects. The model's nodes have whichever labels are asked for, but for their
/// roles and their system, which is Windows only if every policy is for that.
fn first_selected(rules: &Rules, manifests: &Manifests) -> usize {
    let leaves_out = |role| requires(rules, &format!("!{role}"));
    match () {
        () if is_for_windows(rules) && !manifests.policies.iter().all(|policy| is_for_windows(&policy.rules)) => {
            usize::MAX
        }
        () if control_plane_roles().any(leaves_out) || requires(rules, "node-role.kubernetes.io/worker") => {
            CONTROL_PLANE
        }
        () => 0,
    }
}

impl<'a> Fleet<'a> {
    pub fn new(manifests: &'a Manifests, workers: usize, start: Timestamp) -> Self {
        let machine = |place: usize| Machine {
            name: place
                .checked_sub(CONTROL_PLANE)
                .map_or_else(|| format!("cp-{}", place + 1), |number| format!("worker-{}", number + 1)),
            zone: place % ZONES,
            ..Machine::default()
        };
        let machines: Vec<Machine> = (0..CONTROL_PLANE + workers).map(machine).collect();
        let member = |(place, machine): (usize, &Machine)| Member {
            name: machine.name.clone(),
            zone: format!("zone-{}", machine.zone + 1),
            is_of_the_control_plane: place < CONTROL_PLANE,
            is_up: true,
            ..Member::default()
        };
        let controlled = |policy: &super::Policy| Controlled {
            members: machines.iter().enumerate().map(member).collect(),
            selected: (first_selected(&policy.rules, manifests)..machines.len()).collect(),
            memory: Memory { calm_since: Some(Timestamp::default()), ..Memory::default() },
            wake_at: None,
        };
        let policies = manifests.policies.iter().map(controlled).collect();
        let (deeds, story, for_a_person, most_at_once, summaries, works) = Default::default();
        let (mode, heard_since) = (Mode::Active, Some(start));
        Self {
            manifests,
            machines,
            helpers: vec!["gateway".to_owned()],
            mode,
            now: start,
            start,
            deeds,
            story,
            for_a_person,
            most_at_once,
            summaries,
            heard_since,
            policies,
            works,
        }
    }

    pub fn rules(&self, policy: usize) -> &'a Rules {
        &self.manifests.policies[policy].rules
    }

    pub fn at_work(&self) -> impl Iterator<Item = (usize, usize)> {
        self.works.iter().filter(|work| work.until.is_some()).map(|work| (work.policy, work.node))
    }

    #[cfg(test)]
    pub fn with_a_run(&self) -> impl Iterator<Item = usize> {
        self.works.iter().map(|work| work.node)
    }

    /// The controller hears nothing, and forgets what is not in the API.
    pub fn lose_touch(&mut self) {
        self.heard_since = None;
        self.policies
            .iter_mut()
            .for_each(|policy| policy.memory = Memory { calm_since: None, ways_made: 0, ..policy.memory });
    }

    /// Another controller leads, which has only the episodes as they are stored, and sees each node for the first time.
    #[cfg(test)]
    pub fn change_leader(&mut self) {
        self.lose_touch();
        for member in self.policies.iter_mut().flat_map(|policy| &mut policy.members) {
            member.episode = serde_json::from_str(&serde_json::json!(member.episode).to_string()).unwrap();
            member.reading_since = self.now;
            if member.is_up {
                member.up_or_down_since = self.now;
            }
        }
    }

    pub fn regain_touch(&mut self) {
        self.heard_since.get_or_insert(self.now);
    }

    pub fn pass(&mut self, ms: u64) {
        self.pass_until(ms, |_| false);
    }

    pub fn pass_until(&mut self, ms: u64, has_happened: impl Fn(&Self) -> bool) {
        let end = self.now.plus_ms(ms);
        while let Some(heard_since) = self.heard_since {
            let mut is_moving = true;
            while is_moving {
                is_moving = (0..self.policies.len()).filter(|&policy| self.decide(policy, heard_since)).count() > 0;
                is_moving |= self.advance_works();
            }
            let of_works = self.works.iter().map(|work| work.until.unwrap_or(self.now.plus_ms(GATE_ASKED_EVERY_MS)));
            match self.policies.iter().filter_map(|policy| policy.wake_at).chain(of_works).min() {
                _ if has_happened(self) => return,
                Some(next) if next <= end => self.now = next.max(self.now.plus_ms(1)),
                _ => break,
            }
        }
        self.now = self.now.max(end);
    }

    /// Returns whether it has done anything.
    fn decide(&mut self, place: usize, heard_since: Timestamp) -> bool {
        let (rules, now) = (self.rules(place), self.now);
        for (node, machine) in self.machines.iter().enumerate() {
            let holds = |other: &Controlled| {
                other.members[node].episode.as_ref().is_some_and(|open| open.phase.holds_the_node())
            };
            let is_held = self.policies.iter().enumerate().any(|(other, policy)| other != place && holds(policy));
            let member = &mut self.policies[place].members[node];
            member.note(machine.reading(rules), machine.is_up(), now);
            (member.is_silent, member.is_held) = (!machine.is_up(), is_held);
            member.created = if machine.is_old { Timestamp::default() } else { self.start };
            member.left_alone = machine
                .has_opted_out
                .then_some("it has opted out")
                .or(is_held.then_some("another policy is at work on it"));
            let is_asked = member
                .episode
                .as_ref()
                .is_some_and(|open| matches!(open.phase, Phase::Asking | Phase::Silent | Phase::Preparing));
            if is_asked && member.run == Some(Run::Queued) && !machine.has_no_agent {
                member.run = over(End::Succeeded, false, Some(now), "");
            }
        }
        let Controlled { members, selected, memory, .. } = &self.policies[place];
        let decision = Snapshot {
            policy: &self.manifests.policies[place].name,
            rules,
            mode: self.mode,
            members: &selected.iter().map(|&node| &members[node]).collect::<Vec<_>>(),
            helpers: &vec![self.helpers.clone(); rules.ladder.len()],
            lost: &[],
            memory: *memory,
            heard_since,
            now,
        }
        .decide();
        (self.policies[place].memory, self.policies[place].wake_at) = (decision.memory, decision.wake_at);
        self.summaries.resize_with(self.policies.len(), Summary::default);
        self.summaries[place] = decision.summary;
        let has_acted = !decision.acts.is_empty();
        for (member, act) in decision.acts {
            self.carry_out(place, self.policies[place].selected[member], act);
        }
        has_acted
    }

    fn carry_out(&mut self, policy: usize, node: usize, act: Act) {
        let (rules, member) = (self.rules(policy), &mut self.policies[policy].members[node]);
        match act {
            Act::Note(next) => {
                if let Some(news) = next.as_ref().and_then(|next| next.news(member.episode.as_ref(), rules)) {
                    let name = &self.manifests.policies[policy].name;
                    self.story.push((self.now, format!("{name}, {}: {}", member.name, news.message)));
                }
                self.for_a_person.extend(next.as_ref().filter(|next| next.phase == Phase::GivenUp).map(|_| node));
                if next.as_ref().is_none_or(|next| next.phase != Phase::Silent) {
                    member.run = None;
                }
                member.episode = next;
            }
            Act::Create(job) => {
                member.run = Some(Run::Queued);
                let rung = member.episode.as_ref().map_or(0, |episode| episode.rung);
                let work = Work { policy, node, rung, until: None, was_up: false, has_acted: false, has_ended: None };
                self.works.extend(matches!(job, Job::Work(_)).then_some(work));
            }
            Act::Withdraw(why) => {
                let ended = self.works.extract_if(.., |work| (work.policy, work.node) == (policy, node)).next();
                let has_acted = ended.is_some_and(|work| work.has_acted);
                self.machines[node].is_rebooting &= !has_acted;
                member.run = over(End::Withdrawn, has_acted, Some(self.now), &why);
            }
        }
    }

    /// Returns whether any has moved on.
    fn advance_works(&mut self) -> bool {
        let now = self.now;
        let is_due = |work: &Work| work.until.map_or_else(|| self.is_let_through(work), |until| until <= now);
        let Some(place) = self.works.iter().position(is_due) else { return false };
        let rules = self.rules(self.works[place].policy);
        let work = &mut self.works[place];
        let (rung, machine) = (&rules.ladder[work.rung], &mut self.machines[work.node]);
        let is_remote = rung.run_on.is_some();
        let (run, ms) = match (work.until, work.has_acted, work.has_ended) {
            (None, ..) => {
                (work.was_up, machine.taken) = (machine.is_up(), machine.is_up().then_some(now).or(machine.taken));
                (Some(Run::Draining), if work.was_up { DRAIN_MS } else { 0 })
            }
            (_, false, _) if machine.has_no_agent && !is_remote => {
                (over(End::Failed, false, None, "no agent has taken it"), 0)
            }
            (_, false, _) => {
                let (has_drained, has_fenced) = (work.was_up, rung.spec.fences);
                self.deeds.push(Deed {
                    at: now,
                    node: work.node,
                    policy: work.policy,
                    rung: work.rung,
                    has_drained,
                    has_fenced,
                });
                (work.has_acted, machine.is_rebooting) = (true, work.was_up);
                (Some(Run::Going), if work.was_up || work.rung > 0 { WORK_MS } else { RESTART_MS })
            }
            (.., None) => {
                machine.is_rebooting = false;
                if machine.cure == Cure::AnyRung && !machine.has_no_agent
                    || machine.cure == Cure::FromOutside && is_remote
                {
                    (machine.has_no_kubelet, machine.has_no_agent) = (false, false);
                    rules.wanted().map(|wanted| machine.conditions.remove(&wanted.condition));
                }
                work.has_ended = Some(now);
                (Some(Run::Going), if machine.is_up() { 0 } else { rung.within.millis() })
            }
            (.., ended) if machine.cure == Cure::BreaksIt => {
                (over(End::Failed, true, ended, "it has failed, and has been taken back"), 0)
            }
            (.., ended) if machine.is_up() => (over(End::Succeeded, true, ended, ""), 0),
            (.., ended) => (over(End::Failed, true, ended, "the node is not Ready"), 0),
        };
        work.until = Some(now.plus_ms(ms));
        let is_over = matches!(run, Some(Run::Over(_)));
        self.policies[work.policy].members[work.node].run = run;
        self.most_at_once = self.most_at_once.max(self.at_work().count());
        if is_over {
            self.works.remove(place);
        }
        true
    }

    fn state_of(&self, node: usize) -> NodeState {
        let machine = &self.machines[node];
        let keys = self.manifests.budgets.iter().filter_map(|budget| budget.object.spec.by.as_deref());
        NodeState {
            name: machine.name.clone(),
            uid: machine.name.clone(),
            labels: std::rc::Rc::new(keys.map(|key| (group_label(key).to_owned(), machine.zone.to_string())).collect()),
            is_broken: !machine.is_up(),
            ..NodeState::default()
        }
    }

    fn is_let_through(&self, work: &Work) -> bool {
        let limit = |policy: usize| {
            let parallel = self.rules(policy).parallel_among(self.policies[policy].selected.len());
            RunLimit { selector: String::new(), parallel: parallel.try_into().unwrap_or(u32::MAX) }
        };
        let claim = |(policy, node)| Claim {
            node: self.state_of(node),
            holder: String::new(),
            limit: Some(limit(policy)),
            is_abandoned: false,
        };
        let budget_state = |budget: &crate::gate::Budget| {
            let per = budget.rate().map_or(0, |(_, per)| per.millis());
            let lately =
                self.machines.iter().filter(|machine| machine.taken.is_some_and(|at| self.now.ms_since(at) < per));
            BudgetState {
                budget: budget.clone(),
                nodes: (0..self.machines.len()).map(|node| self.state_of(node)).collect(),
                lately_taken: lately.map(|machine| machine.name.clone()).collect(),
                blocker: None,
            }
        };
        let facts = |node: usize| Facts {
            name: self.machines[node].name.clone(),
            ready: self.machines[node].is_up(),
            control_plane: true,
            ..Facts::default()
        };
        let server = |node: usize| Server { url: String::new(), is_on_the_node: node == work.node };
        let control_plane = || ControlPlane {
            node: facts(work.node),
            others: (0..CONTROL_PLANE).filter(|&node| node != work.node).map(facts).collect(),
            api_servers: (0..CONTROL_PLANE).filter(|&node| self.machines[node].is_up()).map(server).collect(),
            claim: self.at_work().find(|&(_, node)| node < CONTROL_PLANE).map(claim),
            asks_etcd: true,
        };
        let state = ClusterState {
            claims: self.at_work().map(claim).collect(),
            budgets: self.manifests.budgets.iter().map(budget_state).collect(),
            control_plane: (work.node < CONTROL_PLANE).then(control_plane),
            now: self.now,
            ..ClusterState::default()
        };
        let schedule = self.rules(work.policy).schedule.clone();
        let terms = Terms { limit: limit(work.policy), counted: Counted::LiveClaims, schedule, ..Terms::default() };
        decide(&Request { node: &self.state_of(work.node), run: "", terms: &terms, is_claimed: false }, &state).is_ok()
    }
}
