//! Which nodes an upgrade has to visit, and whether Kubernetes' version skew policy allows it.

use std::collections::{HashMap, HashSet};
use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::{Facts, is_version};
use super::{Cluster, some_of};
use crate::engine::Failure;
use crate::workflow::ExitCode;

/// The three numbers of a version. What a distribution appends to them says nothing about skew.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32, u32);

impl Release {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_start_matches('v').split(['-', '+', '_']).next()?;
        match numbers.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?[..] {
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }

    /// Negative if it is behind. Another major version is too far for any rule.
    fn minors_ahead_of(self, other: Self) -> i64 {
        (i64::from(self.0) - i64::from(other.0)) * 1000 + i64::from(self.1) - i64::from(other.1)
    }

    /// How many minor versions a kubelet of this release may lag.
    fn lag_max(self) -> i64 {
        if self < Self(1, 25, 0) { 2 } else { 3 }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.0, self.1, self.2)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Goal {
    version: String,
    /// Labels, as for `kubectl -l`.
    #[serde(default)]
    pub selector: String,
    /// The names of workers that stay as they are.
    #[serde(default)]
    except: Vec<String>,
    /// The machines with the API servers, where no label says so. They need not be Nodes.
    #[serde(default)]
    pub masters: Vec<String>,
    #[serde(default)]
    control_plane_only: bool,
    #[serde(default)]
    nodes_only: bool,
    #[serde(default)]
    allow_downgrade: bool,
    /// False leaves the nodes' labels out, which on thousands of nodes are too much for a template.
    #[serde(default = "crate::workflow::document::yes")]
    labels: bool,
}

/// The versions of the API servers.
pub struct Servers {
    /// Of whichever one answers.
    answering: String,
    /// From their static pods.
    pub by_node: HashMap<String, String>,
}

/// The nodes that are not at the version, in their order.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    control_plane: Vec<Facts>,
    workers: Vec<Facts>,
    /// The node that is to upgrade the cluster's own configuration; empty if one has done so.
    first: String,
}

fn skew(message: String) -> Failure {
    Failure::permanent(message).named(ExitCode::VERSION_SKEW)
}

fn release_of(what: &str, version: &str) -> Result<Release, Failure> {
    Release::parse(version)
        .ok_or_else(|| skew(format!("{what} is `{version:.80}`, which is no version such as v1.34.3")))
}

fn image_tag(pod: &Pod) -> Option<(String, String)> {
    let spec = pod.spec.as_ref()?;
    let tag = spec.containers.first()?.image.as_ref()?.split('@').next()?.rsplit_once(':')?.1;
    Release::parse(tag).and(spec.node_name.clone()).map(|node| (node, tag.to_owned()))
}

impl Plan {
    pub fn names(self) -> impl Iterator<Item = String> {
        self.control_plane.into_iter().chain(self.workers).map(|node| node.name)
    }
}

impl Cluster<'_> {
    pub async fn plan_upgrade(&self, goal: &Goal, host: &crate::host::Facts) -> Result<Plan, Failure> {
        let mut nodes = self.node_facts("", goal.labels, host).await?;
        nodes.iter_mut().for_each(|node| node.control_plane |= goal.masters.contains(&node.name));
        let selected: HashSet<String> = match goal.selector.as_str() {
            "" => nodes.iter().map(|node| node.uid.clone()).collect(),
            selector => self.nodes_as(selector, |node| node.metadata.uid).await?.into_iter().flatten().collect(),
        };
        if selected.is_empty() {
            return Err(Failure::permanent(format!("no Node has the labels `{}`", goal.selector)));
        }
        goal.plan(&nodes, |node| selected.contains(&node.uid), &self.api_servers().await?)
    }

    pub async fn api_servers(&self) -> Result<Servers, Failure> {
        let by_node = self.control_plane_pods("kube-apiserver").await?.iter().filter_map(image_tag).collect();
        Ok(Servers { answering: self.version().await?, by_node })
    }
}

