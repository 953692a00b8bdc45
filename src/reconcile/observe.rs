//! Looks at all machines at once, and then at etcd and the API, each for a bounded time.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node as ApiNode;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::admin::Admin;
use super::blueprint::{Blueprints, REVISION_VARIABLE};
use super::component::{Component, ETCD_PORT, FOLDER};
use super::file::{Desired, Node, Taint};
use super::objects::{BACKUP_SECRET, gist, of_interest};
use super::observed::{Instance, Kubernetes, Machine, Member, NodeObject, Observed, Owner, Seen, Stamp};
use super::pki::{Authority, Pki};
use crate::actions::inspect::{InspectWith, Inspection, Wanted};
use crate::cluster::etcd::Etcd;
use crate::cluster::node::{is_ready, is_silent};
use crate::cluster::{Connection, ObjectRef, Observer, host_of, https_url};
use crate::distribution::KNOWN;
use crate::engine::Failure;
use crate::host::ssh::{Login, Question};
use crate::host::{Environment, sha256};
use crate::runner::Site;
use crate::workflow::{ExitCode, HumanDuration};

const MACHINE_MAX: HumanDuration = HumanDuration::seconds(30);
const API_MAX: HumanDuration = HumanDuration::minutes(2);
/// Each is a process of ssh.
const MACHINES_AT_ONCE_MAX: usize = 128;
pub const STAMP: &str = "cluster.json";
const NO_AUTHORITY: &str = "there is no certificate authority yet";

/// How the machines are reached.
pub struct Reach {
    pub ssh: Vec<String>,
    /// The default is `nodesaga`, through `sudo` for a user other than root.
    pub program: Option<Vec<String>>,
}

impl Reach {
    pub fn check(&self) -> Result<(), String> {
        let plain = ["nodesaga".to_owned()];
        Login { ssh: &self.ssh, node: "any", program: self.program.as_deref().unwrap_or(&plain) }.check()
    }

    /// As a call names it: empty for this machine.
    pub fn host(node: &Node) -> String {
        // The kernel sends from an address only to itself. That it can be bound proves nothing, on a load balancer.
        let any: IpAddr = if node.address.is_ipv4() { [0; 4].into() } else { [0u8; 16].into() };
        let source =
            UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((node.address, 9)).and(socket.local_addr()));
        match &node.user {
            _ if source.is_ok_and(|source| source.ip() == node.address) => String::new(),
            Some(user) => format!("{user}@{}", node.address),
            None => node.address.to_string(),
        }
    }

    pub fn program(&self, node: &Node) -> Vec<String> {
        let sudo = ["sudo", "-n"].into_iter().filter(|_| node.user.as_ref().is_some_and(|user| user != "root"));
        self.program.clone().unwrap_or_else(|| sudo.chain(["nodesaga"]).map(str::to_owned).collect())
    }
}

/// A look is not repeated, so what holds it up shows in its result.
struct NullObserver;

impl Observer for NullObserver {
    fn held_up(&self, _: ExitCode, what: String) {
        self.note(&what);
    }

    fn note(&self, line: &str) {
        tracing::debug!("{line}");
    }
}

/// Looks at a cluster's machines, its etcd and its API, and gives what it finds as an [`Observed`].
pub struct Prober<'a> {
    pub site: &'a Site,
    pub desired: &'a Desired,
    pub reach: &'a Reach,
    /// With both `None` nothing can be ours.
    pub pki: Option<&'a Pki>,
    pub admin: Option<&'a Admin>,
}

