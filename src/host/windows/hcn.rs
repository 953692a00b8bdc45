//! The JSON of the Host Compute Network API.

use serde_json::{Value, json};

use crate::engine::Failure;
use crate::host::{HnsEndpoint, HnsKind, HnsNetwork, NewNetwork, PolicyList};

/// Only schema 1 has a network's management addresses as fields.
pub fn query(kind: HnsKind) -> String {
    json!({"SchemaVersion": {"Major": if kind == HnsKind::Network { 1 } else { 2 }, "Minor": 0}}).to_string()
}

pub fn creation(network: &NewNetwork) -> String {
    let route = json!({"NextHop": network.gateway, "DestinationPrefix": "0.0.0.0/0"});
    let settings = json!({
        "Name": network.name,
        "Type": network.kind,
        "Ipams": [{"Type": "Static", "Subnets": [{"IpAddressPrefix": network.prefix, "Routes": [route]}]}],
        "SchemaVersion": {"Major": 2, "Minor": 0},
    });
    settings.to_string()
}

pub fn parse(reply: &str) -> Result<Value, Failure> {
    serde_json::from_str(reply)
        .map_err(|error| Failure::new(format!("HNS answered with something other than JSON: {error}")))
}

/// HNS mixes the case of its ids from one answer to the next.
fn id(value: &Value) -> String {
    value.as_str().unwrap_or_default().trim_matches(['{', '}']).to_ascii_lowercase()
}

/// A list of one is sometimes written as its item, and an empty one left out.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}

fn is_true(value: &Value) -> bool {
    *value == true || value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

pub fn ids(enumeration: &Value) -> Vec<String> {
    list(enumeration).iter().map(id).collect()
}

pub fn network(id: String, properties: &Value) -> HnsNetwork {
    let address = |key: &str| properties[key].as_str().and_then(|text| text.split(['%', '/']).next());
    HnsNetwork {
        id,
        name: properties["Name"].as_str().unwrap_or_default().to_owned(),
        management_ip: address("ManagementIP").and_then(|text| text.parse().ok()),
        ipv6: is_true(&properties["IPv6"]),
        management_ipv6: address("ManagementIPv6").and_then(|text| text.parse().ok()),
    }
}

pub fn endpoint(own_id: String, properties: &Value) -> HnsEndpoint {
    HnsEndpoint { id: own_id, network_id: id(&properties["HostComputeNetwork"]) }
}

pub fn policy_list(id: String, properties: &Value) -> PolicyList {
    PolicyList { id, endpoint_ids: ids(&properties["HostComputeEndpoints"]) }
}

/// From the older API's answer to `GET /portpools`, which not every Windows knows.
pub fn held_port_pools(reply: &Value) -> Option<usize> {
    let allocations = list(&reply["Output"]).iter().flat_map(|pool| list(&pool["PortPoolAllocations"]));
    let held = allocations.filter(|allocation| is_true(&allocation["RequiresHostPortReservation"]));
    is_true(&reply["Success"]).then(|| held.map(|allocation| list(&allocation["PortRanges"]).len()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_parsed_and_not_compared_as_text() {
        let read = network("n".to_owned(), &json!({"Name": "ext", "IPv6": true, "ManagementIPv6": "FD00:0:0::04%12"}));
        assert_eq!((read.ipv6, read.management_ipv6, read.management_ip), (true, "fd00::4".parse().ok(), None));
    }

    #[test]
    fn only_reserved_ranges_are_held() {
        let allocations = json!([
            {"RequiresHostPortReservation": true, "PortRanges": [{}, {}]},
            {"RequiresHostPortReservation": "True", "PortRanges": {}},
            {"RequiresHostPortReservation": true},
            {"RequiresHostPortReservation": false, "PortRanges": [{}]},
        ]);
        assert_eq!(
            held_port_pools(&json!({"Success": true, "Output": [{"PortPoolAllocations": allocations}]})),
            Some(3)
        );
        assert_eq!(held_port_pools(&json!({"Success": false, "Error": "The request is not supported."})), None);
    }
}
