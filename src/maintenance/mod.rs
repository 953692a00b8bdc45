//! The one procedure that takes a node out of service, proves it well after the work, and puts it back.
//!
//! The workflow `node-maintenance` goes through these phases with a journal, and the controller with the stages of a
//! NodeRun. Each phase is safe to repeat. The gate has to have given the node to the run before it is marked.

mod due;
mod proof;

use std::path::PathBuf;

use kube::ResourceExt;

pub use due::Planned;
pub use proof::{Baseline, Effects, lost};

use crate::cluster::drain::Overrides;
use crate::cluster::lease::{holder_of, is_abandoned};
use crate::cluster::machine::machine_of;
use crate::cluster::node::{Name, Owner, REASON, cordoned_by, is_cordoned, is_marked_by};
use crate::cluster::{Cluster, Connection, NewEvent, Source};
use crate::engine::Failure;
use crate::gate::{Gate, Refusal, Terms};
use crate::host::config::ConfigDir;
use crate::workflow::ExitCode;

const MANAGEMENT_KUBECONFIG: &str = "NODESAGA_MANAGEMENT_KUBECONFIG";

/// The maintenance of one node by one run.
pub struct Maintenance<'a> {
    pub gate: Gate<'a>,
    pub config: &'a ConfigDir,
    pub terms: Terms,
    pub node: Name,
    /// The holder of its Leases, of its marks and of its cordon.
    pub run: String,
    /// What Events call the run.
    pub title: String,
    /// `None` leaves its pods on it.
    pub drain: Option<Overrides>,
}

/// Why a drain of the node would refuse, if it would.
pub async fn refused_pods(cluster: &Cluster<'_>, node: &Name, drain: Overrides) -> Result<Option<String>, Failure> {
    match cluster.plan_drain(&drain.on(node.clone())).await {
        Err(failure) if failure.code == Some(ExitCode::DRAIN_REFUSED) => Ok(Some(failure.message)),
        planned => planned.map(|_| None),
    }
}

impl Maintenance<'_> {
    /// Does something on the cluster that has the Machines of Cluster API.
    async fn on_machines<T>(&self, act: impl AsyncFnOnce(&Cluster<'_>) -> Result<T, Failure>) -> Result<T, Failure> {
        let Some(file) = self.config.variables().remove(MANAGEMENT_KUBECONFIG) else {
            return act(self.gate.cluster).await;
        };
        let source = Source { files: vec![self.config.0.join(PathBuf::from(file))], context: None };
        act(&Connection::open(source).await?.cluster(self.gate.cluster.observer())).await
    }

    /// Tells other controllers to leave the node alone. Returns whether load balancers need time to stop sending to it.
    pub async fn mark(&self, load_balancers: bool) -> Result<bool, Failure> {
        let (cluster, name) = (self.gate.cluster, &self.node);
        cluster.mark(name, &self.run, load_balancers).await?;
        let node = cluster.node(name).await?;
        if machine_of(&node).is_some() && !self.on_machines(async |machines| machines.mark_machine(&node).await).await?
        {
            tracing::warn!(
                "the Machine of {name} is not to be seen, so a MachineHealthCheck may replace it; set {MANAGEMENT_KUBECONFIG}"
            );
        }
        cluster.was_load_balanced(&node).await
    }

    /// With `of_any_run`, also the marks of another.
    pub async fn unmark(&self, of_any_run: bool) -> Result<(), Failure> {
        let (cluster, run) = (self.gate.cluster, (!of_any_run).then_some(&*self.run));
        let uid_with_a_machine = match cluster.look_for_node(&self.node).await? {
            Ok(node) if !is_marked_by(&node, run) => return Ok(()),
            Ok(node) => machine_of(&node).and(node.uid()),
            Err(_) => cluster.known_uid(&self.node)?,
        };
        // The Machine first, since the Node is what says that there is something to take back.
        if let Some(uid) = uid_with_a_machine {
            self.on_machines(async |machines| machines.unmark_machine(&uid).await).await?;
        }
        cluster.unmark(&self.node, run).await.map(drop)
    }

    /// Cordons and drains the node, and waits until the volumes of its pods are free to go with them.
    pub async fn take_out(&self) -> Result<Result<Baseline, Refusal>, Failure> {
        let Self { gate: gate @ Gate { cluster, .. }, node, run, terms, .. } = self;
        if cluster.cordon(node, run).await? {
            self.tell(NewEvent::normal("TakenOutOfService", format!("{} has cordoned it", self.title))).await;
        }
        // A pod that blocks may have landed before the cordon, and the claim may be days old.
        if let Err(refusal) = gate.check_without_etcd(&cluster.node(node).await?, run, terms).await? {
            return Ok(Err(refusal));
        }
        if let Some(overrides) = self.drain {
            cluster.drain(&overrides.on(node.clone())).await?;
            cluster.wait_for_volumes(node).await?;
        }
        // Now and not earlier, or a reboot during the drain would pass for the one that is asked for.
        self.baseline().await.map(Ok)
    }

    /// The last question before the work.
    pub async fn check(&self) -> Result<Result<(), Refusal>, Failure> {
        let (cluster, options) = (self.gate.cluster, self.drain.unwrap_or_default().on(self.node.clone()));
        cluster.node(&self.node).await?;
        match self.drain {
            Some(_) => cluster.check_drained(&options).await?,
            None => drop(cluster.check_cordoned(&options).await?),
        }
        self.gate.check(&self.node, &self.run, &self.terms).await
    }

    /// Uncordons and unmarks the node, unless another run has taken it over. With `takes_over`, the cordon of an earlier
    /// run goes too. The Leases stay.
    pub async fn put_back(&self, takes_over: bool) -> Result<(), Failure> {
        let (cluster, run) = (self.gate.cluster, &*self.run);
        if cluster.leases_of(&self.node).await?.iter().all(|lease| holder_of(lease) == run || is_abandoned(lease)) {
            let owner = if takes_over { Owner::AnyRun } else { Owner::Run(run) };
            if cluster.uncordon(&self.node, owner).await? {
                self.tell(NewEvent::normal("PutBack", format!("{} has put it back", self.title))).await;
            }
        }
        self.unmark(false).await
    }

    async fn tell(&self, event: NewEvent) {
        self.gate.cluster.record_on_node(&self.node.to_string(), event).await;
    }

    /// Ends the run's hold on a node that it may not have put back. One that is cordoned keeps its Leases, and says why.
    /// The marks go in any case, since nobody would be left to remove them.
    pub async fn leave(&self, reason: String) -> Result<(), Failure> {
        let Self { gate: Gate { cluster, .. }, node, run, .. } = self;
        let holds = cluster.leases_of(node).await?.iter().any(|lease| holder_of(lease) == run);
        let found = cluster.look_for_node(node).await?.ok();
        if found.as_ref().and_then(cordoned_by).is_some_and(|owner| holds || owner == run) {
            cluster
                .set_metadata(node, true, "annotations", &[(REASON.to_owned(), Some(reason.clone()))].into())
                .await?;
            self.tell(NewEvent::warning("LeftDown", reason)).await;
            tracing::warn!("{node} is left down, so it stays cordoned");
        }
        match found.as_ref().is_some_and(is_cordoned) {
            true => cluster.abandon_leases(node, run).await?,
            false => drop(cluster.release_leases(node, Some(run)).await?),
        }
        self.unmark(false).await
    }
}
