//! What the tests do in the background, such as the part of the kubelets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::api::{Api, NODES, name_of};

/// Does something over and over, until it is stopped or dropped.
pub struct Repeating<T> {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<T>>,
}

impl<T: Send + 'static> Repeating<T> {
    pub fn start(api: &Api, mut state: T, once: impl Fn(&Api, &mut T) + Send + 'static) -> Self {
        let (stop, kubeconfig) = (Arc::new(AtomicBool::new(false)), api.kubeconfig.clone());
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let api = Api::new(&kubeconfig);
            while !stopped.load(Ordering::Relaxed) {
                once(&api, &mut state);
                thread::sleep(Duration::from_millis(50));
            }
            state
        });
        Self { stop, thread: Some(thread) }
    }

    pub fn finish(mut self) -> T {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl<T> Drop for Repeating<T> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Ends terminating pods and sends heartbeats, except for what has the label `stuck`.
pub fn kubelets(api: &Api) -> Repeating<Option<Instant>> {
    Repeating::start(api, None, |api, last_beat| {
        let list = |path: &str| {
            let answer = api.send("GET", &format!("{path}?labelSelector=!stuck"), &Value::Null).unwrap_or_default();
            answer["items"].as_array().cloned().unwrap_or_default()
        };
        for pod in list("/api/v1/pods").iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()) {
            // By its UID, as a kubelet does: a test may have made another pod of that name by now.
            let only_it = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
            let namespace = pod["metadata"]["namespace"].as_str().unwrap();
            api.send("DELETE", &format!("/api/v1/namespaces/{namespace}/pods/{}", name_of(pod)), &only_it).ok();
        }
        if last_beat.is_none_or(|beat: Instant| beat.elapsed() > Duration::from_secs(10)) {
            *last_beat = Some(Instant::now());
            list(NODES).iter().for_each(|node| beat(api, name_of(node)));
        }
    })
}

pub fn beat(api: &Api, node: &str) {
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let lease = json!({"metadata": {"name": node}, "spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
    api.send("PATCH", &format!("{leases}/{node}"), &lease).or_else(|_| api.send("POST", leases, &lease)).ok();
}
