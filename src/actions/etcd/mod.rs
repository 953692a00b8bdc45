//! The `etcd.*` actions. Each takes `etcd`, as written by hand or as `etcd.find` gives it.

pub mod change;
pub mod find;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::snapshots::SnapshotFolder;
use super::{Action, Attempt};
use crate::cluster::etcd::{Access, Etcd, Id, Member, Saved, Survey};
use crate::engine::Failure;
use crate::workflow::HumanDuration;

const TIMEOUT: HumanDuration = HumanDuration::minutes(5);

fn open(access: Access, cx: &Attempt) -> Result<Etcd<'_>, Failure> {
    cx.check_real("etcd")?;
    access.complete(&cx.cwd).and_then(|access| Etcd::new(access, cx)).map_err(Failure::before_acting)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberWith {
    etcd: Access,
    /// Its id, in hexadecimal.
    member: Id,
}

pub struct Health;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthWith {
    etcd: Access,
    /// Fail unless every member is healthy, and not only a quorum.
    #[serde(default)]
    all: bool,
    /// Fail unless this is one of the members.
    has_member: Option<Id>,
    /// With `all`: the name and the addresses of a node whose member may be down.
    #[serde(default)]
    except: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Members {
    members: Vec<Member>,
    /// The oldest that a member runs.
    version: String,
}

impl Action for Health {
    const NAME: &'static str = "etcd.health";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails unless etcd has a healthy quorum.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = HealthWith;
    type Output = Members;

    async fn run(HealthWith { etcd, all, has_member, except }: HealthWith, cx: &Attempt) -> Result<Members, Failure> {
        let judge = |survey: Survey| {
            match all {
                true => survey.check_all_healthy(&except)?,
                false if !survey.has_quorum() => return Err(survey.unhealthy()),
                false => {}
            }
            match has_member.filter(|&id| survey.member(id).is_none()) {
                Some(id) => Err(Failure::permanent(format!("{id} is no longer a member of etcd"))),
                None => Ok(Members { version: survey.oldest_version(), members: survey.members }),
            }
        };
        open(etcd, cx)?.make_sure(judge).await
    }
}

pub struct CheckRemoval;

impl Action for CheckRemoval {
    const NAME: &'static str = "etcd.check_removal";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Fails if removing a member would put the quorum at risk.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    const ONLY_READS: bool = true;
    type With = MemberWith;
    type Output = ();

    async fn run(MemberWith { etcd, member }: MemberWith, cx: &Attempt) -> Result<(), Failure> {
        open(etcd, cx)?.make_sure(|survey| survey.check_removal(member)).await
    }
}

pub struct Snapshot;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotWith {
    etcd: Access,
    /// The default is `snapshots` in the state folder.
    #[serde(default)]
    folder: String,
    /// Of the file. The default has the ids of etcd's cluster and of the run in it.
    name: Option<String>,
    /// How many of this cluster's with a default name stay in the folder, beside the oldest of the last week. 0 is all. The
    /// default is 3 in the state folder, and all elsewhere.
    keep: Option<usize>,
    /// A member not to take it from, unless no other is healthy.
    not_from: Option<Id>,
}

impl Action for Snapshot {
    const NAME: &'static str = "etcd.snapshot";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Saves a verified snapshot.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(30);
    type With = SnapshotWith;
    type Output = Saved;

    async fn run(with: SnapshotWith, cx: &Attempt) -> Result<Saved, Failure> {
        let (snapshots, etcd) = (SnapshotFolder::new(&with.folder, with.keep, cx)?, open(with.etcd, cx)?);
        let survey = etcd.await_quorum().await;
        let prefix = format!("etcd-{}-", etcd.access().cluster_id.unwrap_or_default());
        let path = snapshots.path(&with.name.unwrap_or_else(|| format!("{prefix}{}.db", cx.identity.run)));
        let saved = etcd.snapshot(&survey, &path, with.not_from, &cx.identity.idempotency_key()).await?;
        snapshots.prune(&prefix, cx).map(|()| saved)
    }
}
