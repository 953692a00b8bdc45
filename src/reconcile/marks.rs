//! The labels, annotations and taints that a Node has to gain or lose. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::file::{Desired, Node, Taint};
use super::observed::NodeObject;

pub const OWN_PREFIX: &str = "cluster.nodesaga.io/";
const ROLE_PREFIX: &str = "node-role.kubernetes.io/";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// The roles that the file has given, so that those go with it and no one else's do.
pub const GIVEN_ROLES: &str = "cluster.nodesaga.io/roles";

/// These are the changes that bring one Node's labels, annotations and taints in line with the cluster file.
#[derive(Debug, Default, Serialize)]
pub struct Marks {
    pub name: String,
    /// `None` removes a key.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
}

fn changes(
    wanted: &BTreeMap<String, String>,
    present: &BTreeMap<String, String>,
    is_owned: impl Fn(&str) -> bool,
) -> BTreeMap<String, Option<String>> {
    let set = wanted.iter().filter(|&(key, value)| present.get(key) != Some(value));
    let unset = present.keys().filter(|key| is_owned(key) && !wanted.contains_key(*key));
    set.map(|(key, value)| (key.clone(), Some(value.clone()))).chain(unset.map(|key| (key.clone(), None))).collect()
}

impl Marks {
    pub fn needed(desired: &Desired, node: &Node, present: &NodeObject) -> Self {
        let (mut labels, mut annotations, mut taints) =
            (node.labels.clone(), node.annotations.clone(), node.taints.clone());
        let is_same = |one: &Taint, other: &Taint| one.key == other.key && one.effect == other.effect;
        let keep_off =
            Taint { key: CONTROL_PLANE.to_owned(), value: String::new(), effect: "PreferNoSchedule".to_owned() };
        if node.control_plane {
            labels.entry(CONTROL_PLANE.to_owned()).or_default();
            if desired.taint_control_plane && !taints.iter().any(|taint| is_same(taint, &keep_off)) {
                taints.push(keep_off.clone());
            }
        }
        let roles: BTreeSet<&str> =
            node.labels.keys().map(String::as_str).filter(|key| key.starts_with(ROLE_PREFIX)).collect();
        if !roles.is_empty() {
            annotations.insert(GIVEN_ROLES.to_owned(), Vec::from_iter(roles).join(","));
        }
        let given: Vec<&str> = present.annotations.get(GIVEN_ROLES).iter().flat_map(|list| list.split(',')).collect();
        let is_owned_label = |key: &str| {
            key.starts_with(OWN_PREFIX)
                || key == CONTROL_PLANE
                || (key.starts_with(ROLE_PREFIX) && given.contains(&key))
        };
        let is_unwanted = |taint: &&Taint| {
            (taint.key.starts_with(OWN_PREFIX) || is_same(taint, &keep_off))
                && !taints.iter().any(|kept| is_same(kept, taint))
        };
        Self {
            name: node.name(),
            labels: changes(&labels, &present.labels, is_owned_label),
            annotations: changes(&annotations, &present.annotations, |key| key.starts_with(OWN_PREFIX)),
            remove_taints: present.taints.iter().filter(is_unwanted).cloned().collect(),
            add_taints: taints.into_iter().filter(|taint| !present.taints.contains(taint)).collect(),
        }
    }

    /// Those that differ.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        let taints = self.add_taints.iter().chain(&self.remove_taints).map(|taint| &taint.key);
        self.labels.keys().chain(self.annotations.keys()).chain(taints)
    }
}
