//! A cluster in memory, on which operations do what their workflows do to a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::json;

use crate::actions::inspect::{Process, Service};
use crate::cluster::etcd::Id;
use crate::host::sha256;
use crate::reconcile::blueprint::{Blueprints, peer_url};
use crate::reconcile::component::Component;
use crate::reconcile::objects::{CLUSTER_DNS, SIGN_OF_LIFE, gist};
use crate::reconcile::observed::{Instance, Kubernetes, LAYOUT, Machine, Member, NodeObject, Observed, Owner, Seen};
use crate::reconcile::operation::{Start, Work};
use crate::reconcile::{Allowances, Decision, Desired, decide};

#[derive(Clone)]
pub struct Model {
    pub desired: Desired,
    /// Also those that the file no longer has.
    pub machines: BTreeMap<IpAddr, Machine>,
    /// ssh does not reach them, though their services go on.
    pub away: BTreeSet<IpAddr>,
    /// Here `trouble` is only what a member has although it runs.
    pub members: Vec<Member>,
    pub api: Kubernetes,
    last_id: u64,
}

impl Model {
    pub fn blank(desired: Desired) -> Self {
        let addresses: Vec<IpAddr> = desired.nodes.iter().map(|node| node.address).collect();
        let (machines, away, members, api, last_id) = Default::default();
        let mut model = Self { desired, machines, away, members, api, last_id };
        addresses.into_iter().for_each(|address| model.reinstall(address));
        model
    }

    pub fn reinstall(&mut self, address: IpAddr) {
        let service = Service { program: Some("/bin/program".to_owned()), ..Service::default() };
        let components =
            Component::ALL.map(|component| (component, Instance { service: service.clone(), ..Instance::default() }));
        self.machines.insert(address, Machine { components: components.into(), ..Machine::default() });
    }

    pub fn instance(&mut self, component: Component, address: IpAddr) -> &mut Instance {
        self.machines.get_mut(&address).unwrap().components.get_mut(&component).unwrap()
    }

    pub fn stop(&mut self, component: Component, address: IpAddr) {
        self.instance(component, address).service.process = None;
    }

    pub fn outdate(&mut self, component: Component, address: IpAddr) {
        self.instance(component, address)
            .service
            .process
            .iter_mut()
            .for_each(|process| process.arguments.push("--old".to_owned()));
    }

    pub fn start(&mut self, component: Component, address: IpAddr) {
        let node = self.desired.nodes.iter().find(|node| node.address == address).unwrap();
        let (blueprint, name) = (Blueprints::new(&self.desired).of(component, node), node.name());
        let (variable, instance) = (blueprint.revision(), self.instance(component, address));
        instance.files = blueprint.files.iter().map(|(&name, text)| (name.to_owned(), sha256(text))).collect();
        let process =
            Process { arguments: blueprint.arguments, variable, age_seconds: 100, is_current: true, is_healthy: true };
        (instance.service.process, instance.service.is_installed, instance.unfit_credential) =
            (Some(process), true, None);
        self.machines.get_mut(&address).unwrap().owner = Owner::Us { layout: LAYOUT };
        match component {
            Component::Kubelet => {
                let node = NodeObject {
                    uid: name.clone(),
                    addresses: vec![address.to_string()],
                    is_ready: true,
                    ..NodeObject::default()
                };
                self.api.nodes.entry(name).or_insert(node);
            }
            Component::ControllerManager => drop(self.api.objects.insert(SIGN_OF_LIFE.to_owned(), json!({}))),
            Component::Etcd => self
                .members
                .iter_mut()
                .filter(|member| member.host == address.to_string())
                .for_each(|member| member.trouble = None),
            _ => {}
        }
    }

    pub fn add_member(&mut self, address: IpAddr) -> &mut Member {
        self.last_id += 1;
        let (id, host, peer_urls) = (Id(self.last_id), address.to_string(), vec![peer_url(address)]);
        self.members.push_mut(Member { id, host, peer_urls, has_started: true, is_learner: false, trouble: None })
    }

    /// With its data, and running.
    pub fn join(&mut self, address: IpAddr) {
        self.add_member(address);
        self.machines.get_mut(&address).unwrap().has_etcd_data = true;
        self.start(Component::Etcd, address);
    }

    /// One on a machine that is not modelled runs unless it has a trouble.
    fn is_up(&self, member: &Member) -> bool {
        let runs = |machine: &Machine| machine.has_etcd_data && machine.process(Component::Etcd).is_some();
        member.trouble.is_none()
            && member.has_started
            && self.machines.get(&member.host.parse().unwrap()).is_none_or(runs)
    }

    pub fn has_quorum(&self) -> bool {
        let voters = self.members.iter().filter(|member| !member.is_learner);
        voters.clone().filter(|member| self.is_up(member)).count() > voters.count() / 2
    }

