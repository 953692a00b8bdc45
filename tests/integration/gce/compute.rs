//! A mock of Google's Compute API, with as much of it as gcloud asks for. Every list has one item a page.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub const ZONE: &str = "projects/p/zones/z-a";
pub const TEMPLATES: &str = "projects/p/global/instanceTemplates";
/// A second master. Its address is not reserved.
pub const REPLICA: &str = "k-master-0a1";
const IMAGE: &str = "projects/cos-cloud/global/images/cos-1";
const GOOGLE: &str = "https://www.googleapis.com/compute/v1/";
pub const OLD_ENV: &str = "SERVER_BINARY_TAR_URL: 'https://releases.test/v1.33.4/server.tar.gz'
ENABLE_NODE_PROBLEM_DETECTOR: 'standalone'
NODE_PROBLEM_DETECTOR_TOKEN: ''
KUBE_PROXY_TOKEN: 'hunter2-proxy'
KUBELET_KEY: 'hunter2-key'
";

/// What a machine does to the cluster.
pub enum Effect {
    MasterStops,
    MasterStarts { version: String },
    ReplicaStarts { address: String },
    NodeBoots { name: String, version: String },
}

#[derive(Default)]
pub struct Compute {
    /// By their paths.
    pub resources: BTreeMap<String, Value>,
    /// Each change that was made.
    pub changes: Vec<String>,
    pub faults: BTreeSet<&'static str>,
    /// The instances that are being recreated, and for how many more looks.
    recreating: BTreeMap<String, u8>,
    pub effects: Vec<Effect>,
    last_id: u64,
}

fn last(url: &Value) -> &str {
    url.as_str().unwrap_or_default().rsplit('/').next().unwrap()
}

fn path_of(url: &Value) -> String {
    format!("projects/{}", url.as_str().unwrap().split_once("projects/").unwrap().1)
}

fn link(path: &str) -> String {
    format!("{GOOGLE}{path}")
}

pub fn metadata<'a>(machine: &'a Value, key: &str) -> &'a str {
    machine["metadata"]["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["key"] == key)
        .map_or("", |item| item["value"].as_str().unwrap())
}

fn version_of(machine: &Value) -> String {
    metadata(machine, "kube-env").split(['/', '\n']).find(|part| part.starts_with("v1.")).unwrap().to_owned()
}

fn error(status: u16, message: String) -> (u16, Value) {
    (
        status,
        json!({"error": {"code": status, "message": message, "errors": [{"message": message, "reason": "failed"}]}}),
    )
}