impl Prober<'_> {
    pub async fn observe(&self) -> Observed {
        let blueprints = Blueprints::new(self.desired);
        let look = async |node: &Node| (node.address, self.machine(node, &blueprints).await.into());
        // First, since so many processes can starve the probes below, and take long enough to outdate them.
        let machines: BTreeMap<_, Seen<Machine>> =
            stream::iter(&self.desired.nodes).map(look).buffer_unordered(MACHINES_AT_ONCE_MAX).collect().await;
        let api = async {
            let ready = self.ready_api_servers().await;
            let read = async {
                self.kubernetes(ready.as_ref().map_err(Clone::clone)?[0]).await.map_err(|failure| failure.message)
            };
            let read = timeout(API_MAX.0, read)
                .await
                .unwrap_or_else(|_| Err(format!("the API has not been read in {API_MAX}")));
            (ready.unwrap_or_default(), read.into())
        };
        let control_plane = self.desired.control_plane().map(|node| node.address);
        let (etcd, (api_servers, kubernetes)) = tokio::join!(self.etcd(control_plane), api);
        Observed { cluster: self.desired.name.clone(), machines, etcd: etcd.into(), api_servers, kubernetes }
    }

    async fn machine(&self, node: &Node, blueprints: &Blueprints<'_>) -> Result<Machine, String> {
        let wanted = |component: Component| Wanted {
            name: component.name().to_owned(),
            program: component.program().to_owned(),
            health: component.health_url().map(str::to_owned),
        };
        let (data, stamp) =
            (format!("{}/member/wal", self.desired.options.etcd.data_folder()), format!("{FOLDER}/{STAMP}"));
        let with = InspectWith {
            services: Component::ALL.map(wanted).into(),
            variable: REVISION_VARIABLE.to_owned(),
            cacert: format!("{}/{}", Component::Rivers.folder(), Authority::Kubernetes.file()),
            describe: Component::ALL.map(Component::folder).into(),
            look_for: KNOWN
                .iter()
                .flat_map(|known| known.traces)
                .map(|&path| path.to_owned())
                .chain([data.clone()])
                .collect(),
            read: vec![stamp.clone()],
        };
        let mut found = self.inspect(node, &with).await?;
        let instance = |(component, service)| {
            (component, Instance { service, ..self.files_of(component, node, &found, blueprints) })
        };
        let components: BTreeMap<_, _> = Component::ALL.into_iter().zip(found.services.clone()).map(instance).collect();
        let running = components.iter().find(|(_, instance)| instance.service.process.is_some());
        let sign = running.map(|(component, _)| format!("it runs {}", component.name()));
        let owner = match found.texts.remove(&stamp).map(|text| serde_json::from_str::<Stamp>(&text)) {
            Some(Ok(stamp)) if stamp.cluster != self.desired.name => {
                Owner::Other(format!("it is of the cluster `{}`", stamp.cluster))
            }
            Some(Ok(stamp)) if self.pki.is_some_and(|pki| pki.fingerprint() == stamp.authority) => {
                Owner::Us { layout: stamp.layout }
            }
            Some(Ok(_)) => Owner::Other("it has another authority".to_owned()),
            Some(Err(_)) => Owner::Other(format!("{stamp} is damaged")),
            None => {
                sign.or(found.found.first().map(|path| format!("it has {path}"))).map_or(Owner::Nobody, Owner::Other)
            }
        };
        Ok(Machine { owner, has_etcd_data: found.found.contains(&data), components })
    }

    async fn inspect(&self, node: &Node, with: &InspectWith) -> Result<Inspection, String> {
        const ACTION: &str = "host.inspect";
        let (host, with) = (Reach::host(node), json!(with));
        if host.is_empty() {
            let found = self.site.read(ACTION, with).await.map_err(|failure| failure.message)?;
            return serde_json::from_value(found).map_err(|error| error.to_string());
        }
        let login = Login { ssh: &self.reach.ssh, node: &host, program: &self.reach.program(node) };
        let (input, attempt_id) = (with.to_string().into_bytes(), Uuid::now_v7().to_string());
        let question = Question {
            arguments: &["read", ACTION],
            input,
            limit: MACHINE_MAX,
            attempt_id,
            cwd: Path::new("."),
            kept: &Environment::default(),
        };
        login.ask(&*self.site.host.processes, question).await?.success()?.json()
    }

    /// Credentials are judged here, so that neither a decision nor a saved observation needs any.
    fn files_of(&self, component: Component, node: &Node, found: &Inspection, blueprints: &Blueprints<'_>) -> Instance {
        let folder = format!("{}/", component.folder());
        let own = found.files.iter().filter_map(|(path, file)| Some((path.strip_prefix(&folder)?, file)));
        let own: BTreeMap<_, _> = own.collect();
        let unfit_credential = self.pki.filter(|_| !own.is_empty()).and_then(|pki| {
            let blueprint = blueprints.of(component, node);
            let differs = |&(name, text): &(&str, &str)| own.get(name).is_none_or(|file| file.sha256 != sha256(text));
            let is_vouched_for =
                |name, authority| own.get(name).is_some_and(|file| pki.vouches_for(authority, &file.certificates));
            let shared = pki.shared_files(&blueprint).find(differs).map(|(name, _)| name);
            let mut identities = blueprint.identities.iter();
            shared.or(identities
                .find(|&(&name, identity)| !is_vouched_for(name, identity.authority))
                .map(|(&name, _)| name))
        });
        let files = own.into_iter().map(|(name, file)| (name.to_owned(), file.sha256.clone())).collect();
        Instance { files, unfit_credential: unfit_credential.map(str::to_owned), ..Instance::default() }
    }

    /// Any member that answers tells of the others.
    async fn etcd(&self, addresses: impl Iterator<Item = IpAddr>) -> Result<Vec<Member>, String> {
        let endpoints = addresses.map(|address| https_url(&address.to_string(), ETCD_PORT)).collect();
        let access = self.admin.ok_or(NO_AUTHORITY)?.etcd(endpoints);
        let etcd = Etcd::new(access, &NullObserver).map_err(|failure| failure.message)?;
        // Trouble leads to restarts, so one slow answer is not taken for it.
        let survey = match etcd.look().await {
            Ok(survey) if survey.members.iter().all(|member| member.healthy) => survey,
            _ => etcd.look().await.map_err(|failure| failure.message)?,
        };
        let members = survey.members.into_iter().map(|member| Member {
            id: member.id,
            host: member.peer_urls.first().and_then(|url| host_of(url)).unwrap_or_default(),
            has_started: !member.name.is_empty(),
            is_learner: member.learner,
            trouble: (!member.healthy).then_some(member.trouble),
            peer_urls: member.peer_urls,
        });
        Ok(members.collect())
    }

    /// Never an empty list.
    async fn ready_api_servers(&self) -> Result<Vec<IpAddr>, String> {
        let admin = self.admin.ok_or(NO_AUTHORITY)?;
        let check = async |node: &Node| admin.source(node.address).check_ready().await.map(|()| node.address);
        let answers = join_all(self.desired.control_plane().map(check)).await;
        let ready: Vec<IpAddr> = answers.iter().flatten().copied().collect();
        match answers.into_iter().find_map(Result::err) {
            Some(cause) if ready.is_empty() => Err(format!("no API server is ready: {cause}")),
            _ => Ok(ready),
        }
    }

    /// The backup's certificate has an end, which its revision knows nothing of.
    fn gist(&self, reference: &ObjectRef, object: &Value) -> Value {
        let is_fit = || {
            let pem = BASE64_STANDARD.decode(object["data"]["identity.pem"].as_str()?).ok()?;
            Some(self.pki?.vouches_for(Authority::Etcd, &String::from_utf8_lossy(&pem)))
        };
        if reference.to_string() == BACKUP_SECRET && is_fit() != Some(true) { json!({}) } else { gist(object) }
    }

    async fn kubernetes(&self, server: IpAddr) -> Result<Kubernetes, Failure> {
        let connection = Connection::open(self.admin.ok_or_else(|| Failure::new(NO_AUTHORITY))?.source(server)).await?;
        let (cluster, references) = (connection.cluster(&NullObserver), of_interest(self.desired)?);
        let mut objects = BTreeMap::new();
        for some in references.chunks(32) {
            let found = try_join_all(some.iter().map(|reference| reference.look_for(&cluster))).await?;
            objects.extend(
                some.iter()
                    .zip(found)
                    .filter_map(|(reference, found)| Some((reference.to_string(), self.gist(reference, &found?)))),
            );
        }
        Ok(Kubernetes { nodes: cluster.nodes("").await?.into_iter().map(node_object).collect(), objects })
    }
}

fn node_object(node: ApiNode) -> (String, NodeObject) {
    let (name, uid, is_ready, is_silent) =
        (node.name_any(), node.uid().unwrap_or_default(), is_ready(&node), is_silent(&node));
    let addresses = node.status.and_then(|status| status.addresses).into_iter().flatten().map(|entry| entry.address);
    let taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten();
    let taints =
        taints.map(|taint| Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect: taint.effect });
    let [labels, annotations] = [node.metadata.labels, node.metadata.annotations].map(Option::unwrap_or_default);
    (
        name,
        NodeObject {
            uid,
            addresses: addresses.collect(),
            is_ready,
            is_silent,
            labels,
            annotations,
            taints: taints.collect(),
        },
    )
}
