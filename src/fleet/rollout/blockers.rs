//! The pods and the alerts that keep a rollout's nodes from being begun. One that cannot be checked blocks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use kube::api::{ListParams, ObjectMeta};
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::drain::is_finished;
use crate::cluster::resources::{Blockers, PodBlocker};
use crate::cluster::watch_cache::{WatchCache, standing};
use crate::cluster::{Cluster, some_of};
use crate::engine::Failure;
use crate::fleet::ApiHealth;
use crate::fleet::context::Controller;
use crate::host::HttpRequest;
use crate::limits::RENDERED_BYTES_MAX;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const ANSWER_MAX: Duration = Duration::from_secs(15);
/// `ALERTS{alertstate="firing"}`
const FIRING: &str = "api/v1/query?query=ALERTS%7Balertstate%3D%22firing%22%7D";

#[derive(Clone, Default, PartialEq)]
pub struct Blocked {
    /// Why no node may be begun.
    pub all: Option<String>,
    /// For a Node's name, a pod on it.
    pub nodes: HashMap<String, String>,
}

impl Blocked {
    fn wholly(why: impl Into<String>) -> Self {
        Self { all: Some(why.into()), ..Self::default() }
    }
}

/// Keeps looking for as long as it lives.
pub struct BlockerWatch {
    pub blockers: Blockers,
    findings: Vec<Finding>,
    _tasks: JoinSet<()>,
}

/// What one blocker says.
#[derive(Clone)]
struct Finding {
    blocked: Rc<RefCell<Blocked>>,
    wake: Rc<Notify>,
}

impl Finding {
    fn set(&self, blocked: Blocked) {
        if self.blocked.replace(blocked.clone()) != blocked {
            self.wake.notify_one();
        }
    }
}

impl BlockerWatch {
    pub fn post(blockers: &Blockers, controller: &Rc<Controller>, wake: &Rc<Notify>) -> Self {
        let (mut findings, mut tasks) = (Vec::new(), JoinSet::new());
        let mut finding = || {
            let blocked = Rc::new(Blocked::wholly("the blockers are being checked").into());
            findings.push_mut(Finding { blocked, wake: wake.clone() }).clone()
        };
        for blocker in &blockers.pods {
            tasks.spawn_local(watch_pods(blocker.clone(), controller.clone(), finding()));
        }
        if !blockers.alerts.is_empty() {
            tasks.spawn_local(poll_alerts(blockers.alerts.clone(), controller.clone(), finding()));
        }
        Self { blockers: blockers.clone(), findings, _tasks: tasks }
    }

    pub fn blocked(&self) -> Blocked {
        let each = self.findings.iter().map(|finding| finding.blocked.borrow().clone());
        each.fold(Blocked::default(), |mut sum, one| {
            sum.nodes.extend(one.nodes);
            Blocked { all: sum.all.or(one.all), ..sum }
        })
    }
}

impl PodBlocker {
    fn api(&self, client: Client) -> Api<Pod> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }

    fn labels(&self) -> Result<Selector, Failure> {
        let selector = Selector::try_from(self.selector.clone()).map_err(|error| Failure::new(error.to_string()))?;
        Some(selector).filter(|labels| !labels.selects_all()).ok_or_else(|| Failure::new("the selector is empty"))
    }

    /// Asks afresh, for a node that has been cordoned.
    pub(super) async fn is_on(&self, node: &str, cluster: &Cluster<'_>) -> Result<bool, Failure> {
        let selectors = ListParams::default().labels_from(&self.labels()?).fields(&format!("spec.nodeName={node}"));
        Ok(!cluster.list(|client| self.api(client), selectors).await?.iter().all(is_finished))
    }
}

fn slim(pod: &mut Pod) {
    let ObjectMeta { name, namespace, uid, .. } = std::mem::take(&mut pod.metadata);
    pod.metadata = ObjectMeta { name, namespace, uid, ..ObjectMeta::default() };
    pod.spec = pod.spec.take().map(|PodSpec { node_name, .. }| PodSpec { node_name, ..PodSpec::default() });
    pod.status = pod.status.take().map(|PodStatus { phase, .. }| PodStatus { phase, ..PodStatus::default() });
}

async fn watch_pods(blocker: PodBlocker, controller: Rc<Controller>, finding: Finding) {
    let unknown = |cause: String| finding.set(Blocked::wholly(format!("blockers.pods cannot be checked: {cause}")));
    let labels = match blocker.labels() {
        Ok(labels) => labels,
        Err(failure) => return unknown(failure.message),
    };
    let api_health = ApiHealth::default();
    let cluster = controller.connection.cluster(&api_health);
    let mut pods =
        WatchCache::new(&cluster, |client| blocker.api(client), standing().labels_from(&labels)).trimmed(slim);
    let placed =
        |pod: &Pod| Some((pod.spec.as_ref()?.node_name.clone()?, format!("{}/{}", pod.namespace()?, pod.name_any())));
    loop {
        match pods.try_changed().await {
            Ok(()) => {
                let nodes = pods.iter().filter(|pod| !is_finished(pod)).filter_map(placed).collect();
                finding.set(Blocked { all: None, nodes });
            }
            Err(error) => {
                unknown(error.to_string());
                sleep(ASK_AGAIN_AFTER).await;
            }
        }
    }
}

type Labels = BTreeMap<String, String>;

async fn poll_alerts(wanted: Vec<Labels>, controller: Rc<Controller>, finding: Finding) {
    let blocks =
        |alert: &Labels| wanted.iter().any(|labels| labels.iter().all(|(key, value)| alert.get(key) == Some(value)));
    loop {
        let all = match firing(&controller).await {
            Ok(alerts) => {
                let name = |mut alert: Labels| alert.remove("alertname").unwrap_or_default();
                let names: BTreeSet<String> = alerts.into_iter().filter(blocks).map(name).collect();
                (!names.is_empty()).then(|| format!("firing: {}", some_of(names)))
            }
            Err(cause) => Some(format!("blockers.alerts cannot be checked: {cause}")),
        };
        finding.set(Blocked { all, ..Blocked::default() });
        sleep(ASK_AGAIN_AFTER).await;
    }
}

async fn firing(controller: &Controller) -> Result<Vec<Labels>, String> {
    #[derive(Deserialize)]
    struct Answer {
        data: Data,
    }
    #[derive(Deserialize)]
    struct Data {
        result: Vec<Sample>,
    }
    #[derive(Deserialize)]
    struct Sample {
        metric: Labels,
    }

    let base = controller.prometheus.as_ref().ok_or("the controller has no --prometheus")?;
    let url = format!("{}/{FIRING}", base.trim_end_matches('/'));
    let request = HttpRequest { method: "GET".to_owned(), url, headers: BTreeMap::new(), body: None, authority: None };
    let spawned = timeout(ANSWER_MAX, controller.site.host.network.send(request, RENDERED_BYTES_MAX)).await;
    let (status, body) = spawned.map_err(|_| "Prometheus does not answer")?.map_err(|failure| failure.message)?;
    let answer = serde_json::from_slice::<Answer>(&body).ok().filter(|_| status == 200);
    let answer = answer.ok_or_else(|| format!("Prometheus answered {status}, with no list of alerts"))?;
    Ok(answer.data.result.into_iter().map(|sample| sample.metric).collect())
}
