//! The captured runtime's threads in this process, and the functions of the C library that the loader supplies to that
//! runtime.
//!
//! The application's threads start again from their registers. When the runtime asks for more, the captured C library
//! cannot make them, since the dump lacks most of its heap. So the loader does, and gives each a copy of thread 0's
//! storage.
//!
//! The functions here run on captured storage, so they use no thread-local variable and never panic.

use crate::space::EXTRA_STACK;
use cere_dumps_format::dump::Snapshot;
use cere_dumps_format::team::{Service, Team};
use cere_process::arch::{Context, Registers, THREAD_HAS_COMPANY, THREAD_ID, thread_pointer};
use cere_process::openmp::{ARENA, Arena};
use cere_process::sys::{self, Errno, Result};
use cere_process::threads::{PARK_SIGNAL, ParkingSpot, Starter, on_park};
use cere_process::{Access, Addr, ForeignMemory, Lock, PAGE, Span, heap, sandbox, signal};
use std::sync::OnceLock;

/// A thread other than the worker's first.
pub struct Thread {
    /// The id by which the kernel knows the thread.
    pub id: u64,
    pub parking: ParkingSpot,
    /// The thread-local variables of a thread that the application did not have. No dump resets them.
    pub variables: Vec<Span>,
}

struct Pool {
    team: &'static Team,
    /// The thread pointer of thread 0.
    first_pointer: Addr,
    starter: Starter,
    memory: ForeignMemory,
}

/// The thread-local storage of a new thread.
struct NewStorage {
    thread_pointer: Addr,
    variables: Vec<Span>,
}

static POOL: OnceLock<Pool> = OnceLock::new();
/// The threads in order of their pool numbers, which start at 1.
static THREADS: Lock<Vec<&'static Thread>> = Lock::new(Vec::new());

pub fn threads() -> Vec<&'static Thread> {
    THREADS.with(|threads| threads.clone())
}

