//! Replays a region on the application's own OpenMP runtime, with the application's number of threads or another.
//!
//! The runtime's memory is restored once and then left to it, so its threads live on from call to call as they did in
//! the application. Between requests they are parked, or they would spin on the cores that the next measurement needs.

mod affinity;
pub mod heaps;
mod numbers;
pub mod owners;
pub mod places;
pub mod pool;
mod result;

use crate::patch::Patch;
use crate::space::Space;
use crate::warm::Warmer;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::team::Team;
use cere_process::arch::{self, BorrowedThread, RETURN};
use cere_process::openmp::in_parallel;
use cere_process::sys::{self, Errno};
use cere_process::{Access, Addr, ForeignMemory, Lock, Span, SpanSet};
use cere_replay_protocol::Fault;
use heaps::Heaps;
use places::Binding;
use result::{CallAgain, Expected, Experiment};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Words that depend on the number of threads: a partial sum, a count of calls, a loop counter that is shared by mistake.
const BLEMISHES_A_THREAD: usize = 4;
/// How many other numbers of threads may be tried, to find out whether a word is a floating-point number.
const SMALLER_TEAMS: usize = 3;

/// One thread's part in preparing a call.
struct Share {
    pages: SpanSet,
    warmer: Lock<Warmer>,
}

pub struct Crew {
    pub team: &'static Team,
    dump: &'static Dump,
    memory: ForeignMemory,
    binding: Binding,
    expected: Expected,
    /// Makes a `num_threads` clause do nothing.
    no_clause: Patch,
    pub threads: u32,
    /// What the user allows beyond the dump's own tolerance.
    pub leeway: f64,
    /// Each thread's number in the pool.
    seats: Vec<usize>,
    shares: Vec<Share>,
    /// The variables of the threads that the application did not have, as they were at first.
    added_variables: Vec<(Addr, Vec<u8>)>,
    heaps: Option<Heaps>,
}

fn failed(errno: Errno) -> anyhow::Error {
    anyhow::anyhow!("cannot run the region's threads: {errno}")
}

impl Crew {
    /// Before the sandbox. `None` for a serial region.
    pub fn new(
        codelet: &Codelet,
        dump: &'static Dump,
        space: &mut Space,
        binding: &[Option<String>; 2],
    ) -> Result<Option<Self>> {
        let (Some(team), memory) = (&dump.team, space.memory()) else { return Ok(None) };
        let binding = Binding::of_team(team, binding).map_err(anyhow::Error::msg)?;
        // Another number of threads takes other paths through the runtime.
        space.deepen_stack(0)?;
        let access =
            |at| dump.snapshot.mappings.iter().find(|one| one.span.contains(at)).map_or(Access::READ, |one| one.access);
        pool::install(team, dump.snapshot.entry.thread_pointer, memory, access).map_err(failed)?;
        let no_clause = Patch::new(memory, team.functions.clause, &RETURN).map_err(failed)?;
        let (expected, threads) = (Expected::of(codelet, dump, space)?, team.threads);
        let (leeway, seats, shares, added_variables, heaps) = Default::default();
        Ok(Some(Self {
            team,
            dump,
            memory,
            binding,
            expected,
            no_clause,
            threads,
            leeway,
            seats,
            shares,
            added_variables,
            heaps,
        }))
    }

    /// Inside the sandbox.
    pub fn resume(&self) -> Result<()> {
        pool::resume().map_err(failed)
    }

    fn as_thread_0(&self, action: impl FnOnce()) -> Result<()> {
        // SAFETY: all that this module runs here is the captured runtime, and closures without thread-local variables.
        let _thread = unsafe { BorrowedThread::enter(self.dump.snapshot.entry.thread_pointer) }.map_err(failed)?;
        action();
        Ok(())
    }

    /// Runs `work` on each of the team's threads.
    fn each(&self, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        // SAFETY: the dump names that function, and the storage is the captured thread's.
        self.as_thread_0(|| unsafe { in_parallel(self.team.functions.fork, work) })
    }

    /// Has the next regions take that many threads, whatever a clause says. It neither starts nor places any.
    pub fn ask_for(&mut self, threads: u32) -> Result<()> {
        self.threads = threads;
        self.tell_runtime(threads)
    }

