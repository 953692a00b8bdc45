//! What a binary needs that has glibc linked into it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    fn posix_spawn_file_actions_addchdir_np(actions: *mut c_void, path: *const c_char) -> c_int;
}

/// std refers to this only weakly, so the linker would leave it out. Each command would then cost a whole `fork`.
#[used]
static SPAWN_IN_FOLDER: unsafe extern "C" fn(*mut c_void, *const c_char) -> c_int =
    posix_spawn_file_actions_addchdir_np;

/// The machine's plugins for hosts and users were built for another glibc, and can crash this one.
pub fn keep_to_built_in_names() {
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that live for ever, and `main` calls this before there is another thread.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
