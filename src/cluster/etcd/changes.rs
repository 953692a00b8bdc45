//! Changes of etcd's members and leader.
//!
//! Each is a loop: look, and unless the change has been made, ask for it. The answer to a request is
//! never taken for the outcome, since a lost one may have been carried out. Only a quorum's list is.

use prost::Message;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::{CHANGE_MAX, Etcd, Id, LOOK_INTERVAL, Member, Survey, bounded, call, wire, words};
use crate::engine::Failure;
use crate::workflow::ExitCode;

fn failed(message: String) -> Failure {
    Failure::permanent(message).named(ExitCode::ETCD_CHANGE_FAILED)
}

/// etcd gives one code to refusals that pass and to those that do not, so their text is all there is.
fn check_may_pass(error: &Status) -> Result<(), Failure> {
    let message = format!("etcd refuses: {}", error.message());
    match error.code() {
        _ if message.contains("not enough started members") => {
            Err(failed(message).named(ExitCode::ETCD_QUORUM_AT_RISK))
        }
        _ if message.contains("too many learner members") => Err(failed(message + "; promote or remove the other one")),
        Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated | Code::Unimplemented => {
            Err(failed(message))
        }
        _ => Ok(()),
    }
}

impl Etcd<'_> {
    /// Returns when it is time to look again.
    async fn request(
        &self,
        what: String,
        asked: Option<&Member>,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<(), Failure> {
        let send = async {
            let asked = asked.ok_or_else(|| Status::unavailable("no member that could be asked is healthy"))?;
            call::<_, wire::Nothing>(&mut self.connect(&asked.endpoint).await?, method, request).await
        };
        let Err(error) = bounded(CHANGE_MAX, send).await else { return Ok(()) };
        check_may_pass(&error)?;
        self.observer.held_up(ExitCode::ETCD_CHANGE_FAILED, format!("etcd to {what}: {}", words(&error)));
        sleep(LOOK_INTERVAL).await;
        Ok(())
    }

    /// Hands the leadership, if `from` has it, to the first healthy voter among `heirs`, or else to
    /// any. Returns the leader.
    pub async fn move_leader(&self, from: Id, heirs: &[Id]) -> Result<Member, Failure> {
        loop {
            let survey = self.await_quorum().await;
            let leader = survey.members.iter().find(|member| member.leader && member.healthy);
            if let Some(leader) = leader.filter(|leader| leader.id != from) {
                return Ok(leader.clone());
            }
            let mut candidates = heirs.iter().filter_map(|&id| survey.member(id)).chain(&survey.members);
            let heir = candidates.find(|member| member.is_healthy_voter() && member.id != from);
            let Some(heir) = heir else {
                let message = format!("no other healthy voter could lead etcd: {}", survey.troubles());
                return Err(failed(message).named(ExitCode::ETCD_QUORUM_AT_RISK));
            };
            self.request(format!("let {heir} lead"), leader, wire::MOVE_LEADER, wire::Target { id: heir.id.0 }).await?;
        }
    }

    /// Returns whether it was a member.
    pub async fn remove(&self, id: Id) -> Result<bool, Failure> {
        let mut has_asked = false;
        loop {
            self.await_quorum().await;
            let allowed = self.make_sure(|survey| survey.check_removal(id).map(|()| survey)).await;
            let survey = allowed.map_err(|refusal| Failure { has_not_acted: !has_asked, ..refusal })?;
            let Some(member) = survey.member(id) else { return Ok(has_asked) };
            has_asked = true;
            // The member itself would stop before it could answer.
            let (what, survivor) = (format!("remove {member}"), survey.survivor(Some(id)));
            self.request(what, survivor, wire::MEMBER_REMOVE, wire::Target { id: id.0 }).await?;
        }
    }

    /// For a removal that something else makes.
    pub async fn await_removal(&self, id: Id) {
        while let Some(member) = self.await_quorum().await.member(id) {
            self.observer.held_up(ExitCode::ETCD_CHANGE_FAILED, format!("{member} to be removed from etcd"));
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Returns the member that has these URLs, and all of them.
    pub async fn add_learner(&self, peer_urls: &[String]) -> Result<(Member, Survey), Failure> {
        loop {
            let survey = self.await_quorum().await;
            let shares_a_url = |member: &&Member| member.peer_urls.iter().any(|url| peer_urls.contains(url));
            if let Some(member) = survey.members.iter().find(shares_a_url) {
                return Ok((member.clone(), survey));
            }
            let add = wire::MemberAdd { peer_urls: peer_urls.to_vec(), is_learner: true };
            self.request("add a learner".to_owned(), survey.survivor(None), wire::MEMBER_ADD, add).await?;
        }
    }

    /// Waits for the learner to catch up. Returns whether it was one.
    pub async fn promote(&self, id: Id) -> Result<bool, Failure> {
        let mut has_asked = false;
        loop {
            let survey = self.await_quorum().await;
            let member = survey.member(id).ok_or_else(|| failed(format!("etcd has no member {id}")))?;
            if !member.learner {
                return Ok(has_asked);
            }
            has_asked = true;
            let what = format!("promote {member}");
            self.request(what, survey.survivor(None), wire::MEMBER_PROMOTE, wire::Target { id: id.0 }).await?;
        }
    }
}
