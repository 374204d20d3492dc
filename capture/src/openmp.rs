//! Finds the application's OpenMP runtime, which is LLVM's or libgomp. In a capture run, it also keeps its state apart from the program's.
//!
//! A replay resets the program's memory before each call, and must leave the runtime's alone, since the runtime's threads live
//! on. To tell the two apart, we give the runtime its own arena in place of `malloc`, and note which of the program's variables
//! the runtime writes, and which of the runtime's blocks hold the program's variables.

use crate::objects::{self, Import, Object, Slot};
use crate::thread_state::ThreadState;
use cere_dumps_format::plan::Task;
use cere_dumps_format::team::{Functions, Service};
use cere_process::openmp::{ARENA, Arena, Fork};
use cere_process::sys::Result;
use cere_process::{Addr, Lock, Span};
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Functions whose names start like this hand out the runtime's memory for the program's own data. That data would then be
/// neither reset nor verified.
const ALLOCATORS: [&str; 10] = [
    "GOMP_alloc",
    "omp_alloc",
    "omp_aligned_",
    "omp_calloc",
    "kmp_malloc",
    "kmp_calloc",
    "kmp_aligned_malloc",
    "__kmpc_alloc",
    "__kmpc_aligned_alloc",
    "__kmpc_calloc",
];

type Query = extern "C" fn() -> i32;

pub struct Runtime {
    pub code: Span,
    pub data: Vec<Span>,
    pub functions: Functions,
    /// `omp_get_level`
    pub level: Query,
    /// `omp_get_max_threads`
    pub max_threads: Query,
    /// `__kmpc_threadprivate_cached`
    threadprivate: Option<Addr>,
    /// Only a capture run gives the runtime an arena.
    pub arena: Option<Arena>,
    /// The runtime's slots that the loader must point at functions of its own. Only a capture run lists them.
    pub imports: Vec<(Addr, Service)>,
}

/// What we have learnt while the program ran.
#[derive(Clone, Default)]
pub struct Notes {
    /// The address and the size of each of the program's variables that only the runtime writes.
    pub runtime_words: BTreeSet<[u64; 2]>,
    /// Every thread's instance of each `threadprivate` variable that the runtime manages, as it does for Fortran.
    pub threadprivate: Vec<Span>,
    pub diversions: Vec<Diversion>,
    /// The name of one of [`ALLOCATORS`] that the program uses.
    pub allocator: Option<String>,
}

/// A slot that led to a function of the runtime, and leads to one of this library now.
#[derive(Clone, Copy)]
pub struct Diversion {
    pub slot: Slot,
    ours: Addr,
    original: Addr,
}

impl Diversion {
    /// Makes the slot lead to the runtime again, unless its object has been unloaded.
    pub fn undo(self) -> Result<()> {
        if self.slot.get() != Some(self.ours) {
            return Ok(());
        }
        // SAFETY: the slot still exists, and led to this function at first.
        unsafe { self.slot.set(self.original) }
    }
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static NOTES: Lock<Notes> = Lock::new(Notes {
    runtime_words: BTreeSet::new(),
    threadprivate: Vec::new(),
    diversions: Vec::new(),
    allocator: None,
});

pub fn runtime() -> Option<&'static Runtime> {
    RUNTIME.get()
}

pub fn is_runtime_code(address: Addr) -> bool {
    runtime().is_some_and(|runtime| runtime.code.contains(address))
}

pub fn notes() -> Notes {
    NOTES.with(|notes| notes.clone())
}

pub fn add_runtime_words(words: &[[u64; 2]]) {
    NOTES.with(|notes| notes.runtime_words.extend(words));
}

pub fn remove_runtime_words(words: &[[u64; 2]]) {
    NOTES.with(|notes| {
        for word in words {
            notes.runtime_words.remove(word);
        }
    });
}

