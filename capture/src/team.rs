//! Stops the OpenMP runtime's idle threads, and describes them for a child that starts them again.

use crate::imports::{self, Object};
use crate::local::Local;
use crate::openmp::{self, Notes, Runtime};
use crate::{stacks, threads};
use cere_dumps_format::team::{Storage, Team, Worker};
use cere_process::arch::{Registers, THREAD_STORAGE_LIST};
use cere_process::openmp::{ARENA, in_parallel};
use cere_process::rounding::Tolerance;
use cere_process::signal::Borrowed;
use cere_process::sys::{self, Errno, Result};
use cere_process::threads::{PARK_SIGNAL, on_park};
use cere_process::{Addr, Span, SpanSet};
use std::sync::atomic::Ordering::Relaxed;

/// The size of a thread's control block where glibc does not export it, as before 2.34.
const CONTROL_BLOCK_BYTES: u32 = 2304;
const MAX_ATTEMPTS: usize = 1000;

/// The runtime's threads, which wait while this lives.
pub struct Parked {
    pub workers: Vec<&'static Local>,
    _handler: Borrowed,
}

impl Parked {
    pub fn all() -> Result<Self> {
        let mut parked = Self { workers: Vec::new(), _handler: Borrowed::new(PARK_SIGNAL, on_park, libc::SA_RESTART)? };
        threads::each(|thread| parked.workers.extend(thread.is_worker.load(Relaxed).then_some(thread)));
        parked.workers.sort_by_key(|worker| worker.lineage.load(Relaxed));
        parked.workers.iter().try_for_each(|worker| worker.berth.ask(worker.id.load(Relaxed)))?;
        parked.workers.iter().for_each(|worker| worker.berth.wait());
        Ok(parked)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        for worker in &self.workers {
            // After an error, a signal may still be on its way.
            worker.berth.wait();
            worker.berth.release();
        }
    }
}

/// A worker must stop in code that a dump holds, and with nothing in the wide registers that the C library uses.
fn portable_registers(worker: &Local, runtime: &Runtime) -> Result<Registers> {
    let own = crate::arch::own_object();
    let is_portable = |at: &Registers| {
        runtime.code.contains(at.instruction()) || (at.is_at_system_call() && !own.contains(at.instruction()))
    };
    for _ in 0..MAX_ATTEMPTS {
        if let Some(registers) = worker.berth.registers().filter(is_portable) {
            return Ok(registers);
        }
        worker.berth.release();
        std::thread::sleep(std::time::Duration::from_micros(100));
        worker.berth.ask(worker.id.load(Relaxed))?;
    }
    Err(Errno::EBUSY)
}

/// A thread that is in no parallel region, and may start one.
pub struct Leader {
    pub runtime: &'static Runtime,
    threads: u32,
    /// Of the first block: the bytes below the thread pointer, and above it.
    static_bytes: [u64; 2],
    storage: Storage,
}

/// A team as it is before the call.
#[derive(Clone)]
pub struct Gathered {
    pub team: Team,
    pub code: Span,
    /// What a dump must hold, touched or not.
    pub kept: SpanSet,
    pub allocator: Option<String>,
}

impl Leader {
    /// `starts_a_region` says that the thread is about to. The runtime then makes its threads now, as it was going to.
    pub fn of_this_thread(starts_a_region: bool) -> Option<Self> {
        let (runtime, thread) = (openmp::runtime()?, Local::current());
        let is_known = thread.is_leader.load(Relaxed) || thread.id.load(Relaxed) == sys::process_id();
        // Asking anything of a runtime that has not started would start it.
        let may_ask = starts_a_region || (is_known && !runtime.arena?.used().is_empty());
        if thread.is_worker.load(Relaxed) || !may_ask || (runtime.level)() > 0 {
            return None;
        }
        if starts_a_region {
            // SAFETY: this is a thread of the application.
            unsafe { in_parallel(runtime.functions.fork, &|_| ()) };
        }
        let (threads, objects) = ((runtime.max_threads)() as u32, imports::loaded());
        let (static_bytes, storage) = storage(&objects, thread.thread_pointer())?;
        Some(Self { runtime, threads, static_bytes, storage })
    }