    fn tell_runtime(&self, threads: u32) -> Result<()> {
        self.no_clause.set(threads != self.team.threads);
        // SAFETY: the dump names that function.
        let set = unsafe { std::mem::transmute::<u64, extern "C" fn(i32)>(self.team.functions.set_threads.0) };
        self.as_thread_0(|| set(threads as i32))
    }

    /// Forms a team of that size, straight after a reset.
    pub fn seat(&mut self, threads: u32, space: &Space) -> Result<()> {
        pool::each_member(|_, member| member.berth.release());
        self.ask_for(threads)?;
        let (known, ids) = (pool::members().len(), Lock::new(vec![0; threads as usize]));
        self.each(&|index| _ = ids.with(|ids| ids.get_mut(index).map(|id| *id = sys::thread_id())))?;
        let (ids, members) = (ids.with(std::mem::take), pool::members());
        ensure!(
            !ids.contains(&0),
            "the application's OpenMP runtime gives no {threads} threads: see its OMP_THREAD_LIMIT"
        );
        self.seats =
            ids.iter().map(|id| members.iter().position(|member| member.id == *id).map_or(0, |at| at + 1)).collect();
        let added = members[known..].iter().flat_map(|member| &member.variables);
        self.added_variables.extend(added.map(|&span| (span.start, self.memory.to_vec(span))));
        self.rest();
        self.wake(None)?;
        self.provide_heaps(space)?;
        self.touch_first(space)
    }

    /// Straight after a reset, with the application's number of threads.
    pub fn use_own_heaps(&mut self, space: &mut Space) -> Result<()> {
        let heaps = Heaps::new(self.dump, space).context("the program's allocator is not glibc's")?;
        space.overlook_heaps(&heaps.library_data);
        self.heaps = Some(heaps);
        pool::announce_company();
        self.wake(None)?;
        self.provide_heaps(space)
    }

    fn provide_heaps(&self, space: &Space) -> Result<()> {
        let (Some(heaps), is_lacking) = (&self.heaps, AtomicBool::new(false)) else { return Ok(()) };
        self.each(&|_| _ = is_lacking.fetch_or(!heaps.provide(space), Relaxed))?;
        ensure!(!is_lacking.into_inner(), "glibc gives the threads no heaps of their own: see MALLOC_ARENA_MAX");
        Ok(())
    }

    /// Whether other threads than the application's run on the application's heaps.
    pub fn borrows_heaps(&self) -> bool {
        self.threads != self.team.threads && self.heaps.is_none()
    }

    /// Before each call.
    pub fn hand_out_heaps(&self) {
        self.heaps.iter().for_each(Heaps::hand_out);
    }

    /// After the first call on new heaps.
    pub fn expect_only_what_changed(&mut self, space: &Space) {
        self.expected.keep_changed(space);
    }

    /// Lets each thread bring the pages into memory that it, or its like, did in the application.
    fn touch_first(&self, space: &Space) -> Result<()> {
        let (runtime, captured) = (&self.team.runtime, u64::from(self.team.threads));
        self.each(&|index| {
            for &(span, thread) in &self.team.first_touch {
                // With more threads, each of the application's is replaced by several, which share its pages in order.
                let pages = span.len() / cere_process::PAGE;
                let heir = |position: u64| {
                    (u64::from(thread) * pages + position) * u64::from(self.threads) / (captured * pages)
                };
                let own = span.pages().zip(0..).filter(|&(_, position)| heir(position) == index as u64);
                own.map(|(page, _)| page)
                    .filter(|&page| runtime.within(page).next().is_none())
                    .for_each(|page| space.renew(page));
            }
        })
    }

    /// The pages whose threads are worth learning.
    pub fn shared_pages(&self, space: &Space) -> SpanSet {
        let mut pages = space.steady_data();
        self.team.runtime.iter().chain(self.team.private.iter()).for_each(|span| pages.remove(span.whole_pages()));
        pages
    }

