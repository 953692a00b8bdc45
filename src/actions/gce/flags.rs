//! From the description of an instance or a template to the flags that make another like it. Nothing here does I/O.

use serde_json::{Value, json};

use super::gcloud::{items, name_at, text};

/// What would be lost, by where a description has it.
const NOT_CARRIED: [&str; 8] = [
    "/advancedMachineFeatures",
    "/confidentialInstanceConfig/enableConfidentialCompute",
    "/deletionProtection",
    "/disks/0/diskEncryptionKey",
    "/networkPerformanceConfig",
    "/reservationAffinity/values",
    "/resourcePolicies",
    "/scheduling/nodeAffinities",
];

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => entries.values().any(is_set),
        _ => true,
    }
}

/// Those of its entries that have a value.
fn without_gaps(mut map: Value) -> Value {
    map.as_object_mut().into_iter().for_each(|entries| entries.retain(|_, value| is_set(value)));
    map
}

fn gigabytes(size: &Value) -> Option<String> {
    is_set(size).then(|| format!("{}GB", size.as_str().map_or_else(|| size.to_string(), str::to_owned)))
}

fn interface(nic: &Value, keeps_address: bool) -> Value {
    let alias = |range: &Value| match text(range, "/subnetworkRangeName") {
        "" => text(range, "/ipCidrRange").to_owned(),
        name => format!("{name}:{}", text(range, "/ipCidrRange")),
    };
    let (aliases, access): (Vec<_>, _) =
        (items(nic, "/aliasIpRanges").iter().map(alias).collect(), &nic["accessConfigs"][0]);
    let mut flag = without_gaps(json!({
        "network": nic["network"], "subnet": nic["subnetwork"], "private-network-ip": nic["networkIP"],
        "aliases": aliases.join(";"), "nic-type": nic["nicType"], "stack-type": nic["stackType"],
        "network-tier": access["networkTier"], "address": if keeps_address { &access["natIP"] } else { &Value::Null },
    }));
    if access.is_null() {
        flag["no-address"] = Value::Null;
    }
    json!({"--network-interface": flag})
}

fn other_disk(disk: &Value) -> Value {
    let new = &disk["initializeParams"];
    let mut flag = json!({
        "device-name": disk["deviceName"], "mode": if disk["mode"] == "READ_ONLY" { "ro" } else { "rw" },
        "auto-delete": if disk["autoDelete"] == true { "yes" } else { "no" },
    });
    if disk["type"] == "SCRATCH" {
        json!({"--local-ssd": {"interface": disk["interface"].as_str().unwrap_or("SCSI")}})
    } else if is_set(&disk["source"]) {
        flag["name"] = name_at(disk, "/source").into();
        flag["scope"] = text(disk, "/source").contains("/regions/").then_some("regional").into();
        json!({"--disk": without_gaps(flag)})
    } else {
        (flag["size"], flag["type"], flag["image"]) =
            (gigabytes(&new["diskSizeGb"]).into(), new["diskType"].clone(), new["sourceImage"].clone());
        json!({"--create-disk": without_gaps(flag)})
    }
}

/// Fails unless the instance can be deleted and leave its data behind.
pub fn check_keeps_data(instance: &Value) -> Result<(), String> {
    let (boot, others): (Vec<&Value>, Vec<_>) = items(instance, "/disks")
        .iter()
        .filter(|disk| disk["type"] != "SCRATCH")
        .partition(|disk| disk["boot"] == true);
    match others.iter().find(|disk| disk["autoDelete"] == true) {
        Some(disk) => Err(format!(
            "its disk {} would be deleted with it; see `gcloud compute instances set-disk-auto-delete`",
            name_at(disk, "/source")
        )),
        None if others.is_empty() => {
            Err("it has no disk but the one that it boots from, so etcd's data would be deleted with it".to_owned())
        }
        None if boot.iter().any(|disk| disk["autoDelete"] != true) => {
            Err("its boot disk would outlast it, and be in the way of the new one".to_owned())
        }
        None => Ok(()),
    }
}

