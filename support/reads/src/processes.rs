//! Which programs run, what they load, which variables they ask for, and which signals end them.

use crate::files::Name;
use crate::{interpose, tell, value_of};
use cere_footprint::hash;
use libc::{c_char, c_int, c_void, pid_t};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub fn program() -> std::io::Result<PathBuf> {
    std::fs::read_link("/proc/thread-self/exe")
}

fn loading(name: Name) {
    let _ =
        name.tell(b"load", |ledger, path| if path.is_file() { ledger.note_loaded(&program()?, path) } else { Ok(()) });
}

/// The dynamic linker opens libraries by itself, and `dlopen` must see its true caller. So we ask what is loaded: at the
/// start, before anything is unloaded, and at the end.
extern "C" fn note_libraries() {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _size: usize, _data: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes one object, whose name is a C string.
        loading(unsafe { Name::of((*object).dlpi_name) });
        0
    }
    // SAFETY: the callback has the signature that the function asks for, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(note), std::ptr::null_mut()) };
}

/// The C library gives a constructor the arguments of `main`.
unsafe extern "C" fn note_start(count: c_int, arguments: *const *const c_char) {
    // SAFETY: there are that many arguments, and each is a C string.
    let argument = |index: usize| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_bytes();
    crate::shells::note_arguments((0..count as usize).map(argument));
    let _ = tell(None, |ledger| {
        let program = program()?;
        ledger.note_started(std::process::id(), &program)?;
        if let Ok(parent) = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())) {
            ledger.note_parent(&parent, &program)?;
        }
        ledger.note_loaded(&program, &program)
    });
    // SAFETY: the kernel gives every process the name that it was started by, as a C string.
    loading(unsafe { Name::of(libc::getauxval(libc::AT_EXECFN) as *const c_char) });
    note_libraries();
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: unsafe extern "C" fn(c_int, *const *const c_char) = note_start;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = note_libraries;

interpose!(dlclose = (library: *mut c_void) -> c_int, |next| {
    note_libraries();
    next()
});

// A static program does not load this library, so its parent speaks for it.
interpose!(execve = (path: *const c_char, arguments: *const c_void, variables: *const c_void) -> c_int, |next| {
    loading(Name::of(path));
    next()
});

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let _ = tell(Some(hash(&[b"variable", name])), |ledger| ledger.note_variable(&program()?, OsStr::from_bytes(name)));
    value_of(name)
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn secure_getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller's promise. The two differ only in a set-user-ID program, which preloads nothing of ours.
    unsafe { getenv(name) }
}

/// A shell hides the crash of any command but its last, so the end of each child is noted where it is collected.
///
/// # Safety
/// `status` is null, or a wait has just filled it in if it returned a child.
unsafe fn collected(child: pid_t, status: *mut c_int) -> pid_t {
    // SAFETY: the caller's promise.
    let status = unsafe { status.as_ref() }.filter(|_| child > 0);
    if let Some(&status) = status.filter(|&&status| libc::WIFSIGNALED(status)) {
        let _ = tell(None, |ledger| ledger.note_killed(child as u32, libc::WTERMSIG(status)));
    }
    child
}

// A parent that does not ask for the status is given a place for it all the same.
interpose!(wait = (status: *mut c_int) -> pid_t,
    |next| if status.is_null() { wait(&mut 0) } else { collected(next(), status) });
interpose!(waitpid = (child: pid_t, status: *mut c_int, options: c_int) -> pid_t,
    |next| if status.is_null() { waitpid(child, &mut 0, options) } else { collected(next(), status) });
interpose!(wait3 = (status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t,
    |next| if status.is_null() { wait3(&mut 0, options, usage) } else { collected(next(), status) });
interpose!(wait4 = (child: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t,
    |next| if status.is_null() { wait4(child, &mut 0, options, usage) } else { collected(next(), status) });
interpose!(waitid = (kind: c_int, child: pid_t, end: *mut libc::siginfo_t, options: c_int) -> c_int, |next| {
    let result = next();
    if let Some(end) = end.as_ref().filter(|end| result == 0 && [libc::CLD_KILLED, libc::CLD_DUMPED].contains(&end.si_code)) {
        let _ = tell(None, |ledger| ledger.note_killed(end.si_pid() as u32, end.si_status()));
    }
    result
});

interpose!(kill, killpg = (target: pid_t, signal: c_int) -> c_int, |next| {
    if target as u32 != std::process::id() {
        let _ = tell(Some(hash(&[b"signal", &signal.to_ne_bytes()])), |ledger| ledger.note_sent(signal));
    }
    next()
});
