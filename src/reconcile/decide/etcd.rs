//! The rules for etcd: founding it, starting it, and changing one member at a time.

use std::net::IpAddr;

pub use crate::reconcile::observed::Member;

use super::components::STOPPED;
use super::{Decider, ReachedNode};
use crate::cluster::some_of;
use crate::reconcile::component::Component;
use crate::reconcile::file::Node;
use crate::reconcile::operation::{Phase, Start, Work};

pub const BOOTSTRAP: &str = "etcd-bootstrap";
const ADD: &str = "etcd-add-member";

/// When the control plane has no etcd yet, this says whether a new one may be founded.
pub enum Founding {
    Due,
    /// Kubernetes has run here, or may be running on a node that does not answer.
    Unapproved(String),
    /// There is an etcd all the same. With what to do about that.
    Elsewhere(String),
}

impl Founding {
    pub fn is_in_doubt(&self) -> bool {
        !matches!(self, Self::Due)
    }
}

impl<'a> Decider<'a> {
    pub(super) fn healthy_etcd(&self) -> Result<&'a [Member], String> {
        let members = self.observed.etcd.get()?;
        if members.iter().any(Member::is_in_sync) {
            Ok(members)
        } else {
            Err(format!("etcd is not healthy: {}", troubles(members)))
        }
    }

    /// One that was cut short is taken up again, which is safe while no API server has been started.
    pub(super) fn founding(&self) -> Option<Founding> {
        let (control_plane, workers): (Vec<ReachedNode<'_>>, Vec<_>) =
            self.places.iter().partition(|place| place.node.control_plane);
        let with_data = control_plane.iter().filter(|place| place.machine.has_etcd_data).count();
        let has_served = self.places.iter().any(|place| {
            place.machine.has_installed(Component::ApiServer) || place.machine.process(Component::Kubelet).is_some()
        });
        let was_cut_short = with_data < control_plane.len() && !has_served && self.healthy_etcd().is_err();
        // A healthy etcd may be on the nodes that ssh does not reach.
        if (with_data > 0 && !was_cut_short) || (!self.away.is_empty() && self.healthy_etcd().is_ok()) {
            return None;
        }
        let holders: Vec<String> =
            workers.iter().filter(|place| place.machine.has_etcd_data).map(|place| place.node.name()).collect();
        let mut addresses: Vec<String> = self.desired.control_plane().map(|node| node.address.to_string()).collect();
        addresses.sort();
        let consent = format!("begin an empty cluster on {}", addresses.join(", "));
        let runs_etcd =
            |place: &ReachedNode<'_>| !place.machine.has_etcd_data && place.machine.process(Component::Etcd).is_some();
        let is_all_blank = !has_served && self.places.len() + self.away.len() == self.desired.nodes.len();
        Some(if !holders.is_empty() {
            let advice = "keep one of them in the control plane until the new nodes have joined";
            Founding::Elsewhere(format!("only {} have etcd's data; {advice}", some_of(holders)))
        } else if self.healthy_etcd().is_ok() || self.places.iter().any(runs_etcd) {
            let folder = self.desired.options.etcd.data_folder();
            Founding::Elsewhere(format!("an etcd runs, and its data is not in {folder}; check `volume_name`"))
        } else if is_all_blank || self.allowances.approved.contains(&consent) {
            Founding::Due
        } else {
            Founding::Unapproved(consent)
        })
    }

    pub(super) fn found_etcd(&mut self, founding: Founding) -> Phase {
        if let Some(cause) = self.who_is_away() {
            self.block(BOOTSTRAP, "", cause);
            return Phase::EtcdBootAborted;
        }
        match founding {
            Founding::Elsewhere(cause) => {
                self.block(BOOTSTRAP, "", cause);
                return Phase::EtcdBootAborted;
            }
            Founding::Unapproved(consent) => {
                self.block(
                    BOOTSTRAP,
                    "",
                    "no data of etcd is found, yet Kubernetes has run here or a node does not answer; that needs an approval",
                );
                self.needs_approval.push(consent);
            }
            Founding::Due => {
                let founders: Vec<ReachedNode<'a>> =
                    self.places.iter().copied().filter(|place| place.node.control_plane).collect();
                let is_able = |&&place: &&ReachedNode<'a>| {
                    self.can_start(BOOTSTRAP, Component::Etcd, place) && !self.is_resting(BOOTSTRAP, &place.node.name())
                };
                if founders.iter().filter(is_able).count() == founders.len() {
                    let due =
                        founders.into_iter().map(|place| (place, "etcd has not been founded".to_owned())).collect();
                    self.propose_for(BOOTSTRAP, due, |nodes| Work::Start {
                        component: Component::Etcd,
                        nodes,
                        how: Start::Founding,
                    });
                }
            }
        }
        Phase::EtcdBoot
    }

    /// Without a quorum nobody knows who is a member, and a former control-plane node may be needed for one.
    pub(super) fn start_etcd(&mut self) {
        let members = self.healthy_etcd().ok();
        let is_wanted = |node: &Node| {
            members.is_none_or(|members| {
                node.control_plane && member_at(members, node.address).is_some_and(|member| !member.is_learner)
            })
        };
        let is_due = |place: &ReachedNode<'_>| {
            place.machine.has_etcd_data && place.machine.process(Component::Etcd).is_none() && is_wanted(place.node)
        };
        let mut due: Vec<_> =
            self.places.iter().copied().filter(is_due).map(|place| (place, STOPPED.to_owned())).collect();
        due.retain(|&(place, _)| self.can_start("etcd-start", Component::Etcd, place));
        self.propose_for("etcd-start", due, |nodes| Work::Start {
            component: Component::Etcd,
            nodes,
            how: Start::Cold,
        });
    }

    /// A change of its options or a new certificate may be what it lacks. One that only this machine cannot reach is left
    /// alone, and so is one of which a member is down already.
    pub(super) fn mend_etcd(&mut self) {
        let holders =
            self.places.iter().copied().filter(|place| place.node.control_plane && place.machine.has_etcd_data);
        let holders: Vec<ReachedNode<'a>> = holders.collect();
        let all_run =
            self.away.is_empty() && holders.iter().all(|place| place.machine.process(Component::Etcd).is_some());
        let may_help = |place: &ReachedNode<'_>| {
            self.observed.etcd.get().is_ok() || place.machine.components[&Component::Etcd].unfit_credential.is_some()
        };
        let mut candidates = holders.into_iter().filter(|place| all_run && may_help(place));
        if let Some((place, reason)) =
            candidates.find_map(|place| Some((place, self.outdated(Component::Etcd, place)?)))
        {
            self.restart_member(place, reason);
        }
    }

    fn restart_member(&mut self, place: ReachedNode<'_>, reason: String) {
        let work = Work::Start { component: Component::Etcd, nodes: vec![place.node.address], how: Start::Again };
        if self.can_start("etcd-restart", Component::Etcd, place) {
            self.propose("etcd-restart", &place.node.name(), reason, work);
        }
    }

    pub(super) fn maintain_etcd(&mut self) {
        let Ok(members) = self.healthy_etcd() else { return };
        self.change_one_member(members);
        if let Some(cause) = self.who_is_away()
            && let Some(operation) = self.operations.pop()
        {
            self.block(&operation.name, operation.targets.concat(), cause);
        }
    }

    pub(super) fn node_of(&self, member: &Member) -> Option<&'a Node> {
        let address = member.host.parse::<IpAddr>().ok()?;
        self.desired.nodes.iter().find(|node| node.address == address)
    }

    /// Those that are not on the control plane: first those on no declared node, then those on workers.
    pub(super) fn strays(&self, members: &'a [Member]) -> Vec<&'a Member> {
        let mut strays: Vec<&Member> =
            members.iter().filter(|member| self.node_of(member).is_none_or(|node| !node.control_plane)).collect();
        strays.sort_by_key(|member| (self.node_of(member).is_some(), member.id.0));
        strays
    }

    fn change_one_member(&mut self, members: &'a [Member]) {
        let strays = self.strays(members);
        let control_plane: Vec<ReachedNode<'a>> =
            self.places.iter().copied().filter(|place| place.node.control_plane).collect();
        if let Some(stray) = strays.iter().find(|member| !member.is_in_sync()) {
            return self.remove(stray, members);
        }
        let seated = control_plane.iter().filter_map(|&place| Some((place, member_at(members, place.node.address)?)));
        for (place, member) in seated.clone().filter(|(_, member)| !member.is_in_sync()) {
            if member.is_learner && member.trouble.is_none() {
                return self.propose(
                    ADD,
                    &place.node.name(),
                    "has joined, and has no vote yet",
                    Work::Promote { member: member.id },
                );
            }
            if member.is_learner || !member.has_started || !place.machine.has_etcd_data {
                let reason = if member.has_started && !member.is_learner {
                    "has lost its data"
                } else {
                    "has not finished joining"
                };
                return self.add(place, Some(member), reason, members);
            }
        }
        let newcomer = control_plane.iter().find(|place| member_at(members, place.node.address).is_none());
        let mut outdated: Vec<_> = seated
            .filter_map(|(place, member)| Some((place, member, self.outdated(Component::Etcd, place)?)))
            .collect();
        outdated.sort_by_key(|(_, member, _)| member.is_in_sync());
        // Restarting one that is out of sync costs nothing, and is how a bad option is taken back.
        let is_good = members.iter().all(Member::is_in_sync);
        if let Some(&place) = newcomer.filter(|_| is_good) {
            self.add(place, None, "is not a member", members);
        } else if let Some(stray) = strays.first().filter(|_| is_good) {
            self.remove(stray, members);
        } else if let Some((place, _, reason)) =
            outdated.into_iter().next().filter(|(_, member, _)| is_good || !member.is_in_sync())
        {
            self.restart_member(place, reason);
        } else if !is_good {
            self.postpone("any change of etcd", "", format!("it is not in sync: {}", troubles(members)));
        }
    }

    fn add(&mut self, place: ReachedNode<'_>, stale: Option<&Member>, reason: &str, members: &[Member]) {
        let name = place.node.name();
        if self.can_start(ADD, Component::Etcd, place)
            && stale.is_none_or(|stale| self.can_spare(ADD, &name, stale, members))
        {
            self.propose(
                ADD,
                &name,
                reason,
                Work::AddMember { node: place.node.address, stale: stale.map(|member| member.id) },
            );
        }
    }

    fn remove(&mut self, member: &Member, members: &[Member]) {
        let (name, target, reason) = match self.node_of(member) {
            Some(node) => ("etcd-destroy-member", node.name(), "is a worker"),
            None => ("etcd-remove-member", member.host.clone(), "is not in the cluster file"),
        };
        let wipe =
            self.places.iter().map(|place| place.node.address).find(|address| member.host.parse() == Ok(*address));
        if self.can_spare(name, &target, member, members) && self.may_remove(name, &target) {
            self.propose(name, &target, reason, Work::RemoveMember { member: member.id, wipe });
        }
    }

    /// Notes why not, if the others would be short of a quorum.
    fn can_spare(&mut self, name: &str, target: &str, leaving: &Member, members: &[Member]) -> bool {
        let staying: Vec<&Member> =
            members.iter().filter(|member| member.id != leaving.id && !member.is_learner).collect();
        let is_safe = staying.iter().filter(|member| member.is_in_sync()).count() > staying.len() / 2;
        if !is_safe {
            self.block(name, target, format!("etcd would be short of a quorum: {}", troubles(members)));
        }
        is_safe
    }
}

pub fn member_at(members: &[Member], address: IpAddr) -> Option<&Member> {
    members.iter().find(|member| member.host.parse() == Ok(address))
}

fn troubles(members: &[Member]) -> String {
    let lagging = members.iter().filter(|member| !member.is_in_sync());
    some_of(
        lagging.map(|member| format!("{}: {}", member.host, member.trouble.as_deref().unwrap_or("it is a learner"))),
    )
}
