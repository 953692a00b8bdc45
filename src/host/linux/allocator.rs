//! Settings of glibc's allocator.
#![allow(unsafe_code)]

use std::ffi::c_int;

const M_ARENA_MAX: c_int = -8;

unsafe extern "C" {
    fn mallopt(parameter: c_int, value: c_int) -> c_int;
}

/// SQLite's thread would have a heap of its own, and neither thread could use what the other has freed.
pub fn share_one_heap() {
    // SAFETY: it takes two numbers, and `main` calls this before there is another thread.
    unsafe { mallopt(M_ARENA_MAX, 1) };
}
