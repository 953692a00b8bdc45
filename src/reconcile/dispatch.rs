//! From an operation to a job and its parameters. What must stay out of the journal waits in a private outbox.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::admin::Admin;
use super::blueprint::{Blueprints, FIRST_START_FLAG, peer_url};
use super::component::{Component, ETCD_PORT, FOLDER};
use super::file::{Desired, Node};
use super::objects::{BACKUP, BACKUP_SECRET};
use super::observe::{Reach, STAMP};
use super::observed::{LAYOUT, Member, Observed, Stamp};
use super::operation::{Start, Work};
use super::pki::{Authority, Identity, Pki};
use crate::cluster::{Manifest, https_url};
use crate::host::write_atomically;

/// Each of these stands for a workflow that the reconciler runs, whose name the command line knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Stamp,
    Start,
    Stop,
    Wait,
    AddMember,
    RemoveMember,
    Object,
    Mark,
    RemoveNode,
    Approval,
    Stalled,
}

impl Job {
    /// Those that act on the cluster.
    pub const OPERATIONS: [Self; 9] = [
        Self::Stamp,
        Self::Start,
        Self::Stop,
        Self::Wait,
        Self::AddMember,
        Self::RemoveMember,
        Self::Object,
        Self::Mark,
        Self::RemoveNode,
    ];
}

/// Turns an operation's work into the job and the parameters of the run that does it.
pub struct Dispatch<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub reach: &'a Reach,
    pub pki: &'a Pki,
    pub admin: &'a Admin,
    pub outbox: &'a Path,
}