impl Servers {
    /// That of a control-plane node.
    fn on<'a>(&'a self, node: &'a Facts) -> &'a str {
        let fallback = if node.distribution().embeds_api_server { &node.kubelet_version } else { &self.answering };
        self.by_node.get(&node.name).unwrap_or(fallback)
    }
}

impl Goal {
    /// `selected` tells which of `nodes` the selector picks.
    pub fn plan(&self, nodes: &[Facts], selected: impl Fn(&Facts) -> bool, servers: &Servers) -> Result<Plan, Failure> {
        let target = release_of("the version to go to", &self.version)?;
        if self.control_plane_only && self.nodes_only {
            return Err(Failure::permanent("control_plane_only and nodes_only leave nothing to upgrade; give one"));
        }
        let is_left_down = |node: &Facts| !node.cordoned_by.is_empty();
        let api_is_there =
            |node: &Facts| servers.by_node.get(&node.name).is_none_or(|tag| Release::parse(tag) == Some(target));
        let is_there = |node: &Facts| is_version(&node.kubelet_version, &self.version) && api_is_there(node);
        let is_in_scope = |node: &Facts| {
            selected(node)
                && if node.is_server() {
                    !self.nodes_only
                } else {
                    !self.control_plane_only && !self.except.contains(&node.name)
                }
        };
        let goes = |node: &Facts| is_in_scope(node) && node.takes_work() && (!is_there(node) || is_left_down(node));

        // The API servers as they are, and as they are when the workers begin.
        let mut before = vec![release_of("the API server's version", &servers.answering)?];
        let mut after = Vec::new();
        for node in nodes.iter().filter(|node| node.control_plane) {
            let now = *before.push_mut(release_of("an API server's version", servers.on(node))?);
            after.push(if goes(node) { target } else { now });
        }
        let masters_go = !self.masters.is_empty() && !self.nodes_only;
        if masters_go || after.is_empty() {
            after = if masters_go { vec![target] } else { before.clone() };
        }
        if masters_go || nodes.iter().any(|node| node.is_server() && goes(node)) {
            before.iter().try_for_each(|&now| self.check_step("the API server", now, target))?;
        }
        for node in nodes.iter().filter(|node| node.takes_work()) {
            if goes(node) && (node.ready || is_left_down(node)) {
                self.check_kubelet(node, Some(target), node.is_server(), &after)?;
            } else if self.check_kubelet(node, None, node.is_server(), &before).is_ok() {
                // One that stays as it is matters only if this upgrade is what puts it out of reach.
                self.check_kubelet(node, None, node.is_server(), &after)?;
            }
        }

        let is_down = |node: &&Facts| node.is_server() && !(node.ready || goes(node) && is_left_down(node));
        let down: Vec<String> = nodes.iter().filter(is_down).map(|node| node.name.clone()).collect();
        if !down.is_empty() && (masters_go || nodes.iter().any(|node| node.is_server() && goes(node))) {
            let message = format!("of the control plane, not Ready: {}; mend or decommission each", some_of(down));
            return Err(Failure::new(message).named(ExitCode::NODE_NOT_READY));
        }
        let (mut control_plane, mut workers): (Vec<Facts>, _) =
            nodes.iter().filter(|node| goes(node)).cloned().partition(Facts::is_server);
        // Those that an earlier run has left half done go first. They hold Leases that the others would wait for.
        control_plane.sort_by_key(|node| {
            (!is_left_down(node), !(servers.by_node.contains_key(&node.name) && api_is_there(node)))
        });
        workers.sort_by_key(|node| !is_left_down(node));
        let goes_back = before.iter().any(|&now| now > target);
        let has_begun = !goes_back && nodes.iter().any(|node| node.is_server() && is_there(node));
        let first = control_plane.first().filter(|_| !has_begun).map(|node| node.name.clone()).unwrap_or_default();
        Ok(Plan { control_plane, workers, first })
    }

