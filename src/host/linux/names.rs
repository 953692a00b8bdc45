//! Host names in a static binary. Its glibc would load the machine's plugins for them, which were built for
//! another glibc and can crash it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::Once;

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
}

pub fn keep_to_built_in_sources() {
    static ONCE: Once = Once::new();
    // SAFETY: both are C strings that live for ever, and nothing looks a name up before there is a host.
    ONCE.call_once(|| unsafe {
        __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
    });
}
