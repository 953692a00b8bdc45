//! The members of etcd as one look found them, and what follows from that. Nothing here does I/O.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::node::Facts;
use crate::cluster::skew::Release;
use crate::cluster::{host_of, some_of};
use crate::engine::Failure;
use crate::workflow::ExitCode;

/// In hexadecimal, as etcdctl takes it.
// As a number it would lose digits in many readers of JSON.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let id = u64::from_str_radix(&text, 16).map(Self);
        id.map_err(|_| format!("`{text:.80}` is not an id; give the hexadecimal one that `etcdctl member list` shows"))
    }
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Member {
    pub id: Id,
    /// Empty until it has started.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub learner: bool,
    pub leader: bool,
    /// A voter answers a linearizable read and has no alarm. A learner knows its leader.
    pub healthy: bool,
    /// Why it is not healthy.
    pub trouble: String,
    pub version: String,
    /// The URL at which it answered.
    pub endpoint: String,
    /// The Node that it runs on, where that has been looked for and found.
    pub node: String,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", if self.name.is_empty() { self.peer_urls.join(",") } else { self.name.clone() }, self.id)
    }
}

impl Member {
    pub fn is_healthy_voter(&self) -> bool {
        self.healthy && !self.learner
    }

    /// Whether it has one of these as its name, or as the host of a peer URL.
    fn is_on_any(&self, hosts: &[String]) -> bool {
        hosts.contains(&self.name)
            || self.peer_urls.iter().filter_map(|url| host_of(url)).any(|host| hosts.contains(&host))
    }
}

/// Holds etcd's members as one look found them, and answers whether a change would keep the quorum.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub members: Vec<Member>,
}

/// How many of so many voters have to agree.
pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

fn unclear(message: String) -> Failure {
    Failure::permanent(message).named(ExitCode::ETCD_MEMBER_UNCLEAR)
}

impl Survey {
    pub fn member(&self, id: Id) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    /// Without a healthy voter the list may be a stale one, from a member that is cut off.
    pub fn has_quorum(&self) -> bool {
        self.voters().any(|member| member.healthy)
    }

    /// A healthy voter other than `leaving`: the leader, if that will do.
    pub fn survivor(&self, leaving: Option<Id>) -> Option<&Member> {
        self.voters().filter(|member| member.healthy && Some(member.id) != leaving).max_by_key(|member| member.leader)
    }

    /// By its numbers, since 3.5.9 sorts after 3.5.26 as text.
    pub fn oldest_version(&self) -> String {
        let versions = self.members.iter().map(|member| &member.version).filter(|version| !version.is_empty());
        versions.min_by_key(|version| Release::parse(version)).cloned().unwrap_or_default()
    }

    pub fn troubles(&self) -> String {
        let unhealthy = self.members.iter().filter(|member| !member.healthy);
        some_of(unhealthy.map(|member| format!("{member}: {}", member.trouble)))
    }

    /// Fails unless a member may be stopped for a while, which takes all the others. Those on the `spared` hosts may be down.
    pub fn check_all_healthy(&self, spared: &[String]) -> Result<(), Failure> {
        match self.has_quorum() && self.members.iter().all(|member| member.healthy || member.is_on_any(spared)) {
            true => Ok(()),
            false => Err(self.unhealthy()),
        }
    }

    pub fn unhealthy(&self) -> Failure {
        Failure::new(format!("etcd is not healthy: {}", self.troubles())).named(ExitCode::ETCD_QUORUM_AT_RISK)
    }

    /// Fails unless etcd keeps a quorum of healthy voters once this member has been removed.
    pub fn check_removal(&self, id: Id) -> Result<(), Failure> {
        let staying: Vec<&Member> = self.voters().filter(|member| member.id != id).collect();
        let healthy = staying.iter().filter(|member| member.healthy).count();
        let refuse = |message: String, code| Err(Failure::permanent(message).named(code).before_acting());
        match self.member(id) {
            Some(member) if staying.is_empty() => {
                refuse(format!("{member} is etcd's last voting member; add another first"), ExitCode::ETCD_LAST_MEMBER)
            }
            Some(member) if !member.learner && healthy < quorum(staying.len()) => refuse(
                format!(
                    "without {member}, etcd would have {healthy} healthy of {} voters, and needs {}; first mend or remove {}",
                    staying.len(),
                    quorum(staying.len()),
                    self.troubles()
                ),
                ExitCode::ETCD_QUORUM_AT_RISK,
            ),
            _ if !self.has_quorum() => {
                refuse(format!("etcd has no quorum: {}", self.troubles()), ExitCode::ETCD_QUORUM_AT_RISK)
            }
            _ => Ok(()),
        }
    }

