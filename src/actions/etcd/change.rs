//! The actions that change etcd's members or its leader.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MemberWith, TIMEOUT, open};
use crate::actions::{Action, Attempt, Changed};
use crate::cluster::etcd::{Access, Id, Member};
use crate::engine::Failure;
use crate::workflow::HumanDuration;

pub struct MoveLeader;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MoveLeaderWith {
    etcd: Access,
    /// The member that is not to lead.
    from: Id,
    /// Who is to, best first. If none of them is a healthy voter, any that is.
    #[serde(default)]
    to: Vec<Id>,
}

impl Action for MoveLeader {
    const NAME: &'static str = "etcd.move_leader";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Moves the leadership away from a member.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = MoveLeaderWith;
    type Output = Member;

    async fn run(MoveLeaderWith { etcd, from, to }: MoveLeaderWith, cx: &Attempt) -> Result<Member, Failure> {
        open(etcd, cx)?.move_leader(from, &to).await
    }
}

pub struct Remove;

impl Action for Remove {
    const NAME: &'static str = "etcd.remove_member";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Removes a member, unless that puts the quorum at risk.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = MemberWith;
    type Output = Changed;

    async fn run(MemberWith { etcd, member }: MemberWith, cx: &Attempt) -> Result<Changed, Failure> {
        Ok(Changed { changed: open(etcd, cx)?.remove(member).await? })
    }
}

pub struct WaitForRemoval;

impl Action for WaitForRemoval {
    const NAME: &'static str = "etcd.wait_for_removal";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Waits until someone else has removed a member.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const KEEPS_DEADLINE: bool = true;
    type With = MemberWith;
    type Output = ();

    async fn run(MemberWith { etcd, member }: MemberWith, cx: &Attempt) -> Result<(), Failure> {
        open(etcd, cx)?.await_removal(member).await;
        Ok(())
    }
}

pub struct AddLearner;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddLearnerWith {
    etcd: Access,
    /// The name that it is going to start with.
    name: String,
    peer_urls: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Added {
    id: Id,
    /// False if a voter had those URLs already.
    learner: bool,
    /// For the new member's `--initial-cluster`.
    initial_cluster: String,
}

impl Action for AddLearner {
    const NAME: &'static str = "etcd.add_learner";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Adds a member that does not vote.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = AddLearnerWith;
    type Output = Added;

    async fn run(AddLearnerWith { etcd, name, peer_urls }: AddLearnerWith, cx: &Attempt) -> Result<Added, Failure> {
        if peer_urls.is_empty() {
            return Err(Failure::permanent("`peer_urls` is empty; give the URL at which the others reach it"));
        }
        let (added, survey) = open(etcd, cx)?.add_learner(&peer_urls).await?;
        if ![name.as_str(), ""].contains(&added.name.as_str()) {
            return Err(Failure::permanent(format!("{added} already has that peer URL")).before_acting());
        }
        let peers = survey.members.iter().flat_map(|member| {
            let name = if member.id == added.id { &name } else { &member.name };
            member.peer_urls.iter().map(move |url| format!("{name}={url}"))
        });
        Ok(Added { id: added.id, learner: added.learner, initial_cluster: peers.collect::<Vec<_>>().join(",") })
    }
}

pub struct Promote;

impl Action for Promote {
    const NAME: &'static str = "etcd.promote";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gives a learner its vote, once it has caught up.";
    type With = MemberWith;
    type Output = Changed;

    async fn run(MemberWith { etcd, member }: MemberWith, cx: &Attempt) -> Result<Changed, Failure> {
        Ok(Changed { changed: open(etcd, cx)?.promote(member).await? })
    }
}