/// For `--flags-file`, all but the metadata. The first disk has `initializeParams`, as that of a template has.
pub fn alike(machine: &Value, keeps_address: bool) -> Result<Vec<Value>, String> {
    if let Some(lost) = NOT_CARRIED.iter().find(|pointer| machine.pointer(pointer).is_some_and(is_set)) {
        return Err(format!("it has {}, which nodesaga cannot give to a new one", lost[1..].replace('/', ".")));
    }
    let (boot, account, scheduling) = (&machine["disks"][0], &machine["serviceAccounts"][0], &machine["scheduling"]);
    let accelerator = &machine["guestAccelerators"][0];
    let mut flags = without_gaps(json!({
        "--machine-type": name_at(machine, "/machineType"), "--min-cpu-platform": machine["minCpuPlatform"],
        "--accelerator": without_gaps(json!({"type": name_at(accelerator, "/acceleratorType"), "count": accelerator["acceleratorCount"]})),
        "--image": boot["initializeParams"]["sourceImage"], "--boot-disk-device-name": boot["deviceName"],
        "--boot-disk-size": gigabytes(&boot["initializeParams"]["diskSizeGb"]),
        "--boot-disk-type": name_at(boot, "/initializeParams/diskType"),
        "--can-ip-forward": machine["canIpForward"], "--hostname": machine["hostname"],
        "--tags": machine["tags"]["items"], "--description": machine["description"],
        "--service-account": account["email"], "--no-service-account": account.is_null(),
        "--scopes": account["scopes"], "--no-scopes": !is_set(&account["scopes"]),
        "--maintenance-policy": scheduling["onHostMaintenance"], "--no-restart-on-failure": scheduling["automaticRestart"] == false,
        "--provisioning-model": scheduling["provisioningModel"], "--instance-termination-action": scheduling["instanceTerminationAction"],
        "--preemptible": scheduling["preemptible"] == true && scheduling["provisioningModel"] != "SPOT",
    }));
    if machine["labels"].as_object().is_some_and(|labels| !labels.is_empty()) {
        flags["--labels"] = machine["labels"].clone();
    }
    for (key, flag) in [
        ("enableSecureBoot", "secure-boot"),
        ("enableVtpm", "vtpm"),
        ("enableIntegrityMonitoring", "integrity-monitoring"),
    ] {
        if let Some(is_on) = machine["shieldedInstanceConfig"][key].as_bool() {
            flags[format!("--{}shielded-{flag}", if is_on { "" } else { "no-" })] = true.into();
        }
    }
    let interfaces = items(machine, "/networkInterfaces").iter().map(|nic| interface(nic, keeps_address));
    Ok([flags].into_iter().chain(interfaces).chain(items(machine, "/disks").iter().skip(1).map(other_disk)).collect())
}

/// As upgrade.sh names it: the old name without its version, and the new version, in at most 63 characters.
pub fn template_name(old: &str, version: &str) -> String {
    let is_version = |rest: &str| {
        let mut parts = rest.split('-');
        parts.by_ref().take(3).filter(|part| part.parse::<u32>().is_ok()).count() == 3
            && parts.next().is_none_or(|stage| ["alpha", "beta", "rc"].contains(&stage))
    };
    let base = old.match_indices("-v").find(|&(at, _)| is_version(&old[at + 2..])).map_or(old, |(at, _)| &old[..at]);
    let name: String = format!("{base}-{version}").to_lowercase().replace(['.', '+'], "-").chars().take(63).collect();
    name.trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_named_as_upgrade_sh_names_it() {
        assert_eq!(template_name("k-v2-template", "v1.34.3"), "k-v2-template-v1-34-3");
        assert_eq!(
            template_name("k-template-v1-33-4-rc-1", "v1.2.0-alpha.1.881+376438b"),
            "k-template-v1-2-0-alpha-1-881-376438b"
        );
        assert_eq!(template_name("k-v1-33-4-big", "v1.34.3"), "k-v1-33-4-big-v1-34-3");
        assert_eq!(template_name(&"k".repeat(56), "v1.34.3"), format!("{}-v1-34", "k".repeat(56)));
    }

    #[test]
    fn a_master_that_would_lose_something_is_refused() {
        let check = |disks: Value| check_keeps_data(&json!({"disks": disks}));
        let (boot, data) =
            (json!({"boot": true, "autoDelete": true}), |goes: bool| json!({"source": "a/pd", "autoDelete": goes}));
        assert_eq!(check(json!([boot, data(false)])), Ok(()));
        assert!(check(json!([boot, data(true)])).unwrap_err().contains("its disk pd would be deleted"));
        assert!(check(json!([boot, {"type": "SCRATCH"}])).unwrap_err().contains("etcd's data"));
        assert!(alike(&json!({"deletionProtection": true}), true).unwrap_err().contains("deletionProtection"));
    }
}
