//! Where each node stands in one rollout. It is kept up node by node, so an event costs the same in any fleet.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::record::{Member, Record, Stage};
use crate::cluster::node::{ZONE_LABEL, cordoned_by, has_control_plane_role, is_cordoned, is_ready};
use crate::cluster::resources::NodeRollout;
use crate::engine::Timestamp;

/// A node that has not been begun. The order of the fields is that of the line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub group: Option<String>,
    /// False if this rollout has left it down before. It then has its Leases.
    pub is_first_try: bool,
    pub node: Member,
    pub is_down: bool,
}

/// The control plane, or the workers.
#[derive(Debug, Default, PartialEq)]
pub struct List {
    pub waiting: BTreeSet<Turn>,
    /// When each settled node has succeeded, and its UID.
    pub settled: BTreeSet<(Timestamp, String)>,
}

/// A plan reads from these ordered sets which nodes still wait, which have succeeded and which are down.
#[derive(Debug, Default, PartialEq)]
pub struct Sets {
    /// The control plane first.
    pub lists: [List; 2],
    /// Those that count against the budget, though they are not in flight.
    pub down: BTreeSet<Member>,
    /// Selected or not.
    pub control_plane_down: BTreeSet<Member>,
}

/// What one node adds to the sets.
#[derive(Default)]
struct Place {
    list: usize,
    turn: Option<Turn>,
    settled: Option<(Timestamp, String)>,
    down: Option<Member>,
    control_plane_down: Option<Member>,
}

struct Begun {
    run_uid: String,
    stage: Stage,
    settled_at: Option<Timestamp>,
}

/// This tracks where each node stands in one rollout, so that a plan need not go through the fleet.
pub struct NodeIndex {
    /// As it was when the index was built.
    rollout: NodeRollout,
    pub selector: Result<Selector, String>,
    pub sets: Sets,
    /// These two by the UID of the Node.
    places: HashMap<String, Place>,
    begun: HashMap<String, Begun>,
    node_of_run: HashMap<String, String>,
}

pub fn list_of(node: Option<&Node>) -> usize {
    usize::from(!node.is_some_and(has_control_plane_role))
}

impl NodeIndex {
    pub fn new<'a>(
        rollout: &NodeRollout,
        nodes: impl IntoIterator<Item = &'a Node>,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Self {
        let selector = Selector::try_from(rollout.spec.node_selector.clone()).map_err(|error| error.to_string());
        let (sets, places, begun, node_of_run) = Default::default();
        let mut node_index = Self { rollout: rollout.clone(), selector, sets, places, begun, node_of_run };
        for node in nodes {
            node_index.note_node(&node.uid().unwrap_or_default(), Some(node));
        }
        records.into_iter().for_each(|record| node_index.note_record(&record));
        node_index
    }

    pub fn is_for(&self, rollout: &NodeRollout) -> bool {
        self.rollout.metadata.generation == rollout.metadata.generation
    }

    pub fn group_of(&self, node: &Node) -> Option<String> {
        let by = self.rollout.spec.pace.by.as_deref().filter(|_| !has_control_plane_role(node))?;
        node.labels().get(if by == "zone" { ZONE_LABEL } else { by }).cloned()
    }

    /// Takes a NodeRun that has changed, or with `None` one that has gone.
    pub fn note_run<'a>(&mut self, uid: &str, record: Option<Record<'_>>, node: impl Fn(&str) -> Option<&'a Node>) {
        if let Some(node_uid) = self.node_of_run.remove(uid)
            && self.begun.get(&node_uid).is_some_and(|begun| begun.run_uid == uid)
        {
            self.begun.remove(&node_uid);
            self.note_node(&node_uid, node(&node_uid));
        }
        record.iter().for_each(|record| self.note_record(record));
    }

    fn note_record(&mut self, record: &Record<'_>) {
        if self.rollout.metadata.uid.as_deref() == Some(record.rollout_uid) {
            let (run_uid, settled_at) =
                (record.run.uid().unwrap_or_default(), record.is_settled().then(|| record.since()));
            self.node_of_run.insert(run_uid.clone(), record.node_uid.to_owned());
            self.begun.insert(record.node_uid.to_owned(), Begun { run_uid, stage: record.stage, settled_at });
            self.note_node(record.node_uid, record.node);
        }
    }

    /// Takes a Node that has changed, or with `None` one that has gone.
    pub fn note_node(&mut self, uid: &str, node: Option<&Node>) {
        let (old, new) = (self.places.remove(uid).unwrap_or_default(), self.place_of(uid, node));
        let Sets { lists, down, control_plane_down } = &mut self.sets;
        old.turn.inspect(|turn| _ = lists[old.list].waiting.remove(turn));
        old.settled.inspect(|success| _ = lists[old.list].settled.remove(success));
        old.down.inspect(|member| _ = down.remove(member));
        old.control_plane_down.inspect(|member| _ = control_plane_down.remove(member));
        lists[new.list].waiting.extend(new.turn.clone());
        lists[new.list].settled.extend(new.settled.clone());
        down.extend(new.down.clone());
        control_plane_down.extend(new.control_plane_down.clone());
        if node.is_some() || new.settled.is_some() {
            self.places.insert(uid.to_owned(), new);
        }
    }

    fn place_of(&self, uid: &str, node: Option<&Node>) -> Place {
        let begun = self.begun.get(uid);
        let settled = begun.and_then(|begun| Some((begun.settled_at?, uid.to_owned())));
        let place = Place { list: list_of(node), settled, ..Place::default() };
        let Some(node) = node else { return place };
        let member = || Member { name: node.name_any(), uid: uid.to_owned() };
        let is_down = is_cordoned(node) || !is_ready(node);
        let is_selected = self.selector.as_ref().is_ok_and(|selector| selector.matches(node.labels()));
        let was_there = node.metadata.creation_timestamp <= self.rollout.metadata.creation_timestamp;
        let waits = begun.is_none() && is_selected && was_there && node.metadata.deletion_timestamp.is_none();
        let is_first_try = cordoned_by(node) != self.rollout.metadata.uid.as_ref();
        Place {
            turn: waits.then(|| Turn { group: self.group_of(node), is_first_try, node: member(), is_down }),
            down: (is_down && begun.map_or(is_selected, |begun| !begun.stage.is_in_flight())).then(member),
            control_plane_down: (is_down && has_control_plane_role(node)).then(member),
            ..place
        }
    }
}
