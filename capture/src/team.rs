//! Stops the OpenMP runtime's idle threads, and describes them for a child that starts them again.
//!
//! A clone has only the thread that made it, but a parallel region needs the runtime's workers. So before cloning we park the
//! workers and note their registers, their stacks and their thread-local storage.

use crate::objects::{self, Object};
use crate::openmp::{self, Notes, Runtime};
use crate::thread_state::ThreadState;
use crate::{stacks, threads};
use cere_dumps_format::team::{self, Storage, Team, Worker};
use cere_process::arch::{self, Registers, SYSTEM_CALL, THREAD_STORAGE_LIST};
use cere_process::openmp::ARENA;
use cere_process::rounding::Tolerance;
use cere_process::signal::Borrowed;
use cere_process::sys::{self, Errno, Result};
use cere_process::threads::{PARK_SIGNAL, on_park};
use cere_process::{Addr, Span, SpanSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The size of a thread's control block where glibc does not export it, as before 2.34.
const CONTROL_BLOCK_BYTES: u32 = 2304;

/// The right to clone the process, or to stop the runtime's threads. One thread has it at a time.
pub struct Turn {
    _guard: MutexGuard<'static, ()>,
}

impl Turn {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { _guard: TURN.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// While this lives, the runtime's workers wait.
pub struct Parked<'a> {
    /// They are in an order that is the same from run to run.
    pub workers: Vec<&'static ThreadState>,
    _handler: Borrowed,
    _turn: &'a Turn,
}

impl<'a> Parked<'a> {
    pub fn all(turn: &'a Turn) -> Result<Self> {
        // SAFETY: the handler is meant for this signal, and only waits.
        let handler = unsafe { Borrowed::new(PARK_SIGNAL, on_park, libc::SA_RESTART) }?;
        let mut parked = Self { workers: Vec::new(), _handler: handler, _turn: turn };
        threads::each(|thread| {
            if thread.is_worker.load(Relaxed) {
                parked.workers.push(thread);
            }
        });
        parked.workers.sort_by_key(|worker| worker.lineage.load(Relaxed));
        for &worker in &parked.workers {
            ask_to_park(worker)?;
        }
        for worker in &parked.workers {
            worker.parking_spot.wait();
        }
        Ok(parked)
    }

    /// Returns where each worker stands.
    pub fn describe(&self, runtime: &Runtime) -> Result<Vec<Worker>> {
        let mut workers = Vec::new();
        for &worker in &self.workers {
            let registers = self.resumable_registers(worker, runtime)?;
            workers.push(Worker { thread_pointer: worker.thread_pointer(), registers });
        }
        Ok(workers)
    }

    /// Lets the worker run on for a moment and parks it again, until it stands at a place from which a replay can resume it.
    fn resumable_registers(&self, worker: &'static ThreadState, runtime: &Runtime) -> Result<Registers> {
        const ATTEMPTS: usize = 1000;
        for _ in 0..ATTEMPTS {
            // SAFETY: only the holder of the turn releases workers, and that is the caller.
            if let Some(registers) = unsafe { worker.parking_spot.registers() }
                && is_resumable(registers.instruction(), runtime)
            {
                return Ok(registers);
            }
            worker.parking_spot.release();
            std::thread::sleep(Duration::from_micros(100));
            ask_to_park(worker)?;
        }
        Err(Errno::EBUSY)
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        for worker in &self.workers {
            // After an error, a signal may still be on its way.
            worker.parking_spot.wait();
            worker.parking_spot.release();
        }
    }
}

fn ask_to_park(worker: &'static ThreadState) -> Result<()> {
    worker.parking_spot.ask(worker.id.load(Relaxed))
}

/// A worker must stop in code that a dump holds, and with nothing in the wide vector registers that the C library uses.
fn is_resumable(instruction: Addr, runtime: &Runtime) -> bool {
    runtime.code.contains(instruction) || (is_at_system_call(instruction) && !arch::own_object().contains(instruction))
}

/// Whether a system call starts or ends at `instruction`.
fn is_at_system_call(instruction: Addr) -> bool {
    let mut before_and_after = [[0; SYSTEM_CALL.len()]; 2];
    let read = sys::peek(instruction - SYSTEM_CALL.len() as u64, before_and_after.as_flattened_mut());
    read.is_ok() && before_and_after.contains(&SYSTEM_CALL)
}

/// A thread that is in no parallel region, and may start one.
pub struct Leader {
    pub runtime: &'static Runtime,
    max_threads: u32,
    static_block: StaticBlock,
    storage: Storage,
    /// libgomp keeps a thread's state in that thread's static storage. This is the leader's.
    runtime_variables: Option<Span>,
}

/// A team as it is before the region's call.
pub struct TeamAtEntry {
    pub team: Team,
    pub runtime_code: Span,
    /// The pages that a dump must hold, whether or not the call touches them.
    pub always_saved: SpanSet,
    /// The name of a function by which the program gets memory from the runtime.
    pub allocator: Option<String>,
}

impl Leader {
    /// `starts_a_region` says that the calling thread is about to start a parallel region. The runtime then makes its workers
    /// now, as it was going to.
    pub fn of_this_thread(starts_a_region: bool) -> Option<Self> {
        let runtime = openmp::runtime()?;
        let thread = ThreadState::current();
        let is_known = thread.is_leader.load(Relaxed) || thread.id.load(Relaxed) == sys::process_id();
        // Asking anything of LLVM's runtime would start it. libgomp starts with the program.
        let is_gnu = runtime.functions.fork.is_gnu();
        let may_ask = starts_a_region || (is_known && (is_gnu || !runtime.arena?.used().is_empty()));
        if thread.is_worker.load(Relaxed) || !may_ask || (runtime.level)() > 0 {
            return None;
        }
        // libgomp keeps only the threads of its last team, so a region of ours would undo a `num_threads` clause.
        if starts_a_region && !(is_gnu && thread.is_leader.load(Relaxed)) {
            // SAFETY: the function is the runtime's, and this is a thread of the application.
            unsafe { runtime.functions.fork.in_parallel(&|_| ()) };
        }
        let max_threads = (runtime.max_threads)() as u32;
        let objects = objects::loaded();
        let static_block = StaticBlock::of_process()?;
        let storage = describe_storage(&objects, thread.thread_pointer(), static_block)?;
        let of_runtime = objects.iter().find(|object| object.holds(runtime.code.start)).filter(|_| is_gnu);
        let runtime_variables = of_runtime.and_then(Object::thread_variables).map(|variables| variables.instance);
        Some(Self { runtime, max_threads, static_block, storage, runtime_variables })
    }

    /// Sorts the team's memory into the runtime's, each thread's own, and the program's. `workers` describes `parked`, and
    /// `number_sizes` is from the region's switch.
    pub fn describe_team(
        &self,
        workers: Vec<Worker>,
        parked: &Parked,
        notes: &Notes,
        number_sizes: u64,
    ) -> TeamAtEntry {
        let Self { runtime, static_block, storage, .. } = self;
        let mut of_runtime: SpanSet = runtime.data.iter().copied().collect();
        of_runtime.extend(notes.runtime_words.iter().map(|&[start, bytes]| Span::at(Addr(start), bytes)));
        of_runtime.extend(storage.alone_flags.iter().map(|&flag| Span::at(flag, 1)));
        let mut always_saved = of_runtime.clone();
        // The first two blocks are the static one and the list of blocks. The others hold variables of libraries loaded later.
        let mut private: SpanSet = storage.blocks[2..].iter().copied().collect();

        let own_pointer = ThreadState::current().thread_pointer();
        for pointer in workers.iter().map(|worker| worker.thread_pointer).chain([own_pointer]) {
            of_runtime.insert(static_block.control_block(pointer));
            private.insert(static_block.variables(pointer));
            if let Some(of_leader) = self.runtime_variables {
                let variables = Span::at(pointer - (own_pointer - of_leader.start), of_leader.len());
                of_runtime.insert(variables);
                private.remove(variables);
            }
            always_saved.insert(static_block.whole(pointer));
            if let Some(list) = storage_list(pointer) {
                always_saved.insert(list);
            }
        }
        for (worker, thread) in workers.iter().zip(&parked.workers) {
            if let Some(stack) = stacks::of_thread(thread) {
                of_runtime.insert(Span::new(stack.start, static_block.variables(worker.thread_pointer).start));
            }
            always_saved.insert(Span::new(worker.registers.stack(), worker.thread_pointer));
        }
        of_runtime.insert(ARENA);
        for &instance in &notes.threadprivate {
            of_runtime.remove(instance);
            private.insert(instance);
        }
        always_saved.extend(private.iter());
        if let Some(arena) = runtime.arena {
            always_saved.insert(arena.used());
        }

        let stores = |bytes: usize| number_sizes & bytes as u64 != 0;
        let team = Team {
            threads: if runtime.functions.fork.is_gnu() { 1 + workers.len() as u32 } else { self.max_threads },
            has_clause: false,
            binding: team::binding(|name| std::env::var(name).ok()),
            workers,
            functions: runtime.functions,
            imports: runtime.imports.clone(),
            runtime: of_runtime,
            private,
            storage: storage.clone(),
            callers: Vec::new(),
            tolerance: Tolerance::usual(stores(size_of::<f64>()), stores(size_of::<f32>())),
            result: SpanSet::default(),
            first_touch: Vec::new(),
        };
        TeamAtEntry {
            team,
            runtime_code: runtime.code,
            always_saved: always_saved.iter().map(Span::whole_pages).collect(),
            allocator: notes.allocator.clone(),
        }
    }
}

/// The sizes of the block that glibc keeps around each thread pointer. The static thread-local variables lie below the pointer,
/// and the control block lies above it.
#[derive(Clone, Copy)]
struct StaticBlock {
    variable_bytes: u64,
    control_bytes: u64,
}

impl StaticBlock {
    fn of_process() -> Option<Self> {
        let get_info = objects::find(c"_dl_get_tls_static_info")?;
        let mut bytes = 0;
        let mut alignment = 0;
        // SAFETY: glibc's function stores two sizes.
        unsafe {
            std::mem::transmute::<u64, extern "C" fn(&mut u64, &mut u64)>(get_info.0)(&mut bytes, &mut alignment)
        };
        let control_bytes = u64::from(match objects::find(c"_thread_db_sizeof_pthread") {
            // SAFETY: glibc's constant is a 32-bit size.
            Some(size) => unsafe { *size.pointer::<u32>() },
            None => CONTROL_BLOCK_BYTES,
        });
        Some(Self { variable_bytes: bytes - control_bytes, control_bytes })
    }

    fn variables(self, thread_pointer: Addr) -> Span {
        Span::new(thread_pointer - self.variable_bytes, thread_pointer)
    }

    fn control_block(self, thread_pointer: Addr) -> Span {
        Span::at(thread_pointer, self.control_bytes)
    }

    fn whole(self, thread_pointer: Addr) -> Span {
        Span::new(thread_pointer - self.variable_bytes, thread_pointer + self.control_bytes)
    }
}

/// Returns glibc's list of a thread's blocks of storage, the DTV.
fn storage_list(thread_pointer: Addr) -> Option<Span> {
    const ENTRY_BYTES: u64 = 16;
    // The control block points to entry zero. The entry before that has the number of those after it.
    let start = Addr(sys::peek_word(thread_pointer + THREAD_STORAGE_LIST).ok()?) - ENTRY_BYTES;
    let entries = sys::peek_word(start).ok()? + 2;
    Some(Span::at(start, entries * ENTRY_BYTES))
}

/// Describes the calling thread's storage, from which a replay makes that of additional threads.
fn describe_storage(objects: &[Object], thread_pointer: Addr, static_block: StaticBlock) -> Option<Storage> {
    let c_library = objects.iter().find(|object| object.holds(Addr::of(libc::uselocale as *const ())))?;
    let first = static_block.whole(thread_pointer);
    let mut blocks = vec![first, storage_list(thread_pointer)?];
    for variables in objects.iter().filter_map(Object::thread_variables) {
        if !first.contains(variables.instance.start) {
            blocks.push(variables.instance);
        }
    }
    let library = c_library.thread_variables()?;
    // The executable may have a copy of this flag, beside the library's own.
    let flag = c"__libc_single_threaded";
    let alone_flags = [objects::find(flag), c_library.find(flag)].into_iter().flatten().collect();
    Some(Storage { blocks, library: library.instance, library_image: library.image, alone_flags })
}