    pub fn observe(&self) -> Observed {
        let seen = |address: IpAddr| match self.away.contains(&address) {
            true => (address, Seen::Unknown("no route".to_owned())),
            false => (address, Seen::Known(self.machines[&address].clone())),
        };
        let has_quorum = self.has_quorum();
        let member = |member: &Member| Member {
            trouble: (!has_quorum || !self.is_up(member)).then(|| "down".to_owned()),
            ..member.clone()
        };
        let serves = |address: &IpAddr| {
            let runs = |component| self.machines[address].process(component).is_some_and(|process| process.is_healthy);
            has_quorum && runs(Component::ApiServer) && runs(Component::EtcdRivers)
        };
        let api_servers: Vec<IpAddr> = self.desired.control_plane().map(|node| node.address).filter(serves).collect();
        let answers = self.members.iter().any(|member| self.is_up(member));
        Observed {
            cluster: self.desired.name.clone(),
            machines: self.desired.nodes.iter().map(|node| seen(node.address)).collect(),
            etcd: answers.then(|| self.members.iter().map(member).collect()).ok_or("no answer".to_owned()).into(),
            kubernetes: (!api_servers.is_empty()).then(|| self.api.clone()).ok_or("no answer".to_owned()).into(),
            api_servers,
        }
    }

    /// A person agrees to whatever is asked.
    pub fn decide(&self, allowances: &mut Allowances) -> Decision {
        let observed = self.observe();
        allowances.approved.extend(decide(&self.desired, &observed, allowances).unwrap().needs_approval);
        decide(&self.desired, &observed, allowances).unwrap()
    }

    /// Returns the decision that has nothing left to do but wait, and how many came before it.
    pub fn converge(&mut self, allowances: &mut Allowances, rounds_max: usize) -> (Decision, usize) {
        for round in 0..rounds_max {
            let decision = self.decide(allowances);
            if decision
                .operations
                .iter()
                .all(|operation| matches!(operation.work, Work::AwaitEtcd | Work::AwaitKubernetes))
            {
                return (decision, round);
            }
            decision.operations.iter().for_each(|operation| self.apply(&operation.work));
        }
        panic!("after {rounds_max} rounds: {:?}", self.decide(allowances))
    }

    /// Panics if etcd has had a quorum, and loses it at any moment.
    fn apply(&mut self, work: &Work) {
        let had_quorum = self.has_quorum();
        let check = |model: &Self| {
            assert!(model.has_quorum() || !had_quorum, "{work:?} has cost the quorum of {:?}", model.members)
        };
        let in_reach =
            |model: &Self, node: &IpAddr| assert!(!model.away.contains(node), "{work:?} is for a node that is away");
        match work {
            Work::Stamp { nodes } => {
                nodes.iter().for_each(|node| self.machines.get_mut(node).unwrap().owner = Owner::Us { layout: LAYOUT })
            }
            Work::Start { nodes, how: Start::Founding, .. } => {
                self.members.clear();
                nodes.iter().for_each(|&node| self.join(node));
            }
            Work::Start { component, nodes, .. } => {
                nodes
                    .iter()
                    .inspect(|node| in_reach(self, node))
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|node| self.stop(*component, node));
                // With fewer than three voters no member can be restarted without a pause.
                if self.members.iter().filter(|member| !member.is_learner).count() >= 3 {
                    check(self);
                }
                nodes.iter().for_each(|&node| self.start(*component, node));
            }
            Work::Stop { component, nodes } => nodes.iter().for_each(|&node| self.stop(*component, node)),
            Work::AddMember { node, stale } => {
                in_reach(self, node);
                self.members.retain(|member| Some(member.id) != *stale);
                self.stop(Component::Etcd, *node);
                check(self);
                self.join(*node);
            }
            Work::Promote { member } => {
                self.members.iter_mut().find(|other| other.id == *member).unwrap().is_learner = false
            }
            Work::RemoveMember { member, wipe } => {
                self.members.retain(|other| other.id != *member);
                if let Some(node) = wipe {
                    in_reach(self, node);
                    self.stop(Component::Etcd, *node);
                    self.machines.get_mut(node).unwrap().has_etcd_data = false;
                }
            }
            Work::Apply { object, .. } => {
                let (key, mut stored) = (object.reference.to_string(), object.content.clone());
                if key == CLUSTER_DNS {
                    stored["spec"]["clusterIP"] = "10.96.0.10".into();
                }
                self.api.objects.insert(key, gist(&stored));
            }
            Work::Delete { object } => drop(self.api.objects.remove(&object.reference.to_string())),
            Work::Mark { nodes } => {
                for marks in nodes {
                    let node = self.api.nodes.get_mut(&marks.name).unwrap();
                    for (present, changes) in
                        [(&mut node.labels, &marks.labels), (&mut node.annotations, &marks.annotations)]
                    {
                        present.retain(|key, _| !changes.contains_key(key));
                        present.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
                    }
                    let changed: Vec<_> = marks
                        .remove_taints
                        .iter()
                        .chain(&marks.add_taints)
                        .map(|taint| (&taint.key, &taint.effect))
                        .collect();
                    node.taints.retain(|taint| !changed.contains(&(&taint.key, &taint.effect)));
                    node.taints.extend(marks.add_taints.clone());
                }
            }
            Work::RemoveNode { name, .. } => drop(self.api.nodes.remove(name)),
            Work::AwaitEtcd | Work::AwaitKubernetes => {}
        }
        check(self);
    }
}
