//! Notes which programs run, what they load, which variables they ask for, and which signals end them.

use crate::environment::{program, value_of};
use crate::interpose::interpose;
use crate::name::Name;
use crate::tell::tell;
use crate::{compilers, shells};
use cere_footprint::hash;
use libc::{c_char, c_int, c_void, pid_t};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

fn note_loaded(name: Name) {
    let _ = name.tell(b"load", |ledger, path| {
        if !path.is_file() {
            return Ok(());
        }
        ledger.note_loaded(&program()?, path)
    });
}

/// We cannot see libraries being loaded. The dynamic linker opens them by itself, and we may not stand in front of `dlopen`, which
/// must see its true caller. So we ask what is loaded at the start, before anything is unloaded, and at the end.
extern "C" fn note_libraries() {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _size: usize, _data: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes one object, whose name is a C string.
        note_loaded(unsafe { Name::of((*object).dlpi_name) });
        0
    }
    // SAFETY: the callback has the signature that the function asks for, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(note), std::ptr::null_mut()) };
}

/// # Safety
/// The arguments must be those of `main`, which the C library gives to every constructor.
unsafe extern "C" fn note_start(count: c_int, arguments: *const *const c_char) {
    // SAFETY: there are that many arguments, and each is a C string.
    let argument = |index: usize| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_bytes();
    // SAFETY: the kernel gives every process the name that it was started by, as a C string.
    let started_as = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char) };
    compilers::hand_over(OsStr::from_bytes(started_as.to_bytes()), (0..count as usize).map(argument));
    shells::note_arguments((0..count as usize).map(argument));
    let _ = tell(None, |ledger| {
        let program = program()?;
        ledger.note_started(std::process::id(), &program)?;
        if let Ok(parent) = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())) {
            ledger.note_parent(&parent, &program)?;
        }
        ledger.note_loaded(&program, &program)
    });
    // SAFETY: it is a C string that lasts as long as the process.
    note_loaded(unsafe { Name::of(started_as.as_ptr()) });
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
    note_loaded(Name::of(path));
    next()
});

/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller promises a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let _ = tell(Some(hash(&[b"variable", name])), |ledger| ledger.note_variable(&program()?, OsStr::from_bytes(name)));
    value_of(name)
}

/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn secure_getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller makes the same promise. The two functions differ only in a set-user-ID program, which preloads nothing of ours.
    unsafe { getenv(name) }
}

/// A shell hides the crash of any command but its last, so we note the end of each child where its parent waits for it.
///
/// # Safety
/// If `child` is positive, a wait must just have filled `status` in.
unsafe fn after_wait(child: pid_t, status: *mut c_int) -> pid_t {
    if child <= 0 {
        return child;
    }
    // SAFETY: the caller promises that the wait has written there.
    let status = unsafe { *status };
    if libc::WIFSIGNALED(status) {
        let _ = tell(None, |ledger| ledger.note_killed(child as u32, libc::WTERMSIG(status)));
    }
    child
}

// A parent that does not ask for the status is given a place for it all the same.
interpose!(wait = (status: *mut c_int) -> pid_t,
    |next| if status.is_null() { wait(&mut 0) } else { after_wait(next(), status) });
interpose!(waitpid = (child: pid_t, status: *mut c_int, options: c_int) -> pid_t,
    |next| if status.is_null() { waitpid(child, &mut 0, options) } else { after_wait(next(), status) });
interpose!(wait3 = (status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t,
    |next| if status.is_null() { wait3(&mut 0, options, usage) } else { after_wait(next(), status) });
interpose!(wait4 = (child: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t,
    |next| if status.is_null() { wait4(child, &mut 0, options, usage) } else { after_wait(next(), status) });
interpose!(waitid = (kind: c_int, child: pid_t, end: *mut libc::siginfo_t, options: c_int) -> c_int, |next| {
    let result = next();
    if result == 0
        && let Some(end) = end.as_ref()
        && [libc::CLD_KILLED, libc::CLD_DUMPED].contains(&end.si_code)
    {
        let _ = tell(None, |ledger| ledger.note_killed(end.si_pid() as u32, end.si_status()));
    }
    result
});

// A process that another one of the command has killed did not crash.
interpose!(kill, killpg = (target: pid_t, signal: c_int) -> c_int, |next| {
    if target as u32 != std::process::id() {
        let _ = tell(Some(hash(&[b"signal", &signal.to_ne_bytes()])), |ledger| ledger.note_sent(signal));
    }
    next()
});