impl Dispatch<'_> {
    pub fn prepare(&self, work: &Work) -> io::Result<(Job, Value)> {
        let routes = |nodes: &[IpAddr]| self.nodes(nodes).map(|node| self.route(node)).collect::<Vec<_>>();
        Ok(match work {
            Work::Stamp { nodes } => {
                let etcd = if self.members().iter().any(Member::is_in_sync) { self.etcd() } else { json!({}) };
                (Job::Stamp, json!({"machines": routes(nodes), "stamp": self.stamp()?, "etcd": etcd}))
            }
            Work::Start { component, nodes, how } => (Job::Start, self.start(*component, nodes, *how)?),
            Work::Stop { component, nodes } => {
                (Job::Stop, json!({"service": component.name(), "machines": routes(nodes)}))
            }
            Work::AwaitEtcd => (Job::Wait, json!({"etcd": self.etcd()})),
            Work::AwaitKubernetes => (Job::Wait, json!({"api": self.api(None)})),
            Work::AddMember { node, stale } => {
                let others = self.members().iter().filter(|member| Some(member.id) != *stale);
                let others =
                    others.flat_map(|member| member.peer_urls.iter().map(|url| format!("{}={url}", member.id)));
                let peers: Vec<String> = others.chain([format!("{node}={}", peer_url(*node))]).collect();
                let machine = self
                    .nodes(&[*node])
                    .map(|node| self.machine(Component::Etcd, node, &joining(&peers, "existing")))
                    .next();
                let (data, stale) =
                    (self.desired.options.etcd.data_folder(), stale.map(String::from).unwrap_or_default());
                let mut join =
                    json!({"name": node, "peer_url": peer_url(*node), "machine": machine.transpose()?, "data": data});
                may_begin(&mut join["machine"]);
                (Job::AddMember, json!({"etcd": self.etcd(), "member": stale, "join": join}))
            }
            Work::Promote { member } => (Job::AddMember, json!({"etcd": self.etcd(), "member": member})),
            Work::RemoveMember { member, wipe } => {
                let (machines, data) = (routes(wipe.as_slice()), self.desired.options.etcd.data_folder());
                let heirs = self
                    .members()
                    .iter()
                    .filter(|other| self.desired.control_plane().any(|node| other.host.parse() == Ok(node.address)));
                let heirs: Vec<_> = heirs.map(|heir| heir.id).collect();
                (
                    Job::RemoveMember,
                    json!({"etcd": self.etcd(), "member": member, "heirs": heirs, "machines": machines, "data": data}),
                )
            }
            Work::Apply { object, takeover, recreate } => (
                Job::Object,
                json!({"api": self.api(None), "file": self.stage(object)?, "force": takeover, "delete": recreate}),
            ),
            Work::Delete { object } => (
                Job::Object,
                json!({"api": self.api(None), "file": self.stage(object)?, "delete": true, "apply": false}),
            ),
            Work::Mark { nodes } => {
                let taints = nodes.iter().flat_map(|marks| {
                    let changes = [(&marks.remove_taints, true), (&marks.add_taints, false)];
                    let changes = changes
                        .into_iter()
                        .flat_map(|(taints, remove)| taints.iter().map(move |taint| (taint, remove)));
                    changes.map(|(taint, remove)| json!({"node": marks.name, "taint": taint, "remove": remove}))
                });
                let plain = nodes
                    .iter()
                    .map(|marks| json!({"name": marks.name, "labels": marks.labels, "annotations": marks.annotations}));
                (
                    Job::Mark,
                    json!({"api": self.api(None), "nodes": Vec::from_iter(plain), "taints": Vec::from_iter(taints)}),
                )
            }
            Work::RemoveNode { name, uid, is_silent } => {
                (Job::RemoveNode, json!({"api": self.api(None), "node": name, "uid": uid, "unreachable": is_silent}))
            }
        })
    }

    fn nodes(&self, addresses: &[IpAddr]) -> impl Iterator<Item = &Node> {
        self.desired.nodes.iter().filter(|node| addresses.contains(&node.address))
    }

    fn members(&self) -> &[Member] {
        self.observed.etcd.get().map_or(&[], Vec::as_slice)
    }

    fn route(&self, node: &Node) -> Value {
        json!({"name": node.name(), "host": Reach::host(node), "ssh": self.reach.ssh, "program": self.reach.program(node)})
    }

    fn etcd(&self) -> Value {
        json!(
            self.admin.etcd(
                self.desired.control_plane().map(|node| https_url(&node.address.to_string(), ETCD_PORT)).collect()
            )
        )
    }

    /// That server, or else one that is ready, or else one that runs.
    fn api(&self, server: Option<IpAddr>) -> Value {
        let runs = |address: &IpAddr| {
            self.observed
                .machines
                .get(address)
                .is_some_and(|seen| seen.get().is_ok_and(|machine| machine.process(Component::ApiServer).is_some()))
        };
        let any = || self.desired.control_plane().map(|node| node.address).min_by_key(|address| !runs(address));
        json!({"kubeconfig": self.admin.kubeconfig, "context": server.or(self.observed.api_servers.first().copied()).or_else(any)})
    }

    /// One that outlasts the restart, if that takes a healthy node or one of its servers away. A repair asks nobody.
    fn api_for_the_gate(&self, component: Component, node: &Node) -> Option<Value> {
        let others = || self.observed.api_servers.iter().copied().filter(|&address| address != node.address);
        let process = self.observed.machines.get(&node.address)?.get().ok()?.process(component)?;
        let server = match component {
            Component::Kubelet if process.is_healthy => self.observed.api_servers.first().copied(),
            Component::ApiServer if self.observed.api_servers.contains(&node.address) => others().next(),
            Component::Etcd if self.members().len() > 2 && self.members().iter().all(Member::is_in_sync) => {
                others().next()
            }
            _ => None,
        }?;
        self.observed.kubernetes.get().ok()?.nodes.get(&node.name()).map(|_| self.api(Some(server)))
    }

    fn put(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.outbox.join(name);
        write_atomically(&path, text.as_bytes(), Some(0o600)).map(|()| path)
    }

    /// For `file.send`.
    fn stamp(&self) -> io::Result<Value> {
        let stamp = Stamp { cluster: self.desired.name.clone(), authority: self.pki.fingerprint(), layout: LAYOUT };
        self.put(&format!("stamp/{STAMP}"), &format!("{:#}\n", json!(stamp)))?;
        Ok(json!({"from": self.outbox.join("stamp"), "path": FOLDER}))
    }

    fn stage(&self, object: &Manifest) -> io::Result<PathBuf> {
        let (mut content, reference) = (object.content.clone(), &object.reference);
        if reference.to_string() == BACKUP_SECRET {
            let identity =
                Identity { authority: Authority::Etcd, name: BACKUP.to_owned(), group: None, hosts: Vec::new() };
            let [identity, authority] = [&self.pki.issue(&identity)?, self.pki.certificate(Authority::Etcd)]
                .map(|pem| BASE64_STANDARD.encode(pem));
            content["data"] = json!({"identity.pem": identity, "ca.crt": authority});
        }
        self.put("object.json", &content.to_string())
    }

    fn start(&self, component: Component, nodes: &[IpAddr], how: Start) -> io::Result<Value> {
        let peers: Vec<String> =
            self.desired.control_plane().map(|node| format!("{}={}", node.address, peer_url(node.address))).collect();
        // Without `existing`, a member that has lost its data would found a cluster of its own at its next start.
        let first = match component {
            Component::Etcd => joining(&peers, if how == Start::Founding { "new" } else { "existing" }),
            _ => Vec::new(),
        };
        let machine = |node| {
            let mut machine = self.machine(component, node, &first)?;
            if let Some(api) = self.api_for_the_gate(component, node).filter(|_| how == Start::Again) {
                let holder = format!("the reconciler of {}", self.desired.name);
                let etcd = (component == Component::Etcd).then(|| self.etcd());
                machine["gate"] = json!({"api": api, "holder": holder, "max_unavailable": nodes.len(), "etcd": etcd});
            }
            Ok(machine)
        };
        let machines = self.nodes(nodes).map(machine).collect::<io::Result<Vec<_>>>()?;
        let mut params = json!({"machines": machines});
        if how == Start::Founding {
            params["machines"].as_array_mut().into_iter().flatten().for_each(may_begin);
        }
        match (component, self.observed.kubernetes.get()) {
            (Component::Etcd, _) if how != Start::Cold => {
                let own =
                    self.members().iter().find(|member| how == Start::Again && member.host.parse() == Ok(nodes[0]));
                params["etcd"] = self.etcd();
                params["member"] = own
                    .filter(|_| self.members().len() > 1 && self.members().iter().any(Member::is_in_sync))
                    .map(|member| member.id.to_string())
                    .unwrap_or_default()
                    .into();
            }
            (Component::ApiServer, _) => params["servers"] = nodes.iter().map(|&node| self.api(Some(node))).collect(),
            (Component::Kubelet, Ok(api)) => {
                let registered = self.nodes(nodes).filter_map(|node| api.nodes.get_key_value(&node.name()));
                let boot_taints = &self.desired.options.kubelet.boot_taints;
                params["api"] = self.api(None);
                if how == Start::Cold {
                    let taints = registered.flat_map(|(name, _)| {
                        boot_taints.iter().map(move |taint| json!({"node": name, "taint": taint}))
                    });
                    params["taints"] = taints.collect();
                } else {
                    params["ready"] =
                        registered.filter(|(_, node)| node.is_ready).map(|(name, _)| name.clone()).collect();
                }
            }
            _ => {}
        }
        Ok(params)
    }

    /// The parameters that put a component on one machine, and start it.
    fn machine(&self, component: Component, node: &Node, first: &[String]) -> io::Result<Value> {
        let mut blueprint = Blueprints::new(self.desired).of(component, node);
        let found = self.observed.machines.get(&node.address).and_then(|seen| seen.get().ok());
        let program = found.and_then(|machine| machine.components.get(&component)?.service.program.as_deref());
        let (folder, cni) = (node.name(), &self.desired.options.kubelet.cni_conf_file);
        let put = |name: &str, text: &str| self.put(&format!("files/{folder}/{name}"), text).map(drop);
        if let Some(running) = found.and_then(|machine| machine.process(component)) {
            // The pods that run are in the cgroups of the old driver.
            let is_driver = |word: &String| word.starts_with("--cgroup-driver=");
            blueprint.arguments.retain(|word| !is_driver(word));
            blueprint.arguments.extend(running.arguments.iter().filter(|word| is_driver(word)).cloned());
        }
        let command = blueprint.command(program.unwrap_or(component.program()), first);
        put("unit", &blueprint.unit(&command))?;
        if component == Component::Kubelet {
            put(
                "drop-in",
                &format!("# Outranks that of kubeadm's package.\n[Service]\nExecStart=\nExecStart={command}\n"),
            )?;
        }
        blueprint.files.iter().try_for_each(|(name, text)| put(name, text))?;
        blueprint.identities.iter().try_for_each(|(name, identity)| put(name, &self.pki.issue(identity)?))?;
        self.pki.shared_files(&blueprint).try_for_each(|(name, text)| put(name, text))?;
        let cni_name = if component == Component::Kubelet && !cni.name.is_empty() {
            put("cni", &cni.content).map(|()| &cni.name[..])?
        } else {
            ""
        };
        let mut parcels = vec![json!({"from": self.outbox.join("files").join(&folder), "path": component.folder()})];
        if found.is_some_and(|machine| machine.owner == super::observed::Owner::Nobody) {
            parcels.insert(0, self.stamp()?);
        }
        let there = json!({"service": component.name(), "health": component.health_url().unwrap_or_default(), "cni_name": cni_name});
        Ok(json!({"name": node.name(), "route": self.route(node), "parcels": parcels, "there": there}))
    }
}

fn may_begin(machine: &mut Value) {
    machine["there"]["flag"] = FIRST_START_FLAG.into();
}

fn joining(peers: &[String], state: &str) -> Vec<String> {
    vec![format!("--initial-cluster={}", peers.join(",")), format!("--initial-cluster-state={state}")]
}
