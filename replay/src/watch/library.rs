//! A user's timing library, with CERE's four markers.

use super::task::Calls;
use crate::worker::Replay;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::marks::MARKERS;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The region, whether it runs in the application, the requested invocation, and the present one.
type Marker = extern "C" fn(*const c_char, bool, c_int, c_int);

pub struct Library {
    close: extern "C" fn(),
    start: Marker,
    stop: Marker,
}

static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Whether a crash now is the library's.
pub fn is_running() -> bool {
    IS_RUNNING.load(SeqCst)
}

fn inside(marker: impl FnOnce()) {
    IS_RUNNING.store(true, SeqCst);
    marker();
    IS_RUNNING.store(false, SeqCst);
}

impl Library {
    /// Loads and initialises it.
    pub fn start(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the user has asked for this library's code to run, and a failed `dlopen` leaves a message.
        let handle = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            ensure!(!handle.is_null(), "{}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
            handle
        };
        let [init, close, start, stop] = MARKERS.map(|name| {
            // SAFETY: the handle is open.
            let address = unsafe { libc::dlsym(handle, CString::new(name)?.as_ptr()) };
            (!address.is_null()).then_some(address).with_context(|| format!("the timing library has no `{name}`"))
        });
        // SAFETY: these are the markers' signatures. Early versions of CERE gave the first one a file's name.
        let (init, library) = unsafe {
            use std::mem::transmute;
            let init = transmute::<*mut c_void, extern "C" fn(*const c_char)>(init?);
            let [start, stop] = [start?, stop?].map(|address| transmute::<*mut c_void, Marker>(address));
            (init, Self { close: transmute::<*mut c_void, extern "C" fn()>(close?), start, stop })
        };
        init(c"".as_ptr());
        Ok(library)
    }

    pub fn watch(&self, replay: &mut Replay, region: &str, calls: Calls) -> Result<()> {
        // The library may keep the name until the process ends.
        let name = CString::new(region)?.into_raw();
        for _ in 0..calls.repetitions {
            replay.prepare(calls.warmup)?;
            inside(|| (self.start)(name, false, 0, 0));
            replay.call(replay.dump.snapshot.entry.thunk)?;
            inside(|| (self.stop)(name, false, 0, 0));
        }
        replay.verify(", between the markers");
        inside(|| (self.close)());
        Ok(())
    }
}