    pub fn registers(&self, parked: &Parked) -> Result<Vec<Worker>> {
        let worker = |one: &&Local| {
            Ok(Worker { thread_pointer: one.thread_pointer(), registers: portable_registers(one, self.runtime)? })
        };
        parked.workers.iter().map(worker).collect()
    }

    pub fn gather(&self, workers: Vec<Worker>, parked: &Parked, notes: &Notes, number_sizes: u64) -> Gathered {
        let Self { runtime, threads, static_bytes: [below, above], storage } = self;
        let words = notes.words.iter().map(|&[start, bytes]| Span::at(Addr(start), bytes));
        let flags = storage.alone_flags.iter().map(|&flag| Span::at(flag, 1));
        let mut apart: SpanSet = runtime.data.iter().copied().chain(words).chain(flags).collect();
        let (mut kept, mut private) = (apart.clone(), SpanSet::from_iter(storage.blocks[2..].iter().copied()));
        for pointer in workers.iter().map(|one| one.thread_pointer).chain([Local::current().thread_pointer()]) {
            apart.insert(Span::at(pointer, *above));
            private.insert(Span::new(pointer - *below, pointer));
            kept.extend([Span::new(pointer - *below, pointer + *above)].into_iter().chain(storage_list(pointer)));
        }
        for (Worker { thread_pointer, registers }, &thread) in workers.iter().zip(&parked.workers) {
            apart.extend(stacks::of_thread(thread).map(|stack| Span::new(stack.start, *thread_pointer - *below)));
            kept.insert(Span::new(registers.stack(), *thread_pointer));
        }
        apart.insert(ARENA);
        notes.instances.iter().for_each(|&instance| apart.remove(instance));
        private.extend(notes.instances.iter().copied());
        kept.extend(private.iter().chain(runtime.arena.map(|arena| arena.used())));

        let team = Team {
            threads: *threads,
            has_clause: false,
            binding: cere_dumps_format::team::binding(|name| std::env::var(name).ok()),
            workers,
            functions: runtime.functions,
            imports: runtime.imports.clone(),
            runtime: apart,
            private,
            storage: storage.clone(),
            callers: Vec::new(),
            tolerance: Tolerance::usual(number_sizes & 8 != 0, number_sizes & 4 != 0),
            result: SpanSet::default(),
            first_touch: Vec::new(),
        };
        let kept = kept.iter().map(Span::whole_pages).collect();
        Gathered { team, code: runtime.code, kept, allocator: notes.allocator.clone() }
    }
}

/// glibc's list of a thread's blocks. Each entry is two words, and the one before the first has the length.
fn storage_list(thread: Addr) -> Option<Span> {
    let word = |at: Addr| {
        let mut bytes = [0; 8];
        sys::peek(at, &mut bytes).ok().map(|()| u64::from_ne_bytes(bytes))
    };
    let start = Addr(word(thread + THREAD_STORAGE_LIST)?) - 16;
    Some(Span::at(start, 16 * (word(start)? + 2)))
}

fn storage(objects: &[Object], thread: Addr) -> Option<([u64; 2], Storage)> {
    let c_library = objects.iter().find(|object| object.holds(Addr::of(libc::uselocale as *const ())))?;
    let (mut bytes, mut alignment) = (0, 0);
    // SAFETY: glibc's function stores two sizes, and its constant is one.
    let above = unsafe {
        let ask = std::mem::transmute::<u64, extern "C" fn(&mut u64, &mut u64)>;
        ask(imports::find(c"_dl_get_tls_static_info")?.0)(&mut bytes, &mut alignment);
        imports::find(c"_thread_db_sizeof_pthread").map_or(CONTROL_BLOCK_BYTES, |size| *size.pointer())
    };
    let above = u64::from(above);
    let fixed = Span::new(thread + above - bytes, thread + above);
    let later = objects.iter().filter_map(Object::thread_variables).map(|(block, _)| block);
    let blocks = [fixed, storage_list(thread)?].into_iter().chain(later.filter(|block| !fixed.contains(block.start)));
    let (library, library_image) = c_library.thread_variables()?;
    // The executable may have a copy of the flag, beside the library's own.
    let name = c"__libc_single_threaded";
    let alone_flags = imports::find(name).into_iter().chain(c_library.find(name)).collect();
    Some(([bytes - above, above], Storage { blocks: blocks.collect(), library, library_image, alone_flags }))
}