    /// For one node whose turn has come, which may be long after the plan.
    pub fn check_turn(&self, node: &Facts, control_plane: &[Facts], servers: &Servers) -> Result<(), Failure> {
        let target = release_of("the version to go to", &self.version)?;
        let versions = control_plane.iter().filter(|node| node.control_plane).map(|node| servers.on(node));
        let apis = versions.chain([&*servers.answering]).map(|version| release_of("an API server's version", version));
        let apis = apis.collect::<Result<Vec<_>, _>>()?;
        if node.is_server() {
            apis.iter().try_for_each(|&now| self.check_step("the API server", now, target))?;
        }
        let after = if node.is_server() { vec![target] } else { apis };
        self.check_kubelet(node, Some(target), node.is_server(), &after)
    }

    fn check_step(&self, what: &str, now: Release, target: Release) -> Result<(), Failure> {
        match target.minors_ahead_of(now) {
            2.. => Err(skew(format!(
                "{what} is at {now}; go one minor version at a time, to 1.{} first",
                now.1.saturating_add(1)
            ))),
            ..-1 => Err(skew(format!("{what} is at {now}; go back one minor version at a time"))),
            _ if target < now && !self.allow_downgrade => {
                Err(skew(format!("{what} is at {now}, so {target} is a downgrade; allow it with allow_downgrade=true")))
            }
            _ => Ok(()),
        }
    }

