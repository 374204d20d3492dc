//! The captured runtime's threads in this process, and the functions that the loader supplies to that runtime.
//!
//! The application's threads start again from their registers. When the runtime asks for more, each new one gets a copy
//! of thread 0's storage: the captured C library could not make a thread, since the dump lacks most of its heap. The
//! functions here run on captured storage, so they use no thread-local variable and never panic.

use crate::space::EXTRA_STACK;
use cere_dumps_format::team::{Service, Storage, Team};
use cere_process::arch::{Context, Registers, THREAD_HAS_COMPANY, THREAD_ID};
use cere_process::openmp::Arena;
use cere_process::sys::{self, Errno, Result};
use cere_process::threads::{PARK_SIGNAL, ParkingSpot, Starter, on_park};
use cere_process::{Access, Addr, ForeignMemory, Lock, PAGE, Span, heap, sandbox, signal};
use std::sync::OnceLock;

pub struct Member {
    /// The kernel's.
    pub id: u64,
    pub berth: ParkingSpot,
    /// For a thread that the application did not have: its variables, which no dump resets.
    pub variables: Vec<Span>,
}

struct Pool {
    team: &'static Team,
    first_pointer: Addr,
    starter: Starter,
    memory: ForeignMemory,
}

static POOL: OnceLock<Pool> = OnceLock::new();
/// By number, from 1.
static MEMBERS: Lock<Vec<&'static Member>> = Lock::new(Vec::new());

pub fn members() -> Vec<&'static Member> {
    MEMBERS.with(|members| members.clone())
}