fn machine(size: &str) -> Value {
    json!({
        "machineType": size, "canIpForward": true, "tags": {"items": ["k"]}, "labels": {"team": ""},
        "serviceAccounts": [{"email": "k@p.iam.gserviceaccount.com", "scopes": ["https://www.googleapis.com/auth/devstorage.read_only"]}],
        "scheduling": {"automaticRestart": true, "onHostMaintenance": "MIGRATE"},
        "disks": [{"boot": true, "autoDelete": true, "initializeParams": {"sourceImage": link(IMAGE), "diskSizeGb": "20", "diskType": "pd-ssd"}}],
        "networkInterfaces": [{"network": link("projects/p/global/networks/k"), "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "metadata": {"items": [{"key": "kube-env", "value": OLD_ENV}, {"key": "user-data", "value": "a, b = 'é'\n"}]},
    })
}

impl Compute {
    /// `k-master`; `k-minion-group` with `a1` and `a2`; `k-minion-big` with `b1`; and a group of another cluster's.
    pub fn with_cluster() -> Self {
        let mut compute = Self::default();
        for path in [ZONE, IMAGE, "projects/debian-cloud/global/images/family/debian-12"] {
            compute.put(path, json!({"status": "UP"}));
        }
        compute.put(&format!("{ZONE}/machineTypes/e2-medium"), json!({}));
        compute.put("projects/p/regions/z/addresses/k-master-ip", json!({"address": "127.0.0.1"}));
        compute.add_master("k-master", "127.0.0.1");
        for (group, template, size, instances) in [
            ("k-minion-group", "k-minion-template", "e2-small", &["a1", "a2"][..]),
            ("k-minion-big", "k-minion-big-template-v1-33-4", "e2-highmem-8", &["b1"]),
            ("old-k-minion-group", "k-minion-big-template-v1-33-4", "e2-highmem-8", &["x1"]),
        ] {
            let template = format!("{TEMPLATES}/{template}");
            compute.put(&template, json!({"properties": machine(size)}));
            let at = link(&format!("{ZONE}/instanceGroups/{group}"));
            let group = format!("{ZONE}/instanceGroupManagers/{group}");
            compute.put(
                &group,
                json!({"instanceTemplate": link(&template), "instanceGroup": at, "targetSize": instances.len()}),
            );
            instances.iter().for_each(|name| compute.make_member(name, &group));
        }
        compute
    }

    pub fn add_master(&mut self, name: &str, address: &str) {
        self.put(&format!("{ZONE}/disks/{name}-pd"), json!({}));
        let mut master = machine(&link(&format!("{ZONE}/machineTypes/e2-medium")));
        let data = json!({"source": link(&format!("{ZONE}/disks/{name}-pd")), "deviceName": "master-pd", "mode": "READ_WRITE", "autoDelete": false});
        master["disks"].as_array_mut().unwrap().push(data);
        master["networkInterfaces"][0]["accessConfigs"][0]["natIP"] = address.into();
        master["networkInterfaces"][0]["networkIP"] = address.replace("127.0", "10.128").into();
        self.make_instance(name, master);
    }

    fn put(&mut self, path: &str, mut resource: Value) {
        self.last_id += 1;
        (resource["name"], resource["id"], resource["selfLink"]) =
            (last(&path.into()).into(), self.last_id.to_string().into(), link(path).into());
        if path.starts_with(&format!("{ZONE}/")) {
            resource["zone"] = link(ZONE).into();
        }
        self.resources.insert(path.to_owned(), resource);
    }

    fn make_instance(&mut self, name: &str, mut instance: Value) {
        let (disk, boot) = (format!("{ZONE}/disks/{name}"), instance["disks"][0].as_object_mut().unwrap());
        let wish = boot.remove("initializeParams").unwrap();
        boot.insert("source".to_owned(), link(&disk).into());
        self.put(&disk, json!({"sourceImage": link(&path_of(&wish["sourceImage"])), "sizeGb": wish["diskSizeGb"], "type": wish["diskType"]}));
        instance["status"] = "RUNNING".into();
        self.put(&format!("{ZONE}/instances/{name}"), instance);
    }

    fn make_member(&mut self, name: &str, group: &str) {
        let template = self.resources[group]["instanceTemplate"].clone();
        let mut instance = self.resources[&path_of(&template)]["properties"].clone();
        let marks =
            [json!({"key": "instance-template", "value": template}), json!({"key": "created-by", "value": group})];
        instance["metadata"]["items"].as_array_mut().unwrap().extend(marks);
        self.make_instance(name, instance);
    }

    fn all(&self, collection: &str) -> Vec<Value> {
        let is_in = |path: &&String| path.rsplit('/').nth(1) == Some(collection);
        self.resources.keys().filter(is_in).map(|path| self.resources[path].clone()).collect()
    }

    fn members(&mut self, group: &str) -> Vec<Value> {
        let instances = self.all("instances").into_iter().filter(|instance| metadata(instance, "created-by") == group);
        let member = |instance: Value| {
            let mut member = json!({"instance": instance["selfLink"], "currentAction": "NONE", "version": {"instanceTemplate": metadata(&instance, "instance-template")}});
            if self.recreating.contains_key(last(&instance["name"])) {
                member["currentAction"] = "RECREATING".into();
                if self.faults.contains("no quota for nodes") {
                    member["lastAttempt"] = json!({"errors": {"errors": [{"code": "QUOTA_EXCEEDED", "message": "Quota 'CPUS' exceeded."}]}});
                }
            }
            member
        };
        instances.map(member).collect()
    }

    /// A look passes the time.
    pub fn pass_time(&mut self) {
        let is_stuck = self.faults.contains("no quota for nodes");
        let done: Vec<_> = self
            .recreating
            .extract_if(.., |_, looks| !is_stuck && std::mem::replace(looks, looks.saturating_sub(1)) == 0)
            .collect();
        for (name, _) in done {
            let version = version_of(&self.resources[&format!("{ZONE}/instances/{name}")]);
            self.effects.push(Effect::NodeBoots { name, version });
        }
    }

    fn operation(&mut self, what: String, target: &str, failure: Option<&str>) -> (u16, Value) {
        let scope = if target.contains("/zones/") { ZONE } else { "projects/p/global" };
        let path = format!("{scope}/operations/operation-{}", self.last_id);
        let mut operation =
            json!({"status": "DONE", "targetLink": link(target), "operationType": what.split(' ').next()});
        match failure {
            Some(message) => operation["error"] = json!({"errors": [{"code": "FAILED", "message": message}]}),
            None => self.changes.push(what),
        }
        operation["warnings"] =
            json!([{"code": "DEPRECATED_RESOURCE_USED", "message": "A warning, which is no name."}]);
        self.put(&path, operation);
        let mut pending = self.resources[&path].clone();
        pending.as_object_mut().unwrap().retain(|key, _| key != "error");
        pending["status"] = "RUNNING".into();
        (200, pending)
    }

    pub fn answer(&mut self, method: &str, url: &str, body: &Value) -> (u16, Value) {
        let (path, query) = url.trim_start_matches("/compute/v1/").split_once('?').unwrap();
        let (parent, leaf) = path.rsplit_once('/').unwrap();
        let page: usize =
            query.split('&').find_map(|pair| pair.strip_prefix("pageToken=")).map_or(0, |token| token.parse().unwrap());
        let paged = |all: Vec<Value>, wrap: &dyn Fn(Value) -> Value| {
            let mut answer = wrap(all.get(page).into_iter().cloned().collect());
            if page + 1 < all.len() {
                answer["nextPageToken"] = (page + 1).to_string().into();
            }
            (200, answer)
        };
        match (method, leaf) {
            ("GET", _) if parent.ends_with("/aggregated") => {
                let scope = if leaf == "addresses" { "regions/z" } else { "zones/z-a" };
                paged(self.all(leaf), &|items| json!({"items": {scope: {leaf: items}}}))
            }
            ("GET", "instances" | "instanceGroups" | "autoscalers") => {
                paged(self.all(leaf), &|items| json!({"items": items}))
            }
            ("POST", "listManagedInstances") => {
                paged(self.members(parent), &|items| json!({"managedInstances": items}))
            }
            ("POST", "wait") => (200, self.resources[parent].clone()),
            ("POST", "instances" | "instanceTemplates") => self.insert(path, body),
            ("POST", "recreateInstances") => {
                let (name, failure) = (
                    last(&body["instances"][0]),
                    self.faults.contains("recreate fails").then_some("The group is not ready."),
                );
                if failure.is_none() && !self.faults.contains("recreate does nothing") {
                    self.make_member(name, parent);
                    self.recreating.insert(name.to_owned(), 8);
                }
                self.operation(format!("recreate {name}"), parent, failure)
            }
            ("PATCH", _) if self.resources.contains_key(path) => {
                let template = path_of(&body["instanceTemplate"]);
                self.resources.get_mut(path).unwrap()["instanceTemplate"] = link(&template).into();
                self.operation(format!("set {leaf}"), path, None)
            }
            ("DELETE", _) if self.resources.remove(path).is_some() => {
                self.effects.extend((leaf == "k-master").then_some(Effect::MasterStops));
                self.operation(format!("delete {leaf}"), path, None)
            }
            ("GET", _) if let Some(found) = self.resources.get(path) => (200, found.clone()),
            _ => error(404, format!("The resource '{path}' was not found")),
        }
    }

    fn insert(&mut self, collection: &str, body: &Value) -> (u16, Value) {
        let name = last(&body["name"]);
        let (path, what) = (format!("{collection}/{name}"), format!("insert {name}"));
        if self.resources.contains_key(&path) {
            return error(409, format!("The resource '{path}' already exists"));
        }
        if collection == TEMPLATES {
            self.put(&path, body.clone());
        } else if self.faults.contains("no quota for masters") {
            return self.operation(what, &path, Some("Quota 'CPUS' exceeded.  Limit: 8.0 in region z."));
        } else if name == REPLICA {
            let (mut replica, address) = (body.clone(), "127.0.0.3".to_owned());
            let old =
                std::mem::replace(&mut replica["networkInterfaces"][0]["accessConfigs"][0]["natIP"], json!(address));
            if !old.is_null() {
                return error(400, format!("The address {old} is not reserved"));
            }
            self.make_instance(name, replica);
            self.effects.push(Effect::ReplicaStarts { address });
        } else {
            self.make_instance(name, body.clone());
            self.effects.push(Effect::MasterStarts { version: version_of(body) });
        }
        self.operation(what, &path, None)
    }
}
