//! How things stand with a policy, in words for its status.

use super::decide::Mode;
use super::episode::{Episode, Phase};
use super::member::{Member, Reading};
use super::rules::Rung;
use super::step::Scene;
use crate::cluster::resources::NodeNote;
use crate::cluster::some_of;
use crate::engine::Timestamp;
use crate::workflow::HumanDuration;

const NOTES_MAX: usize = 20;

/// What keeps a policy from its work.
#[derive(Debug, Clone, PartialEq)]
pub struct Hold {
    pub reason: &'static str,
    pub message: String,
}

/// In the order in which a status lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    NeedsAPerson,
    InFlight,
    Waiting,
    Unknown,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub state: &'static str,
    pub hold: Option<Hold>,
    pub total: usize,
    pub need_a_person: usize,
    pub in_flight: usize,
    pub waiting: usize,
    pub unknown: usize,
    pub notes: Vec<NodeNote>,
    /// What comes next for a policy that goes by time.
    pub outlook: Option<String>,
}

impl Scene<'_> {
    fn standing(&self, node: &Member) -> Option<Standing> {
        let ladder = &self.snapshot.rules.ladder;
        let could_reach = |rung: &Rung| rung.run_on.is_some() && (node.is_silent || !rung.spec.fences);
        match node.episode.as_ref().map(|episode| (episode.phase, episode)) {
            Some((Phase::GivenUp | Phase::Refused, _)) => Some(Standing::NeedsAPerson),
            Some((Phase::Silent, open)) if self.is_due(node) && !ladder.iter().skip(open.rung).any(could_reach) => {
                Some(Standing::NeedsAPerson)
            }
            Some((Phase::Preparing | Phase::Working | Phase::Watching, _)) => Some(Standing::InFlight),
            Some((_, ended)) if ended.harmed => Some(Standing::NeedsAPerson),
            _ if self.is_due(node) => Some(Standing::Waiting),
            _ => matches!(node.reading, Reading::Unknown | Reading::Missing).then_some(Standing::Unknown),
        }
    }

    fn outlook(&self) -> Option<String> {
        let due = |node: &Member| self.period_of(node).map(|(since, period)| since.plus_ms(period.millis()));
        let (at, name) = self.snapshot.members.iter().filter_map(|node| Some((due(node)?, &node.name))).min()?;
        let schedule = &self.snapshot.rules.schedule;
        let opening = schedule.check_is_open(at.0).err().and_then(|_| schedule.next_opening(at.0));
        let wait = opening.map(|time| format!(", and waits for the window at {}", Timestamp(time).to_seconds()));
        Some(format!("no node is due; the next is {name}, at {}{}", at.to_seconds(), wait.unwrap_or_default()))
    }

    fn after_a_refusal(&self, node: &Member, refused: &Episode) -> String {
        match (self.is_due(node), self.has_passed(refused.since, HumanDuration::default())) {
            (true, false) => format!("it is tried again at {}", refused.since.to_seconds()),
            (true, true) => "that is from its last try, and it now waits for its turn to be tried again".to_owned(),
            (false, _) => {
                format!(
                    "it is no longer due, so that is forgotten once it has been well for {}",
                    self.snapshot.rules.healthy_for
                )
            }
        }
    }

    fn note(&self, node: &Member, standing: Standing) -> NodeNote {
        let (rules, episode) = (self.snapshot.rules, node.episode.as_ref());
        let rung = rules.ladder.get(
            episode
                .filter(|_| rules.wanted().is_some() || standing == Standing::InFlight)
                .map_or(0, |episode| episode.rung),
        );
        let workflow = rung.map(|rung| rung.spec.workflow.as_str());
        let said = episode.map(|episode| episode.note.as_str()).filter(|note| !note.is_empty());
        let (stage, message) = match (standing, episode.map(|episode| episode.phase), workflow) {
            (Standing::NeedsAPerson, Some(Phase::Refused), _) if let Some(refused) = episode => {
                ("needs-a-person", format!("{}; {}", refused.note, self.after_a_refusal(node, refused)))
            }
            (Standing::NeedsAPerson, ..) => ("needs-a-person", said.unwrap_or("a rung has failed on it").to_owned()),
            (Standing::InFlight, Some(Phase::Watching), _) => {
                let until = match episode.and_then(|open| self.well_since(node, open.since)) {
                    Some(since) => {
                        format!("it has to stay well until {}", since.plus_ms(rules.healthy_for.millis()).to_seconds())
                    }
                    None => "it is not well yet".to_owned(),
                };
                ("watching", format!("after {}; {until}", workflow.unwrap_or_default()))
            }
            (Standing::InFlight, ..) => ("working", workflow.unwrap_or_default().to_owned()),
            (Standing::Unknown, ..) if node.reading == Reading::Missing => {
                ("unknown", "it lacks the condition".to_owned())
            }
            (Standing::Unknown, ..) if node.is_silent => ("unknown", "its kubelet is silent".to_owned()),
            (Standing::Unknown, ..) => ("unknown", "its check is broken".to_owned()),
            _ if let Some(why) = self.left_alone(node) => ("left-alone", why.to_owned()),
            (_, _, None) => ("waiting", format!("it has had its turn within {}", rules.forget_after)),
            (_, _, Some(workflow)) if self.snapshot.mode == Mode::Observing => {
                ("observed", format!("would run {workflow}"))
            }
            (_, _, Some(workflow)) => {
                ("waiting", said.map_or_else(|| format!("for {workflow}"), |said| format!("for {workflow}; {said}")))
            }
        };
        NodeNote { name: node.name.clone(), stage: stage.to_owned(), message }
    }
}