    fn check_kubelet(
        &self,
        node: &Facts,
        target: Option<Release>,
        is_server: bool,
        apis: &[Release],
    ) -> Result<(), Failure> {
        let what = format!("the kubelet of {}", node.name);
        let now = release_of(&what, &node.kubelet_version)?;
        target.iter().try_for_each(|&target| self.check_step(&what, now, target))?;
        // A control-plane node's kubelet changes with its own API server, and a worker's after all of them.
        let api_moves = !self.nodes_only && apis.contains(&release_of("", &self.version)?);
        let present = Some(now).filter(|_| target.is_none() || (api_moves && !is_server));
        for (kubelet, api) in
            present.into_iter().chain(target).flat_map(|kubelet| apis.iter().map(move |&api| (kubelet, api)))
        {
            let lag = api.minors_ahead_of(kubelet);
            if lag < 0 && !is_server {
                let advice =
                    if kubelet == now { "take the workers back first" } else { "upgrade the control plane first" };
                return Err(skew(format!("{what} would be at {kubelet}, ahead of an API server at {api}; {advice}")));
            }
            // A step towards the API server is welcome however far behind it begins.
            if lag > kubelet.lag_max() && kubelet <= now {
                return Err(skew(format!(
                    "{what} would be at {kubelet}, too far behind an API server at {api}; upgrade it first"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Nodes are `NAME=KUBELET`, or for the control plane `NAME=KUBELET/API`. The plan is `first: the rest`.
    fn plan(nodes: &str, answering: &str, version: &str, flag: &str) -> Result<String, String> {
        let mut servers = Servers { answering: answering.to_owned(), by_node: HashMap::new() };
        let mut read = |node: &str| {
            let (name, versions) = node.split_once('=').unwrap();
            let (kubelet, api) = versions.split_once('/').unwrap_or((versions, ""));
            servers.by_node.extend((!api.is_empty()).then(|| (name.to_owned(), api.to_owned())));
            let (name, kubelet_version) = (name.to_owned(), kubelet.to_owned());
            Facts { ready: name != "down", name, kubelet_version, control_plane: !api.is_empty(), ..Facts::default() }
        };
        let nodes: Vec<Facts> = nodes.split(' ').map(&mut read).collect();
        let mut goal = json!({"version": version});
        flag.split_whitespace().for_each(|flag| goal[flag] = true.into());
        let planned = serde_json::from_value::<Goal>(goal).unwrap().plan(&nodes, |node| node.name != "other", &servers);
        let names = |plan: &Plan| {
            plan.control_plane.iter().chain(&plan.workers).map(|node| node.name.clone()).collect::<Vec<_>>()
        };
        planned.map(|plan| format!("{}: {}", plan.first, names(&plan).join(" "))).map_err(|failure| failure.message)
    }

    #[test]
    fn the_control_plane_goes_first_and_what_is_there_is_skipped() {
        let cases = [
            ("w=1.33.4 a=1.33.4/1.33.4 b=1.33.4/1.33.4", "1.33.4", "", "a: a b w"),
            ("w=1.33.4 a=1.33.4/1.33.4 b=1.33.4/1.34.3", "1.33.4", "", "b: b a w"),
            ("w=1.33.4 a=1.33.4/1.33.4 b=1.34.3/1.34.3", "1.34.3", "", ": a w"),
            ("w=1.31.0 a=1.33.4/1.33.4", "1.33.4", "control_plane_only", "a: a"),
            ("w=1.33.4 x=1.34.3 other=1.33.4 a=1.33.4/1.34.0", "1.34.0", "nodes_only", ": w"),
            ("w=v1.34.3+rke2r1", "v1.34.1-eks-1234", "", ": "),
            ("w=1.34.4", "1.34.4", "allow_downgrade", ": w"),
            ("down=1.32.0 w=1.33.4", "1.34.3", "", ": down w"),
            ("down=1.34.3/1.34.3 w=1.33.4", "1.34.3", "", ": w"),
            ("other=v1.25.0-vk-1.6.1 w=1.33.4 a=1.33.4/1.33.4", "1.33.4", "", "a: a w"),
            ("other=unknown w=1.33.4", "1.34.3", "", ": w"),
            ("a=1.35.0/1.35.0 b=1.34.3/1.34.3", "1.35.0", "allow_downgrade", "a: a"),
        ];
        for (nodes, answering, flag, expected) in cases {
            assert_eq!(plan(nodes, answering, "v1.34.3", flag).as_deref(), Ok(expected), "{nodes}");
        }
    }

    #[test]
    fn skew_is_refused_with_the_way_round() {
        let cases = [
            ("a=1.32.0/1.32.0", "1.32.0", "", "to 1.33 first"),
            ("w=1.32.0", "1.34.0", "", "the kubelet of w is at v1.32.0; go one minor"),
            ("w=1.33.4", "1.33.4", "", "upgrade the control plane first"),
            ("w=1.33.4 a=1.33.4/1.33.4", "1.33.4", "nodes_only", "upgrade the control plane first"),
            ("w=1.33.4 a=1.33.4/1.33.4 other=1.33.4/1.33.4", "1.33.4", "", "upgrade the control plane first"),
            ("other=1.30.0 a=1.33.4/1.33.4", "1.33.4", "", "too far behind"),
            ("w=1.34.4", "1.34.4", "", "is a downgrade"),
            ("w=1.35.0 a=1.35.0/1.35.0", "1.35.0", "allow_downgrade", "take the workers back first"),
            ("a=1.36.0/1.36.0", "1.36.0", "allow_downgrade", "go back one minor"),
            ("w=1.35.0", "1.38.0", "allow_downgrade nodes_only", "too far behind"),
            ("down=1.33.4/1.33.4 a=1.33.4/1.33.4", "1.33.4", "", "not Ready: down"),
            ("down=1.30.0 a=1.33.4/1.33.4", "1.33.4", "", "too far behind"),
            ("w=", "1.34.3", "", "no version"),
        ];
        for (nodes, answering, flag, expected) in cases {
            let planned = plan(nodes, answering, "1.34.3", flag);
            assert!(planned.as_ref().is_err_and(|message| message.contains(expected)), "{nodes}: {planned:?}");
        }
    }
}
