//! Stands in for computenetwork.dll and vmcompute.dll under Wine, which has neither.
//!
//! Its objects are in `C:\k\hns.json`, as `{kind: {id: properties}}`, and it logs each change to
//! `C:\k\effects`. Like HNS it answers in the schema that it is asked for, with ids in upper case.
#![cfg(windows)]
#![allow(unsafe_code, non_snake_case)]

use std::fs::{self, File};
use std::io::Write;

use serde_json::{Value, json};
use uuid::Uuid;
use windows_sys::Win32::System::Com::CoTaskMemAlloc;
use windows_sys::core::GUID;

const STATE: &str = r"C:\k\hns.json";
const INVALID_JSON: u32 = 0x803B_001B;

type Text = *const u16;
type Out = *mut *mut u16;

fn load() -> Value {
    serde_json::from_slice(&fs::read(STATE).unwrap()).unwrap()
}

fn change(what: &str, state: &Value) {
    fs::write(STATE, state.to_string()).unwrap();
    File::options()
        .append(true)
        .create(true)
        .open(r"C:\k\effects")
        .unwrap()
        .write_all(format!("{what}\n").as_bytes())
        .unwrap();
}

unsafe fn text(pointer: Text) -> String {
    String::from_utf16_lossy(
        &(0..).map(|offset| unsafe { *pointer.add(offset) }).take_while(|&unit| unit != 0).collect::<Vec<_>>(),
    )
}

unsafe fn schema(json: Text) -> Option<u64> {
    serde_json::from_str::<Value>(&unsafe { text(json) }).ok()?["SchemaVersion"]["Major"].as_u64()
}

unsafe fn reply(place: Out, value: &Value) -> u32 {
    let units: Vec<u16> = value.to_string().encode_utf16().chain([0]).collect();
    unsafe {
        *place = CoTaskMemAlloc(units.len() * 2).cast();
        (*place).copy_from(units.as_ptr(), units.len());
    }
    0
}

unsafe fn id(guid: *const GUID) -> String {
    let GUID { data1, data2, data3, data4 } = unsafe { *guid };
    Uuid::from_fields(data1, data2, data3, &data4).to_string().to_uppercase()
}

macro_rules! objects {
    ($kind:literal, $not_found:literal, $enumerate:ident, $open:ident, $query:ident, $close:ident, $delete:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $enumerate(query: Text, ids: Out, _: Out) -> u32 {
            let all: Value = load()[$kind].as_object().unwrap().keys().cloned().collect();
            unsafe { schema(query).map_or(INVALID_JSON, |_| reply(ids, &all)) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn $open(guid: *const GUID, object: *mut *mut Value, _: Out) -> u32 {
            let Some(properties) = load()[$kind].get(unsafe { id(guid) }).cloned() else { return $not_found };
            unsafe { *object = Box::into_raw(Box::new(properties)) };
            0
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn $query(object: *mut Value, query: Text, properties: Out, _: Out) -> u32 {
            let Some(major) = (unsafe { schema(query) }) else { return INVALID_JSON };
            let mut shown = unsafe { (*object).clone() };
            let hidden = if major == 1 { "HostCompute" } else { "Management" };
            shown.as_object_mut().unwrap().retain(|key, _| !key.starts_with(hidden));
            unsafe { reply(properties, &shown) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn $close(object: *mut Value) -> u32 {
            drop(unsafe { Box::from_raw(object) });
            0
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn $delete(guid: *const GUID, error: Out) -> u32 {
            let mut state = load();
            if state["refuses"] == $kind {
                unsafe { reply(error, &json!({"Success": false, "Error": "The stand-in refuses."})) };
                return 0x8000_4005;
            }
            let Some(removed) = state[$kind].as_object_mut().unwrap().remove(&unsafe { id(guid) }) else { return $not_found };
            change(&format!("delete {} {}", $kind, removed["Name"].as_str().unwrap()), &state);
            0
        }
    };
}

objects!(
    "network",
    0x803B_0001,
    HcnEnumerateNetworks,
    HcnOpenNetwork,
    HcnQueryNetworkProperties,
    HcnCloseNetwork,
    HcnDeleteNetwork
);
objects!(
    "endpoint",
    0x803B_0002,
    HcnEnumerateEndpoints,
    HcnOpenEndpoint,
    HcnQueryEndpointProperties,
    HcnCloseEndpoint,
    HcnDeleteEndpoint
);
objects!(
    "balancer",
    0x803B_0008,
    HcnEnumerateLoadBalancers,
    HcnOpenLoadBalancer,
    HcnQueryLoadBalancerProperties,
    HcnCloseLoadBalancer,
    HcnDeleteLoadBalancer
);

#[unsafe(no_mangle)]
unsafe extern "system" fn HcnCreateNetwork(_: *const GUID, settings: Text, object: *mut *mut Value, _: Out) -> u32 {
    if unsafe { schema(settings) } != Some(2) {
        return INVALID_JSON;
    }
    let (mut state, mut network) = (load(), serde_json::from_str::<Value>(&unsafe { text(settings) }).unwrap());
    network["ManagementIP"] = json!("10.50.0.4");
    state["network"][Uuid::now_v7().to_string().to_uppercase()] = network.clone();
    change("create network", &state);
    unsafe { *object = Box::into_raw(Box::new(network)) };
    0
}

/// Each look finds one port range fewer.
#[unsafe(no_mangle)]
unsafe extern "system" fn HNSCall(method: Text, path: Text, _: Text, answer: Out) -> u32 {
    if unsafe { (text(method), text(path)) } != ("GET".to_owned(), "/portpools".to_owned()) {
        return unsafe { reply(answer, &json!({"Success": false, "Error": "Unknown request."})) };
    }
    let mut state = load();
    let ranges = state["port_ranges"].as_array().cloned().unwrap_or_default();
    if state["port_ranges"].as_array_mut().and_then(Vec::pop).is_some() {
        change("port range released", &state);
    }
    let allocation = json!({"RequiresHostPortReservation": true, "PortRanges": ranges});
    unsafe { reply(answer, &json!({"Success": true, "Output": [{"PortPoolAllocations": [allocation]}]})) }
}
