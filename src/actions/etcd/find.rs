//! `etcd.find`: where the cluster's etcd is, and which member is on which node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TIMEOUT, open};
use crate::actions::{Action, Attempt};
use crate::cluster::etcd::{Access, Member};
use crate::cluster::node::{Facts, Name};
use crate::engine::Failure;
use crate::workflow::{ExitCode, HumanDuration};

pub struct Find;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindWith {
    /// What is known already. Endpoints that are left out are found from the cluster.
    #[serde(default)]
    etcd: Access,
    /// The node whose member is wanted. If nothing suggests that it has one, etcd is not asked.
    node: Option<Name>,
    /// The name, id or peer URL of that member, where it cannot be told from the node's.
    #[serde(default)]
    member: String,
    /// In place of `node`, for a machine that has no Node and may have a member all the same.
    machine: Option<MachineWith>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MachineWith {
    name: String,
    #[serde(default)]
    addresses: Vec<String>,
}

/// All of it is empty if there is no etcd to deal with.
#[derive(Default, Serialize, JsonSchema)]
pub struct Found {
    /// For the other actions: every member's URL, the certificates and the cluster's id.
    etcd: Option<Access>,
    /// That of the node.
    member: Option<Member>,
    /// Those on nodes that are not leaving come first, and of those the newest node's.
    members: Vec<Member>,
}

impl Action for Find {
    const NAME: &'static str = "etcd.find";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Finds the cluster's etcd, and a node's member of it.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = FindWith;
    type Output = Found;

    async fn run(
        FindWith { etcd: mut access, node, member, machine }: FindWith,
        cx: &Attempt,
    ) -> Result<Found, Failure> {
        let cluster = cx.cluster().await?;
        let node = match node {
            Some(name) => Some(Facts::of(&cluster.node(&name).await?, &cx.host.facts)),
            None => None,
        };
        let nodes = cluster.node_facts("", true, &cx.host.facts).await?;
        let known = cluster.etcd_endpoints(&nodes).await?;
        let is_suspect =
            |node: &Facts| node.is_server() || known.iter().any(|seen| seen.node.as_ref() == Some(&node.name));
        if access.endpoints.is_empty() {
            let is_labelled = |node: &Facts| node.distribution().manages_etcd();
            let has_none = match &node {
                Some(node) => member.is_empty() && (!is_suspect(node) || (is_labelled(node) && !node.etcd)),
                None => known.is_empty() && nodes.iter().all(|node| !is_suspect(node) || is_labelled(node)),
            };
            if has_none {
                return Ok(Found::default());
            }
            access.endpoints = known.iter().map(|seen| seen.url.clone()).collect();
        }
        if access.endpoints.is_empty() {
            let way_out = if node.is_some() { ", or etcd_member=none if the node has no member" } else { "" };
            let message = format!("the cluster does not show where its etcd is; give etcd_endpoints{way_out}");
            return Err(Failure::permanent(message).named(ExitCode::ETCD_UNREACHABLE));
        }

        let etcd = open(access, cx)?;
        let mut survey = etcd.make_sure(Ok).await?;
        etcd.check_serves(&cluster, &survey).await?;
        let on_node = |node: &'_ Facts| Some((survey.member_on(node, &nodes).ok()??.id, node.clone()));
        let homes: Vec<_> = nodes.iter().filter_map(on_node).collect();
        let home_of = |member: &Member| homes.iter().find(|(id, _)| *id == member.id).map(|(_, node)| node);
        for member in &mut survey.members {
            member.node = home_of(member).map(|node| node.name.clone()).unwrap_or_default();
        }
        survey.members.sort_by_key(|member| {
            std::cmp::Reverse(home_of(member).map(|node| (!node.leaving, node.ready, node.created.clone())))
        });
        let stand_in =
            |MachineWith { name, addresses }| Facts { name, addresses, control_plane: true, ..Facts::default() };
        let node = node.or(machine.map(stand_in));
        let own = match &node {
            _ if !member.is_empty() => Some(survey.find(&member)?),
            Some(node) => survey.member_on(node, &nodes)?,
            None => None,
        };
        match (&node, own) {
            (Some(node), Some(member)) => survey.check_is_on(member, node)?,
            (Some(node), None) if is_suspect(node) => survey.check_none_is_on(node)?,
            _ => {}
        }
        Ok(Found { etcd: Some(etcd.access()), member: own.cloned(), members: survey.members })
    }
}
