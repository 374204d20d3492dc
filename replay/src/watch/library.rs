//! Makes a region's calls between the markers of a user's timing library, which has CERE's four functions.

use super::task::Calls;
use crate::parent::in_timing_library;
use crate::replay::Replay;
use anyhow::{Result, ensure};
use cere_dumps_format::marks::MARKERS;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Early versions of CERE gave this function a file's name, so it gets an empty one.
type Init = extern "C" fn(*const c_char);
type Close = extern "C" fn();
/// This takes the region's name, whether it runs in the application, the requested invocation, and the present one.
type Marker = extern "C" fn(*const c_char, bool, c_int, c_int);

pub struct TimingLibrary {
    close: Close,
    start: Marker,
    stop: Marker,
}

impl TimingLibrary {
    /// Loads the library, and initialises it.
    pub fn start(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: The user has asked for this library's code to run, and a failed `dlopen` leaves a message.
        let handle = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            ensure!(!handle.is_null(), "{}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
            handle
        };
        let find = |name: &str| {
            // SAFETY: The handle is open.
            let address = unsafe { libc::dlsym(handle, CString::new(name)?.as_ptr()) };
            ensure!(!address.is_null(), "the timing library has no `{name}`");
            Ok(address)
        };
        let [init, close, start, stop] = MARKERS;
        // SAFETY: CERE gives the functions of these names these signatures.
        let (init, library) = unsafe {
            let init = transmute::<*mut c_void, Init>(find(init)?);
            let library = Self {
                start: transmute::<*mut c_void, Marker>(find(start)?),
                stop: transmute::<*mut c_void, Marker>(find(stop)?),
                close: transmute::<*mut c_void, Close>(find(close)?),
            };
            (init, library)
        };
        init(c"".as_ptr());
        Ok(library)
    }

    /// Makes the calls, verifies the last one, and closes the library.
    pub fn watch(&self, replay: &mut Replay, region: &str, calls: Calls) -> Result<()> {
        // The name is never freed, since the library may keep it until the process ends.
        let name = CString::new(region)?.into_raw();
        for _ in 0..calls.repetitions {
            replay.prepare(calls.warmup)?;
            in_timing_library(|| (self.start)(name, false, 0, 0));
            replay.call(replay.thunk())?;
            in_timing_library(|| (self.stop)(name, false, 0, 0));
        }
        replay.verify_with_remark(", between the markers");
        in_timing_library(|| (self.close)());
        Ok(())
    }
}