/// Calls `action` with each thread's pool number and the thread.
pub fn for_each_thread(action: impl Fn(usize, &'static Thread)) {
    THREADS.with(|threads| {
        for (&thread, number) in threads.iter().zip(1..) {
            action(number, thread);
        }
    });
}

/// Lets every parked thread go on.
pub fn release_all() {
    for_each_thread(|_, thread| thread.parking.release());
}

/// Returns the pool number of the thread that a signal has interrupted.
pub fn number_of(context: &Context) -> usize {
    POOL.get().map_or(0, |pool| pool.starter.number_of(context))
}

/// Points the captured runtime's imports at our functions. This must be called before the sandbox is up.
pub fn install(team: &'static Team, snapshot: &Snapshot, memory: ForeignMemory) -> Result<()> {
    let _ = POOL.set(Pool { team, first_pointer: snapshot.entry.thread_pointer, starter: Starter::new()?, memory });
    for &(slot, service) in &team.imports {
        let function = Addr::of(match service {
            Service::Malloc => malloc as *const (),
            Service::Calloc => calloc as *const (),
            Service::Realloc => realloc as *const (),
            Service::AlignedAlloc => aligned_alloc as *const (),
            Service::Free => free as *const (),
            Service::StartThread => start_thread as *const (),
            Service::DescribeThread => describe_thread as *const (),
        });
        if !matches!(service, Service::StartThread | Service::DescribeThread) {
            // SAFETY: The function has the signature of the one that the slot stands for, and no thread is running yet.
            unsafe { arena().redirect(slot, function) };
        }
        let mapping = snapshot.mapping_at(slot);
        memory.protect(Span::page_of(slot), Access::READ_WRITE)?;
        memory.set_word(slot, function.0);
        memory.protect(Span::page_of(slot), mapping.map_or(Access::READ, |mapping| mapping.access))?;
    }
    // SAFETY: The handler only waits, uses no thread-local storage, and leaves the context as it is.
    unsafe { signal::handle(PARK_SIGNAL, on_park, libc::SA_RESTART | libc::SA_ONSTACK) }
}

/// Starts the application's threads again. The sandbox must be up, so that they inherit it.
pub fn resume() -> Result<()> {
    let pool = POOL.get().ok_or(Errno::EINVAL)?;
    for worker in &pool.team.workers {
        pool.start(&worker.registers, worker.thread_pointer, Vec::new())?;
    }
    Ok(())
}

/// Tells the captured C library that the process has several threads, so that it takes its locks.
pub fn announce_several_threads() {
    let Some(pool) = POOL.get() else { return };
    for &flag in &pool.team.storage.alone_flags {
        pool.memory.write(flag, &[0]);
    }
    pool.memory.write(pool.first_pointer + THREAD_HAS_COMPANY, &1u32.to_ne_bytes());
}

/// Gives one thread's variables in the C library the values of a new thread. That thread must then call
/// [`use_global_locale`].
pub fn renew_library_variables(variables: Span) {
    let Some(pool) = POOL.get() else { return };
    pool.memory.fill(variables, 0);
    pool.memory.copy(pool.team.storage.library_image, variables.start);
}

/// Sets up the calling thread's pointers to the tables that `isalpha` and its like use.
pub fn use_global_locale() {
    const GLOBAL_LOCALE: i64 = -1;
    let Some(pool) = POOL.get() else { return };
    // SAFETY: The dump names that function, which is `uselocale`.
    let use_locale = unsafe { std::mem::transmute::<u64, extern "C" fn(i64)>(pool.team.functions.use_locale.0) };
    use_locale(GLOBAL_LOCALE);
}

impl Pool {
    fn start(&self, registers: &Registers, thread_pointer: Addr, variables: Vec<Span>) -> Result<()> {
        let blocked = signal::all_but(&sandbox::SIGNALS) & signal::all_but(&[PARK_SIGNAL]);
        THREADS.with(|threads| {
            // SAFETY: The registers and the storage come from the dump or were just made, and the list gives a new
            // number.
            let id = unsafe { self.starter.start(threads.len() + 1, registers, thread_pointer, blocked) }?;
            threads.push(Box::leak(Box::new(Thread { id, parking: ParkingSpot::default(), variables })));
            Ok(())
        })
    }

    /// Copies thread 0's storage for a new thread. Each word that points into the storage is made to point into the
    /// copy.
    fn copy_storage(&self) -> Result<NewStorage> {
        let storage = &self.team.storage;
        let mut copies = Vec::new();
        for block in &storage.blocks {
            // The same offset in a page keeps the variables aligned.
            let pages = heap::pages(block.len() + PAGE)?;
            copies.push(Span::at(pages.start + block.start.0 % PAGE, block.len()));
        }
        let in_copy = |address: Addr| {
            let holder = storage.blocks.iter().zip(&copies).find(|(block, _)| block.contains(address));
            holder.map_or(address, |(block, copy)| copy.start + (address - block.start))
        };

        // The control block has one of the flags that this sets, so it must be set before it is copied.
        announce_several_threads();
        for (&block, copy) in storage.blocks.iter().zip(&copies) {
            self.memory.copy(block, copy.start);
            let aligned = Span::new(Addr(copy.start.0.next_multiple_of(8)), copy.end);
            for word in aligned.pieces(8).filter(|word| word.len() == 8) {
                let value = Addr(self.memory.word(word.start));
                self.memory.set_word(word.start, in_copy(value).0);
            }
        }
        // Two threads must not share `malloc`'s cache.
        renew_library_variables(Span::at(in_copy(storage.library.start), storage.library.len()));

        // The first block has variables below the thread pointer, and the second is glibc's list of blocks.
        let thread_pointer = in_copy(self.first_pointer);
        let first_block = copies.first().ok_or(Errno::EINVAL)?;
        let mut variables: Vec<_> = copies.iter().skip(2).copied().collect();
        variables.push(Span::new(first_block.start, thread_pointer));
        Ok(NewStorage { thread_pointer, variables })
    }
}

/// What a new thread is to run.
struct Task {
    function: extern "C" fn(Addr),
    argument: Addr,
    memory: ForeignMemory,
}

extern "C" fn run_task(task: &'static Task) -> ! {
    task.memory.write(thread_pointer() + THREAD_ID, &(sys::thread_id() as u32).to_ne_bytes());
    use_global_locale();
    (task.function)(task.argument);
    sys::exit(1)
}

/// Stands in for `pthread_create`.
extern "C" fn start_thread(
    handle: &mut Addr,
    attributes: &libc::pthread_attr_t,
    function: extern "C" fn(Addr),
    argument: Addr,
) -> i32 {
    let mut stack_bytes = 0;
    // SAFETY: Every glibc lays the attributes out alike, and the runtime has set the size, so this only reads a field.
    unsafe { libc::pthread_attr_getstacksize(attributes, &raw mut stack_bytes) };
    match start_new_thread(handle, stack_bytes as u64, function, argument) {
        Ok(()) => 0,
        Err(errno) => errno.into_raw(),
    }
}

fn start_new_thread(handle: &mut Addr, stack_bytes: u64, function: extern "C" fn(Addr), argument: Addr) -> Result<()> {
    let pool = POOL.get().ok_or(Errno::EINVAL)?;
    let storage = pool.copy_storage()?;
    let task = Box::leak(Box::new(Task { function, argument, memory: pool.memory }));
    // glibc's `pthread_t` is the thread pointer.
    *handle = storage.thread_pointer;
    let stack = heap::pages(stack_bytes + EXTRA_STACK)?;
    pool.start(&Registers::calling(run_task, task, stack), storage.thread_pointer, storage.variables)
}

/// Stands in for `pthread_getattr_np`. It leaves the attributes empty, and the runtime then finds a stack's bounds as
/// it grows.
extern "C" fn describe_thread() -> i32 {
    0
}

/// Returns the heap that the runtime had to itself in the application.
fn arena() -> Arena {
    // SAFETY: Only a dump with a team gets here, and such a dump has the arena.
    unsafe { Arena::existing() }
}

extern "C" fn malloc(bytes: u64) -> Addr {
    arena().allocate(bytes)
}

extern "C" fn aligned_alloc(alignment: u64, bytes: u64) -> Addr {
    arena().allocate_aligned(alignment, bytes)
}

extern "C" fn calloc(count: u64, bytes_each: u64) -> Addr {
    arena().allocate_zeroed(count, bytes_each)
}

/// A block that the C library allocated cannot be resized here, so that fails.
unsafe extern "C" fn realloc(block: Addr, bytes: u64) -> Addr {
    if block != Addr(0) && !ARENA.contains(block) {
        return Addr(0);
    }
    // SAFETY: The runtime keeps C's contract for `realloc`.
    unsafe { arena().resize(block, bytes) }
}

unsafe extern "C" fn free(block: Addr) {
    // SAFETY: The runtime keeps C's contract for `free`.
    unsafe { arena().free(block) };
}
