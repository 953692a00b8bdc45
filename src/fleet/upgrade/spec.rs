//! The spec of a NodeRollout that is an upgrade, and how `upgrade`'s parameters become one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use crate::cluster::resources::NodeRolloutSpec;
use crate::workflow::jobs::UPGRADE;
use crate::workflow::{Fault, Object};

/// The others name programs, files and addresses, which would be the controller's own.
const PARAMS: [&str; 11] = [
    "version",
    "control_plane_only",
    "nodes_only",
    "allow_downgrade",
    "allow_etcd_upgrade",
    "allow_old_etcd",
    "provider",
    "windows_provider",
    "provider_params",
    "windows_provider_params",
    "source",
];

/// The parameters that a rollout has a field for.
const FIELDS: [(&str, &str, &str); 12] = [
    ("parallel", "pace", "parallel"),
    ("max_failures", "pace", "maxFailures"),
    ("canary", "pace", "canary"),
    ("soak", "pace", "soak"),
    ("by", "pace", "by"),
    ("window", "pace", "window"),
    ("force", "drain", "force"),
    ("delete_emptydir_data", "drain", "deleteEmptyDirData"),
    ("load_balancer_pause", "drain", "loadBalancerPause"),
    ("settle", "drain", "settle"),
    ("drain_timeout", "timeouts", "drain"),
    ("ready_timeout", "timeouts", "ready"),
];

pub fn check_spec(spec: &NodeRolloutSpec) -> Result<(), Fault> {
    match spec.params.keys().find(|name| !PARAMS.contains(&name.as_str())) {
        Some(name) if let Some((_, group, key)) = FIELDS.iter().find(|field| field.0 == name) => {
            Err(Fault::new(format!("params: `{name}` goes under {group}.{key}")))
        }
        Some(name) => Err(Fault::new(format!("params: an upgrade takes no `{name}`, only {}", PARAMS.join(", ")))),
        None if !spec.control_plane_first => Err(Fault::new("an upgrade takes the control plane first")),
        None => Ok(()),
    }
}

/// `3` is a number there, and `25%` is text.
pub fn share_in_a_spec(text: &str) -> Value {
    let text = text.replace(' ', "");
    text.parse::<u32>().map_or_else(|_| text.into(), Value::from)
}

/// `given` are the parameters of `cluster-upgrade` that are not at their defaults.
pub fn rollout_of(name: &str, given: Object) -> Result<Value, Fault> {
    let mut spec = json!({"workflow": UPGRADE, "params": {}, "nodeSelector": {}});
    for (param, value) in given {
        let text = value.as_str().unwrap_or_default();
        match (param.as_str(), FIELDS.iter().find(|field| field.0 == param)) {
            ("parallel" | "max_failures", Some((_, group, key))) => spec[group][key] = share_in_a_spec(text),
            (_, Some((_, group, key))) => spec[group][key] = value,
            ("selector", _) => {
                let unreadable = || Fault::new(format!("a NodeRollout cannot select by `{text}`"));
                spec["nodeSelector"] =
                    json!(LabelSelector::from(crate::gate::selector::parse(text).ok_or_else(unreadable)?));
            }
            _ if PARAMS.contains(&param.as_str()) => spec["params"][&param] = value,
            // How this machine would have reached the cluster and the nodes.
            ("kubeconfig" | "context" | "via" | "ssh" | "by_ip" | "node_program" | "windows_node_program", _) => {}
            _ => {
                let is_a_hook = param.starts_with("before_") || param.starts_with("after_");
                let advice = if is_a_hook {
                    "print the NodeRollout with --dry-run, and add `hooks` to it"
                } else {
                    "leave it out"
                };
                return Err(Fault::new(format!("`{param}` cannot be handed over; {advice}")));
            }
        }
    }
    Ok(json!({"apiVersion": "nodesaga.io/v1", "kind": "NodeRollout", "metadata": {"name": name}, "spec": spec}))
}

#[test]
fn nothing_that_would_act_in_the_controller_gets_through() {
    let spec_of = |given: Value| rollout_of("u", given.as_object().unwrap().clone()).map(|mut all| all["spec"].take());
    let spec = spec_of(
        json!({"version": "1.34.3", "parallel": "2", "max_failures": "5 %", "selector": "a=b", "via": "agent"}),
    )
    .unwrap();
    assert_eq!(
        (&spec["params"], &spec["pace"]),
        (&json!({"version": "1.34.3"}), &json!({"parallel": 2, "maxFailures": "5%"}))
    );
    assert!(spec_of(json!({"before_drain": "w"})).is_err() && spec_of(json!({"prepare_only": true})).is_err());
    let mut spec: NodeRolloutSpec = serde_json::from_value(spec).unwrap();
    assert_eq!(check_spec(&spec), Ok(()));
    for name in [
        "ssh",
        "via",
        "kubeconfig",
        "provider_runs_here",
        "publications",
        "snapshot_dir",
        "etcd_endpoints",
        "before_drain",
    ] {
        spec.params = [(name.to_owned(), json!("x"))].into_iter().collect();
        assert!(check_spec(&spec).is_err(), "{name}");
    }
}