/// Looks for the runtime among `objects`. In a capture run, it also watches how the other objects call it.
pub fn look_in(objects: &[Object], task: &Task) -> Result<()> {
    let is_capture = task.makes_dumps();
    if runtime().is_none()
        && let Some((object, mut found)) = find_runtime(objects)
    {
        if is_capture {
            found.set_apart(object)?;
        }
        let _ = RUNTIME.set(found);
    }
    if is_capture && let Some(runtime) = runtime() {
        for object in objects.iter().filter(|object| !object.holds(runtime.code.start)) {
            runtime.watch_calls_from(object)?;
        }
    }
    Ok(())
}

fn find_runtime(objects: &[Object]) -> Option<(&Object, Runtime)> {
    // Asking an object for a symbol keeps it loaded for good, so we ask only those with a likely name.
    let mut candidates = objects.iter().filter(|object| object.file_name_has("omp"));
    candidates.find_map(|object| Some((object, Runtime::in_object(object)?)))
}

impl Runtime {
    fn in_object(object: &Object) -> Option<Self> {
        let own = |name: &CStr| object.find(name).filter(|&address| object.holds(address));
        // LLVM's runtime also has libgomp's functions.
        let fork = match own(c"__kmpc_fork_call") {
            Some(fork_call) => Fork::Llvm { fork_call, clause: own(c"__kmpc_push_num_threads")? },
            None => Fork::Gnu { parallel: own(c"GOMP_parallel")?, thread_number: own(c"omp_get_thread_num")? },
        };
        let functions =
            Functions { fork, set_threads: own(c"omp_set_num_threads")?, use_locale: objects::find(c"uselocale")? };
        let query = |name: &CStr| {
            let address = object.find(name)?;
            // SAFETY: OpenMP gives both functions that are asked for below this signature.
            Some(unsafe { std::mem::transmute::<u64, Query>(address.0) })
        };
        Some(Self {
            code: object.segments(libc::PF_X).next()?.whole_pages(),
            data: object.segments(libc::PF_W).collect(),
            functions,
            level: query(c"omp_get_level")?,
            max_threads: query(c"omp_get_max_threads")?,
            threadprivate: own(c"__kmpc_threadprivate_cached"),
            arena: None,
            imports: Vec::new(),
        })
    }

    /// Gives the runtime its arena. Its other imports are all bound now, because a replay with more threads calls more of them,
    /// and has no dynamic linker.
    fn set_apart(&mut self, object: &Object) -> Result<()> {
        self.arena = Some(Arena::create()?);
        for import in object.imports(|_| true) {
            let service = service_named(&import.name);
            if let Some(service) = service {
                self.imports.push((import.slot.at, service));
            }
            if let Some(function) = service.and_then(arena_function).or_else(|| self.unbound_target(object, &import)) {
                // SAFETY: it is the function of that name, or ours with the same contract.
                unsafe { import.slot.set(function) }?;
            }
        }
        Ok(())
    }

    /// Returns the function that one of the runtime's imports stands for, if the dynamic linker has not bound it yet.
    fn unbound_target(&self, object: &Object, import: &Import) -> Option<Addr> {
        let is_unbound = self.code.contains(import.slot.get()?);
        if is_unbound { object.target(import) } else { None }
    }

    fn watch_calls_from(&self, object: &Object) -> Result<()> {
        let watched = [
            ("__kmpc_push_num_threads", Addr::of(push_num_threads as *const ()), self.functions.fork.clause()),
            ("__kmpc_threadprivate_cached", Addr::of(threadprivate_cached as *const ()), self.threadprivate),
        ];
        for (name, ours, original) in watched {
            let Some(original) = original else { continue };
            for Import { slot, .. } in object.imports(|imported| imported == name) {
                if slot.get() != Some(ours) {
                    // SAFETY: our function has the same signature, and calls the runtime's.
                    unsafe { slot.set(ours) }?;
                    NOTES.with(|notes| notes.diversions.push(Diversion { slot, ours, original }));
                }
            }
        }
        if let Some(import) = object.imports(|name| ALLOCATORS.iter().any(|start| name.starts_with(start))).pop() {
            NOTES.with(|notes| notes.allocator = import.name.into_string().ok());
        }
        Ok(())
    }
}