    /// `found` has the pages that each number of the pool touched first.
    pub fn share_out(&mut self, found: &[(Span, usize)]) {
        let of = |&seat: &usize| found.iter().filter(|one| one.1 == seat).map(|one| one.0).collect::<SpanSet>();
        let mut pages: Vec<_> = self.seats.iter().map(of).collect();
        let taken: SpanSet = pages[1..].iter().flat_map(SpanSet::iter).collect();
        pages[0] = self.dump.snapshot.working_set.iter().flat_map(|span| taken.gaps(span)).collect();
        let share =
            |pages: SpanSet| Share { warmer: Lock::new(Warmer::of_part(self.dump, self.memory, pages.clone())), pages };
        self.shares = pages.into_iter().map(share).collect();
    }

    pub fn rest(&self) {
        pool::each_member(|_, member| _ = member.berth.ask(member.id));
        pool::each_member(|_, member| member.berth.wait());
    }

    /// Puts the threads on their cores, the first on `core` unless they are bound. A smaller team than the application's
    /// leaves the others parked.
    pub fn wake(&self, core: Option<u32>) -> Result<()> {
        let places = self.binding.assign(self.seats.len(), core.unwrap_or_else(sys::core));
        // A core that has since left our set is no error: the threads are only less well placed.
        let confine = |cores: &dyn Fn(usize) -> Vec<u32>| {
            let _ = sys::confine(0, &cores(0));
            pool::each_member(|number, member| {
                let index = self.seats.iter().position(|&seat| seat == number);
                index.into_iter().for_each(|index| _ = sys::confine(member.id, &cores(index)));
            });
        };
        confine(&|index| places[index].clone());
        let is_needed = |number| self.threads >= self.team.threads || self.seats.contains(&number);
        pool::each_member(|number, member| _ = is_needed(number).then(|| member.berth.release()));
        self.each(&|_| ())?;
        if !self.binding.is_bound() {
            confine(&|_| self.binding.allowed.clone());
        }
        Ok(())
    }

    /// Each thread's, while they are awake. None where they outnumber the cores, and so crowd each other.
    pub fn crowding(&self) -> Result<Vec<f64>> {
        if self.threads as usize > self.binding.whole_cores {
            return Ok(Vec::new());
        }
        let all = Lock::new(vec![0.0; self.threads as usize]);
        self.each(&|index| {
            let own = arch::crowding();
            all.with(|all| all.get_mut(index).map(|place| *place = own));
        })?;
        Ok(all.with(std::mem::take))
    }

    pub fn reset(&self) {
        self.added_variables.iter().for_each(|(start, bytes)| self.memory.write(*start, bytes));
    }

    /// After a reset by thread 0: each thread writes its own results back once more, and warms its own caches.
    pub fn warm(&self, space: &Space, state: Warmup) -> Result<()> {
        let failure = Lock::new(Ok(()));
        self.each(&|index| {
            let Some(Share { pages, warmer }) = self.shares.get(index) else { return };
            if index > 0 {
                space.rewrite(pages);
            }
            if let Err(errno) = warmer.with(|warmer| warmer.warm(state)) {
                failure.with(|failure| *failure = Err(errno));
            }
        })?;
        failure.with(|failure| *failure).map_err(anyhow::Error::msg).context("no memory for the warm-up")
    }

    /// After a call. It may call the region again, and then leaves the memory as that call did.
    pub fn check(&self, space: &Space, call_again: CallAgain) -> Result<(), Fault> {
        let tolerance = self.team.tolerance_with(self.threads).map(|own| own.half().at_least(self.leeway));
        let is_other = self.threads != self.team.threads;
        let ignored = if is_other || self.heaps.is_some() { &self.team.private } else { &SpanSet::new() };
        let blemishes = usize::from(is_other) * BLEMISHES_A_THREAD * self.threads.max(self.team.threads) as usize;
        let call = |threads, mode| {
            pool::each_member(|_, member| member.berth.release());
            self.tell_runtime(threads)?;
            call_again(threads, mode)
        };
        // The region is known to work with the application's number. Others may hang it, so they are the last resort.
        let others = if is_other { vec![self.team.threads] } else { (1..self.threads).take(SMALLER_TEAMS).collect() };
        let has_threads = |&threads: &u32| threads as usize <= pool::members().len() + 1;
        let teams = [self.threads].into_iter().chain(others.into_iter().filter(has_threads)).collect();
        self.expected.check(
            space,
            tolerance.unwrap_or_default(),
            ignored,
            blemishes,
            &Experiment { teams, call: &call },
        )
    }
}