    /// By its whole name, its id or one of its peer URLs.
    pub fn find(&self, reference: &str) -> Result<&Member, Failure> {
        let is_meant = |member: &&Member| {
            member.name == reference
                || member.id.to_string() == reference
                || member.peer_urls.iter().any(|url| url == reference)
        };
        match self.members.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [member] => Ok(member),
            _ => Err(unclear(format!("`{reference}` is not exactly one of etcd's members: {}", self.listed()))),
        }
    }

    fn listed(&self) -> String {
        some_of(self.members.iter().map(ToString::to_string))
    }

    /// The node's member, by its whole name and by the address of its peer URL. The two must not disagree.
    pub fn member_on(&self, node: &Facts, nodes: &[Facts]) -> Result<Option<&Member>, Failure> {
        let is_named_for = |member: &Member, node: &Facts| {
            member.name == node.name || node.etcd_annotation("node-name") == Some(&member.name)
        };
        let is_at = |member: &Member, node: &Facts| {
            let mut hosts = member.peer_urls.iter().filter_map(|url| host_of(url));
            hosts.any(|host| host == node.name || node.addresses.contains(&host))
        };
        // A dead node's address may have been given to a new one.
        let is_another_nodes =
            |member: &Member| nodes.iter().any(|other| other.name != node.name && is_named_for(member, other));
        let by_name: Vec<&Member> = self.members.iter().filter(|member| is_named_for(member, node)).collect();
        let by_address: Vec<&Member> =
            self.members.iter().filter(|member| is_at(member, node) && !is_another_nodes(member)).collect();
        match (&by_name[..], &by_address[..]) {
            ([], []) => Ok(None),
            ([member], []) => Ok(Some(member)),
            ([], [member]) if !nodes.iter().any(|other| other.name != node.name && is_at(member, other)) => {
                Ok(Some(member))
            }
            ([member], several) if several.iter().any(|other| other.id == member.id) => Ok(Some(member)),
            _ => Err(unclear(format!(
                "it is not certain which etcd member is that of {}: {}; name it with etcd_member",
                node.name,
                some_of(by_name.iter().chain(&by_address).map(ToString::to_string))
            ))),
        }
    }

    /// To remove one node's member and stop another's would take two voters at once.
    pub fn check_is_on(&self, member: &Member, node: &Facts) -> Result<(), Failure> {
        match self.members.iter().find(|other| other.node == node.name && other.id != member.id) {
            Some(own) => Err(unclear(format!("the etcd member of {} is {own}, not {member}", node.name))),
            None if ["", &node.name].contains(&member.node.as_str()) => Ok(()),
            None => Err(unclear(format!("the etcd member {member} is that of {}, not of {}", member.node, node.name))),
        }
    }

    /// A node without a member is believable only if no member is without a node.
    pub fn check_none_is_on(&self, node: &Facts) -> Result<(), Failure> {
        if self.members.iter().all(|member| !member.node.is_empty()) {
            return Ok(());
        }
        Err(unclear(format!(
            "no etcd member has the name or an address of {}: {}; name its member with etcd_member, or give etcd_member=none",
            node.name,
            self.listed()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `V` is a healthy voter, `v` one that is down, and `L` a learner.
    fn survey(members: &str) -> Survey {
        let member = |(kind, id): (char, u64)| Member {
            id: Id(id),
            name: format!("cp-{}", 10_u64.pow(id as u32)),
            peer_urls: vec![format!("https://10.0.0.{}:2380", 10_u64.pow(id as u32))],
            learner: kind == 'L',
            healthy: kind != 'v',
            ..Member::default()
        };
        Survey { members: members.chars().zip(0..).map(member).collect() }
    }

    #[test]
    fn a_removal_leaves_a_healthy_quorum() {
        let code = |members| survey(members).check_removal(Id(0)).err().and_then(|refusal| refusal.code);
        for allowed in ["VVV", "vVV", "VV", "VVVVv", "VVVv", "vVVVv", "LV", "LVVv"] {
            assert_eq!(code(allowed), None, "{allowed}");
        }
        for refused in ["VVv", "VVVvv", "VVvL", "Vv", "vvv", "Lv"] {
            assert_eq!(code(refused), Some(ExitCode::ETCD_QUORUM_AT_RISK), "{refused}");
        }
        assert_eq!([code("V"), code("VL")], [const { Some(ExitCode::ETCD_LAST_MEMBER) }; 2]);
    }

    #[test]
    fn a_member_is_matched_whole_and_never_guessed() {
        let node = |name: &str, address: &str| Facts {
            name: name.into(),
            addresses: vec![address.into()],
            ..Facts::default()
        };
        let survey = survey("VVV");
        let on = |node: Facts, others: &[Facts]| {
            survey.member_on(&node, others).map(|member| member.map(|member| member.id.0))
        };
        assert_eq!(on(node("cp-1", "10.0.0.1"), &[]), Ok(Some(0)));
        assert_eq!(on(node("renamed", "10.0.0.10"), &[]), Ok(Some(1)));
        assert_eq!(on(node("cp-", "10.0.0."), &[]), Ok(None));
        assert_eq!(on(node("dead", "10.0.0.10"), &[node("cp-10", "10.0.0.10")]), Ok(None));
        assert!(on(node("cp-1", "10.0.0.10"), &[]).is_err());
        assert!(on(node("dead", "10.0.0.10"), &[node("new", "10.0.0.10")]).is_err());
        assert!(survey.find("cp").is_err() && survey.find("2").is_ok_and(|member| member.name == "cp-100"));
    }
}