impl Summary {
    pub(super) fn of(scene: &Scene<'_>, hold: Option<Hold>) -> Self {
        let members = scene.snapshot.members;
        let mut listed: Vec<_> = members.iter().filter_map(|&node| Some((scene.standing(node)?, node))).collect();
        listed.sort_by_key(|&(standing, node)| (standing, &node.name));
        let names = |wanted| listed.iter().filter(move |(standing, _)| *standing == wanted).map(|(_, node)| &node.name);
        let [need_a_person, in_flight, waiting, unknown] =
            [Standing::NeedsAPerson, Standing::InFlight, Standing::Waiting, Standing::Unknown]
                .map(|one| names(one).count());
        let condition = scene.snapshot.rules.wanted().map_or("", |wanted| &wanted.condition);
        let of_some = |reason, what: String, standing| {
            Some(Hold { reason, message: format!("{what} {}", some_of(names(standing).cloned())) })
        };
        let is_missing = members.iter().all(|node| node.reading == Reading::Missing);
        let is_broken = members.iter().any(|node| node.reading == Reading::Unknown && !node.is_silent);
        let hold = match hold {
            Some(hold) if hold.reason != "WindowClosed" || need_a_person == 0 => Some(hold),
            _ if members.is_empty() => Some(Hold { reason: "NoNodes", message: "it selects no Node".to_owned() }),
            _ if need_a_person > 0 => of_some("NeedAPerson", "left for a person:".to_owned(), Standing::NeedsAPerson),
            _ if is_missing => Some(Hold {
                reason: "NoCondition",
                message: format!("none of its nodes has the condition {condition}; see `checks` in their agent.yaml"),
            }),
            _ if is_broken => of_some("ChecksBroken", format!("{condition} is not known on"), Standing::Unknown),
            _ => None,
        };
        let state = match scene.snapshot.mode {
            Mode::Deleted => "cancelling",
            Mode::Paused => "paused",
            Mode::Observing => "observing",
            _ if hold.as_ref().is_some_and(|hold| hold.reason == "NodesHarmed") => "stopped",
            _ if in_flight > 0 => "running",
            _ if waiting + need_a_person > 0 => "waiting",
            _ => "idle",
        };
        let notes = listed.iter().take(NOTES_MAX).map(|&(standing, node)| scene.note(node, standing)).collect();
        let outlook = listed.is_empty().then(|| scene.outlook()).flatten();
        Self { state, hold, total: members.len(), need_a_person, in_flight, waiting, unknown, notes, outlook }
    }
}