fn service_named(name: &CStr) -> Option<Service> {
    match name.to_bytes() {
        b"malloc" => Some(Service::Malloc),
        b"calloc" => Some(Service::Calloc),
        b"realloc" => Some(Service::Realloc),
        b"memalign" | b"aligned_alloc" => Some(Service::AlignedAlloc),
        b"free" => Some(Service::Free),
        b"pthread_create" => Some(Service::StartThread),
        b"pthread_getattr_np" => Some(Service::DescribeThread),
        _ => None,
    }
}

fn arena_function(service: Service) -> Option<Addr> {
    let function = match service {
        Service::Malloc => malloc as *const (),
        Service::Calloc => calloc as *const (),
        Service::Realloc => realloc as *const (),
        Service::AlignedAlloc => aligned_alloc as *const (),
        Service::Free => free as *const (),
        Service::StartThread | Service::DescribeThread => return None,
    };
    Some(Addr::of(function))
}

fn arena() -> Arena {
    // SAFETY: only the functions below call this, and nothing leads to them before the arena is made.
    unsafe { Arena::existing() }
}

extern "C" fn malloc(bytes: u64) -> Addr {
    arena().allocate(bytes)
}

extern "C" fn aligned_alloc(alignment: u64, bytes: u64) -> Addr {
    arena().allocate_aligned(alignment, bytes)
}

extern "C" fn calloc(count: u64, each: u64) -> Addr {
    arena().allocate_zeroed(count, each)
}

/// # Safety
/// As for the C library's function.
unsafe extern "C" fn realloc(block: Addr, bytes: u64) -> Addr {
    if block.0 == 0 || ARENA.contains(block) {
        // SAFETY: the caller promises null or a live block.
        return unsafe { arena().resize(block, bytes) };
    }
    // SAFETY: a live block outside the arena is from the C library.
    Addr::of(unsafe { libc::realloc(block.pointer(), bytes as usize) })
}

/// # Safety
/// As for the C library's function.
unsafe extern "C" fn free(block: Addr) {
    // SAFETY: the caller gives up null or a live block, which is from the C library unless it is from the arena.
    unsafe {
        if !arena().free(block) {
            libc::free(block.pointer());
        }
    }
}

/// Notes a `num_threads` clause.
///
/// # Safety
/// As for the runtime's `__kmpc_push_num_threads`.
unsafe extern "C" fn push_num_threads(location: Addr, thread: i32, threads: i32) {
    type Original = unsafe extern "C" fn(Addr, i32, i32);
    ThreadState::current().largest_num_threads.fetch_max(threads.max(0) as u32, Relaxed);
    let original = runtime().and_then(|runtime| runtime.functions.fork.clause()).unwrap_or_default().0;
    // SAFETY: the runtime was found before any slot led here, and its function has this signature.
    unsafe { std::mem::transmute::<u64, Original>(original)(location, thread, threads) }
}

/// Notes a thread's new instance of a `threadprivate` variable. `cache` leads to null, or to a list of each thread's instance.
///
/// # Safety
/// As for the runtime's `__kmpc_threadprivate_cached`.
unsafe extern "C" fn threadprivate_cached(
    location: Addr,
    thread: i32,
    variable: Addr,
    bytes: u64,
    cache: *const *const Addr,
) -> Addr {
    type Original = unsafe extern "C" fn(Addr, i32, Addr, u64, *const *const Addr) -> Addr;
    let original = runtime().and_then(|runtime| runtime.threadprivate).unwrap_or_default().0;
    // SAFETY: the runtime reads the cache in the same way.
    let is_new = unsafe {
        let instances = cache.read_volatile();
        instances.is_null() || instances.add(thread as usize).read_volatile().0 == 0
    };
    // SAFETY: the runtime was found before any slot led here, and its function has this signature.
    let instance = unsafe { std::mem::transmute::<u64, Original>(original)(location, thread, variable, bytes, cache) };
    if is_new {
        NOTES.with(|notes| notes.threadprivate.push(Span::at(instance, bytes)));
    }
    instance
}
