//! The Host Network Service, through computenetwork.dll and vmcompute.dll.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use async_trait::async_trait;
use serde_json::Value;
use uuid::Uuid;
use windows_sys::Win32::System::Com::CoTaskMemFree;
use windows_sys::core::GUID;

use super::ffi::{from_wide, import, off_thread, wide};
use crate::engine::Failure;
use crate::host::windows::hcn;
use crate::host::{Hns, HnsEndpoint, HnsKind, HnsNetwork, NewNetwork, PolicyList};

/// Of a network, an endpoint, a load balancer, and of anything.
const NOT_FOUND: [u32; 4] = [0x803B_0001, 0x803B_0002, 0x803B_0008, 0x8007_0490];
const HNS_STOPPED: u32 = 0x803B_0020;

type Text = *const u16;
type Out = *mut *mut u16;
type Object = *mut c_void;
type Enumerate = unsafe extern "system" fn(Text, Out, Out) -> u32;
type Open = unsafe extern "system" fn(*const GUID, *mut Object, Out) -> u32;
type Query = unsafe extern "system" fn(Object, Text, Out, Out) -> u32;
type Close = unsafe extern "system" fn(Object) -> u32;
type Delete = unsafe extern "system" fn(*const GUID, Out) -> u32;
type Create = unsafe extern "system" fn(*const GUID, Text, *mut Object, Out) -> u32;
type LegacyCall = unsafe extern "system" fn(Text, Text, Text, Out) -> u32;

/// A string that a call hands over.
struct Reply(*mut u16);

impl Reply {
    fn empty() -> Self {
        Self(null_mut())
    }

    fn text(&self) -> String {
        // SAFETY: it is null, or the terminated string that a call has put there.
        unsafe { from_wide(self.0) }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from CoTaskMemAlloc and is not used again.
        unsafe { CoTaskMemFree(self.0.cast()) };
    }
}

/// One function of the API. `*` in its name stands for the kind of object.
struct Function<F> {
    name: String,
    pointer: F,
}

impl<F: Copy> Function<F> {
    /// # Safety
    /// `F` is the signature of that function.
    unsafe fn load(pattern: &str, kind: HnsKind) -> Result<Self, Failure> {
        let noun = match kind {
            HnsKind::Network => "Network",
            HnsKind::Endpoint => "Endpoint",
            HnsKind::PolicyList => "LoadBalancer",
        };
        let name = pattern.replace('*', noun);
        // SAFETY: as the caller promises.
        Ok(Self {
            pointer: unsafe { import("computenetwork.dll", &CString::new(name.as_str()).unwrap_or_default()) }?,
            name,
        })
    }

    /// Gives `call` the place for the error record. Returns false if the object is not there.
    fn call(&self, call: impl FnOnce(F, Out) -> u32) -> Result<bool, Failure> {
        let mut record = Reply::empty();
        match call(self.pointer, &mut record.0) {
            code if code.cast_signed() >= 0 => Ok(true),
            code if NOT_FOUND.contains(&code)
                && !self.name.starts_with("HcnCreate")
                && !self.name.starts_with("HcnEnumerate") =>
            {
                Ok(false)
            }
            HNS_STOPPED => Err(Failure::new(format!("{}: the service hns is not running", self.name))),
            code => Err(Failure::new(format!("{} failed with {code:#010x} {}", self.name, record.text()))),
        }
    }
}

fn guid(id: &str) -> Result<GUID, Failure> {
    let id = Uuid::parse_str(id).map_err(|_| Failure::new(format!("HNS gave `{id}` as an id")))?;
    Ok(GUID::from_u128(id.as_u128()))
}

/// Every object of a kind. One that vanishes meanwhile is left out.
fn list<T>(kind: HnsKind, read: fn(String, &Value) -> T) -> Result<Vec<T>, Failure> {
    let (query, mut objects) = (wide(hcn::query(kind)), Vec::new());
    // SAFETY: the signatures are those of computenetwork.h, the query is terminated, the results are
    // writable, and an object is used only between its opening and its closing.
    unsafe {
        let (open, close) = (Function::<Open>::load("HcnOpen*", kind)?, Function::<Close>::load("HcnClose*", kind)?);
        let properties = Function::<Query>::load("HcnQuery*Properties", kind)?;
        let mut ids = Reply::empty();
        Function::<Enumerate>::load("HcnEnumerate*s", kind)?
            .call(|enumerate, error| enumerate(query.as_ptr(), &mut ids.0, error))?;
        let ids = Some(ids.text()).filter(|ids| !ids.is_empty()).map_or(Ok(Value::Null), |ids| hcn::parse(&ids))?;
        for id in hcn::ids(&ids) {
            let (guid, mut object, mut reply) = (guid(&id)?, null_mut(), Reply::empty());
            if open.call(|open, error| open(&guid, &mut object, error))? {
                let is_there =
                    properties.call(|properties, error| properties(object, query.as_ptr(), &mut reply.0, error));
                (close.pointer)(object);
                if is_there? {
                    objects.push(read(id, &hcn::parse(&reply.text())?));
                }
            }
        }
    }
    Ok(objects)
}

/// The [`Hns`] of a real Windows machine, which calls the Host Compute Network API.
pub struct Hcn;

#[async_trait(?Send)]
impl Hns for Hcn {
    async fn networks(&self) -> Result<Vec<HnsNetwork>, Failure> {
        off_thread(|| list(HnsKind::Network, hcn::network)).await
    }

    async fn endpoints(&self) -> Result<Vec<HnsEndpoint>, Failure> {
        off_thread(|| list(HnsKind::Endpoint, hcn::endpoint)).await
    }

    async fn policy_lists(&self) -> Result<Vec<PolicyList>, Failure> {
        off_thread(|| list(HnsKind::PolicyList, hcn::policy_list)).await
    }

    async fn delete(&self, kind: HnsKind, id: &str) -> Result<(), Failure> {
        let guid = guid(id)?;
        // SAFETY: the signature is that of computenetwork.h.
        off_thread(move || unsafe {
            Function::<Delete>::load("HcnDelete*", kind)?.call(|delete, error| delete(&guid, error)).map(drop)
        })
        .await
    }

    async fn create_network(&self, network: &NewNetwork) -> Result<(), Failure> {
        let settings = wide(hcn::creation(network));
        // SAFETY: the signatures are those of computenetwork.h, and the settings are terminated.
        let create = move || unsafe {
            let (close, mut object) = (Function::<Close>::load("HcnClose*", HnsKind::Network)?, null_mut());
            // With the empty id, HNS chooses one.
            let create = Function::<Create>::load("HcnCreate*", HnsKind::Network)?;
            create.call(|create, error| create(&GUID::default(), settings.as_ptr(), &mut object, error))?;
            (close.pointer)(object);
            Ok(())
        };
        off_thread(create).await
    }

    async fn held_port_pools(&self) -> Result<Option<usize>, Failure> {
        let ask = || {
            let mut reply = Reply::empty();
            // SAFETY: the signature is the one that hcsshim uses, and the strings are terminated.
            unsafe {
                let call = import::<LegacyCall>("vmcompute.dll", c"HNSCall").ok()?;
                call(wide("GET").as_ptr(), wide("/portpools").as_ptr(), wide("").as_ptr(), &mut reply.0);
            }
            hcn::held_port_pools(&hcn::parse(&reply.text()).ok()?)
        };
        Ok(off_thread(ask).await)
    }
}