pub fn each_member(action: impl Fn(usize, &'static Member)) {
    MEMBERS.with(|members| members.iter().zip(1..).for_each(|(member, number)| action(number, member)));
}

/// The number of the thread that a signal interrupted.
pub fn number_of(context: &Context) -> usize {
    POOL.get().map_or(0, |pool| pool.starter.number_of(context))
}

/// Before the sandbox. `access` tells what an address allows.
pub fn install(
    team: &'static Team,
    first_pointer: Addr,
    memory: ForeignMemory,
    access: impl Fn(Addr) -> Access,
) -> Result<()> {
    let _ = POOL.set(Pool { team, first_pointer, starter: Starter::new()?, memory });
    for &(slot, service) in &team.imports {
        let function = match service {
            Service::Malloc => malloc as *const (),
            Service::Calloc => calloc as *const (),
            Service::Realloc => realloc as *const (),
            Service::Free => free as *const (),
            Service::StartThread => start_thread as *const (),
            Service::DescribeThread => describe_thread as *const (),
        };
        if !matches!(service, Service::StartThread | Service::DescribeThread) {
            // SAFETY: the dump holds the slot, our function has the same contract, and no thread has started yet.
            unsafe { arena().redirect(slot, Addr::of(function)) };
        }
        memory.protect(Span::page_of(slot), Access::READ_WRITE)?;
        memory.write(slot, &Addr::of(function).0.to_ne_bytes());
        memory.protect(Span::page_of(slot), access(slot))?;
    }
    // SAFETY: the handler is meant for this signal, and only waits.
    unsafe { signal::handle(PARK_SIGNAL, on_park, libc::SA_RESTART | libc::SA_ONSTACK) }
}

/// Inside the sandbox, which the threads inherit.
pub fn resume() -> Result<()> {
    let pool = POOL.get().ok_or(Errno::EINVAL)?;
    pool.team.workers.iter().try_for_each(|worker| pool.start(&worker.registers, worker.thread_pointer, Vec::new()))
}

/// Tells the C library that the process has several threads.
pub fn announce_company() {
    let Some(Pool { team, first_pointer, memory, .. }) = POOL.get() else { return };
    team.storage.alone_flags.iter().for_each(|&flag| memory.write(flag, &[0]));
    memory.write(*first_pointer + THREAD_HAS_COMPANY, &1u32.to_ne_bytes());
}

/// Makes one thread's variables in the C library those of a new thread, which must then call [`use_global_locale`].
pub fn renew_library_variables(variables: Span) {
    let Some(Pool { team, memory, .. }) = POOL.get() else { return };
    memory.fill(variables, 0);
    memory.copy(team.storage.library_image, variables.start);
}

/// Fills in the calling thread's tables of letters.
pub fn use_global_locale() {
    const GLOBAL_LOCALE: i64 = -1;
    let Some(pool) = POOL.get() else { return };
    // SAFETY: that is the captured `uselocale`.
    unsafe { std::mem::transmute::<u64, extern "C" fn(i64)>(pool.team.functions.use_locale.0)(GLOBAL_LOCALE) };
}

impl Pool {
    fn start(&self, registers: &Registers, pointer: Addr, variables: Vec<Span>) -> Result<()> {
        let blocked = signal::all_but(&sandbox::SIGNALS) & signal::all_but(&[PARK_SIGNAL]);
        MEMBERS.with(|members| {
            // SAFETY: the registers and the storage are from the dump, or were just made, and the list gives the number.
            let id = unsafe { self.starter.start(members.len() + 1, registers, pointer, blocked) }?;
            members.push(Box::leak(Box::new(Member { id, berth: ParkingSpot::default(), variables })));
            Ok(())
        })
    }

    /// Returns the new thread's pointer, and where its variables are.
    fn copy_storage(&self) -> Result<(Addr, Vec<Span>)> {
        let (Storage { blocks, library, .. }, memory) = (&self.team.storage, self.memory);
        let place = |block: &Span| Ok(heap::pages(block.len() + PAGE)?.start + block.start.0 % PAGE);
        let places = blocks.iter().map(place).collect::<Result<Vec<_>>>()?;
        let moved = |address: Addr| {
            let holder = blocks.iter().zip(&places).find(|(block, _)| block.contains(address));
            holder.map_or(address, |(block, &place)| place + (address - block.start))
        };
        announce_company();
        for (&block, &place) in blocks.iter().zip(&places) {
            memory.copy(block, place);
            for word in Span::new(Addr(place.0.next_multiple_of(8)), place + block.len())
                .pieces(8)
                .filter(|word| word.len() == 8)
            {
                let value = memory.word(word.start);
                memory.write(word.start, &moved(Addr(value)).0.to_ne_bytes());
            }
        }
        // Two threads must not share `malloc`'s cache.
        renew_library_variables(Span::at(moved(library.start), library.len()));

        let (pointer, first) = (moved(self.first_pointer), *places.first().ok_or(Errno::EINVAL)?);
        let later = blocks.iter().zip(&places).skip(2).map(|(block, &place)| Span::at(place, block.len()));
        Ok((pointer, later.chain([Span::new(first, pointer)]).collect()))
    }
}

struct Birth {
    function: extern "C" fn(Addr),
    argument: Addr,
    pool: &'static Pool,
}

extern "C" fn start_thread(
    handle: &mut Addr,
    attributes: &libc::pthread_attr_t,
    function: extern "C" fn(Addr),
    argument: Addr,
) -> i32 {
    extern "C" fn begin(&Birth { function, argument, pool }: &'static Birth) -> ! {
        pool.memory.write(cere_process::arch::thread_pointer() + THREAD_ID, &(sys::thread_id() as u32).to_ne_bytes());
        use_global_locale();
        function(argument);
        sys::exit(1)
    }
    let mut stack_bytes = 0;
    // SAFETY: every glibc lays the attributes out alike, and the runtime has set the size, so this only reads a field.
    unsafe { libc::pthread_attr_getstacksize(attributes, &raw mut stack_bytes) };
    let mut start = || {
        let pool = POOL.get().ok_or(Errno::EINVAL)?;
        let ((pointer, variables), birth) =
            (pool.copy_storage()?, Box::leak(Box::new(Birth { function, argument, pool })));
        *handle = pointer;
        pool.start(
            &Registers::calling(begin, birth, heap::pages(stack_bytes as u64 + EXTRA_STACK)?),
            pointer,
            variables,
        )
    };
    start().map_or_else(|errno| errno.into_raw(), |()| 0)
}

/// With the attributes left empty, the runtime finds a stack's bounds as it grows.
extern "C" fn describe_thread() -> i32 {
    0
}

fn arena() -> Arena {
    // SAFETY: only the captured runtime calls the functions below, and its dump has the arena.
    unsafe { Arena::existing() }
}

extern "C" fn malloc(bytes: u64) -> Addr {
    arena().allocate(bytes)
}

extern "C" fn calloc(count: u64, each: u64) -> Addr {
    arena().allocate_zeroed(count, each)
}

extern "C" fn realloc(block: Addr, bytes: u64) -> Addr {
    if block.0 == 0 || cere_process::openmp::ARENA.contains(block) {
        // SAFETY: the runtime passes null or a live block.
        unsafe { arena().resize(block, bytes) }
    } else {
        Addr(0)
    }
}

extern "C" fn free(block: Addr) {
    // SAFETY: the runtime gives up a live block.
    unsafe { arena().free(block) };
}
