//! Strings, handles and libraries, as Win32 has them.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::LibraryLoader::{GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW};
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

use crate::engine::Failure;

/// With its terminator. A NUL inside becomes U+FFFD, so that a name is never cut short into another.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().map(|unit| if unit == 0 { 0xfffd } else { unit }).chain([0]).collect()
}

/// # Safety
/// `text` is null, or points to a terminated string.
pub unsafe fn from_wide(text: *const u16) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: every unit up to the terminator is readable.
    let units: Vec<u16> = (0..).map(|offset| unsafe { *text.add(offset) }).take_while(|&unit| unit != 0).collect();
    String::from_utf16_lossy(&units)
}

pub fn from_buffer(buffer: &[u16]) -> String {
    String::from_utf16_lossy(buffer.split(|&unit| unit == 0).next().unwrap_or_default())
}

pub fn size_of_u32<T>() -> u32 {
    u32::try_from(size_of::<T>()).unwrap_or(0)
}

/// For the calls that return a `BOOL`.
pub fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For the calls that return an error's code.
pub fn check_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}

/// # Safety
/// `handle` is what a call has just returned, and is closed by `CloseHandle` and by nobody else.
pub unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// From the OS and not the environment, which whoever starts this process controls.
pub fn system32() -> PathBuf {
    let mut buffer = [0; 260];
    // SAFETY: the buffer has the length that is passed.
    let length = unsafe { GetSystemDirectoryW(buffer.as_mut_ptr(), 260) };
    OsString::from_wide(buffer.get(..length as usize).unwrap_or_default()).into()
}

/// A function from a library that a host may lack. It is sought only in System32, and never unloaded.
///
/// # Safety
/// `F` is a function pointer with the signature of `name`.
pub unsafe fn import<F: Copy>(library: &str, name: &CStr) -> Result<F, Failure> {
    let missing = || {
        let cause = io::Error::last_os_error();
        Failure::unavailable(format!(
            "cannot load {} from {library}: {cause}; is the Containers feature installed?",
            name.to_string_lossy()
        ))
    };
    // SAFETY: both names are terminated, and the caller vouches for the signature.
    unsafe {
        let module = LoadLibraryExW(wide(library).as_ptr(), null_mut(), LOAD_LIBRARY_SEARCH_SYSTEM32);
        if module.is_null() {
            return Err(missing());
        }
        Ok(std::mem::transmute_copy(&GetProcAddress(module, name.as_ptr().cast()).ok_or_else(missing)?))
    }
}

/// Runs a call that may block for long on another thread, so that timeouts still fire.
pub async fn off_thread<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(done) => done,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
