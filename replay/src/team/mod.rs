//! Replays a parallel region on the application's own OpenMP runtime, with the application's number of threads or
//! another.
//!
//! # The problem
//!
//! A parallel region depends on more than memory. The runtime has idle threads, settings, locks and `threadprivate`
//! variables, and a fresh runtime would have none of them. The threads finish in any order, so sums differ a little
//! from call to call. Each thread has its own caches, and perhaps its own heap. And the user wants to know how the
//! region scales to numbers of threads that the application never had.
//!
//! # The approach
//!
//! The dump holds the runtime's memory and its threads' registers. The [`pool`] starts those threads again, and makes
//! new ones when the runtime asks for more. The runtime's memory is restored once and then left to it, so its threads
//! live on from call to call as they did in the application. Whenever the loader needs something done on each thread,
//! it runs a parallel region of its own on that runtime.
//!
//! Between requests the threads are parked, or they would spin on the cores that the next measurement needs. When they
//! wake, the loader puts them on cores ([`binding`]). One call shows which thread uses which pages ([`owners`]), and
//! before each timed call every thread warms its own.
//!
//! The [`result`] is compared byte by byte with the application's, and only words that turn out to be floating-point
//! [`numbers`] may differ, within a tolerance. A team of another size that allocates gets [`heaps`] of its own.

mod binding;
pub mod heaps;
mod numbers;
pub mod owners;
pub mod pool;
mod result;

pub use binding::{Binding, BindingSettings};

use crate::patch::Patch;
use crate::space::Space;
use crate::warm::Warmer;
use anyhow::{Context, Result, anyhow, ensure};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::team::Team;
use cere_process::arch::{self, BorrowedThread, RETURN};
use cere_process::sys::{self, Errno};
use cere_process::{Addr, ForeignMemory, Lock, PAGE, SpanSet};
use cere_replay_protocol::Fault;
use heaps::Heaps;
use owners::FirstUse;
use result::{Allowance, CallAgain, Expected, Experiment};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// With another number of threads, this many wrong words for each thread are only a near miss. They may be partial sums,
/// counts of calls, or a loop counter that is shared by mistake.
const NEAR_MISS_WORDS_PER_THREAD: usize = 4;
/// How many other numbers of threads may be tried, to find out whether a word is a floating-point number.
const SMALLER_TEAMS: usize = 3;

/// The pages that one thread prepares before a call.
struct Share {
    pages: SpanSet,
    warmer: Lock<Warmer>,
}

/// Bytes that each reset writes back.
struct SavedBytes {
    start: Addr,
    bytes: Vec<u8>,
}

/// The threads that replay a parallel region.
///
/// A thread has two numbers. Its *index* is the one that OpenMP gives it in the present team, and its *pool number*
/// stays the same for its whole life. The worker's first thread has 0 for both.
pub struct ReplayTeam {
    /// The relative error that the user allows, where that is more than the dump's own tolerance.
    pub user_tolerance: f64,
    captured: &'static Team,
    dump: &'static Dump,
    memory: ForeignMemory,
    binding: Binding,
    expected: Expected,
    /// While this is applied, a `num_threads` clause does nothing. libgomp gets its clauses as arguments, and so has none.
    ignore_clause: Option<Patch>,
    threads: u32,
    /// Each thread's pool number, by index.
    pool_numbers: Vec<usize>,
    /// Each thread's share, by index.
    shares: Vec<Share>,
    /// The first values of the thread-local variables of those threads that the application did not have.
    added_variables: Vec<SavedBytes>,
    heaps: Option<Heaps>,
}

fn thread_error(errno: Errno) -> anyhow::Error {
    anyhow!("cannot run the region's threads: {errno}")
}

impl ReplayTeam {
    /// Returns `None` for a serial region. This must be called before the sandbox is up, and starts no thread yet.
    pub fn new(
        codelet: &Codelet,
        dump: &'static Dump,
        space: &mut Space,
        binding: &BindingSettings,
    ) -> Result<Option<Self>> {
        let Some(captured) = &dump.team else { return Ok(None) };
        let memory = space.memory();
        let binding = Binding::of_team(captured, binding).map_err(anyhow::Error::msg)?;
        // Another number of threads takes other paths through the runtime, which may need more stack.
        space.deepen_stack(0)?;
        pool::install(captured, &dump.snapshot, memory).map_err(thread_error)?;
        let ignore_clause = captured.functions.fork.clause().map(|clause| Patch::new(memory, clause, &RETURN));
        let ignore_clause = ignore_clause.transpose().map_err(thread_error)?;
        Ok(Some(Self {
            user_tolerance: 0.0,
            captured,
            dump,
            memory,
            binding,
            expected: Expected::of(codelet, dump, space)?,
            ignore_clause,
            threads: captured.threads,
            pool_numbers: Vec::new(),
            shares: Vec::new(),
            added_variables: Vec::new(),
            heaps: None,
        }))
    }

    /// Starts the application's threads again. The sandbox must be up, so that they inherit it.
    pub fn resume(&self) -> Result<()> {
        pool::resume().map_err(thread_error)
    }

    pub fn threads(&self) -> u32 {
        self.threads
    }

    fn has_captured_size(&self) -> bool {
        self.threads == self.captured.threads
    }

    /// Runs `action` on the thread-local storage of the thread that entered the region in the application.
    fn as_thread_0(&self, action: impl FnOnce()) -> Result<()> {
        // SAFETY: This module runs only the captured runtime here, and closures that use no thread-local variable.
        let _thread =
            unsafe { BorrowedThread::enter(self.dump.snapshot.entry.thread_pointer) }.map_err(thread_error)?;
        action();
        Ok(())
    }

    /// Runs `work` on each of the team's threads, with the thread's index.
    fn on_each_thread(&self, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        // SAFETY: The dump names that function, and the storage is the captured thread's.
        self.as_thread_0(|| unsafe { self.captured.functions.fork.in_parallel(work) })
    }

    /// Makes the next calls take that many threads, whatever a clause says. It neither starts nor places any.
    pub fn ask_for(&mut self, threads: u32) -> Result<()> {
        self.threads = threads;
        self.tell_runtime(threads)
    }

    /// libgomp ends the threads that a smaller team does not need, unless that has only one. A replay cannot bring them back.
    fn can_have(&self, threads: u32) -> bool {
        !self.captured.functions.fork.is_gnu() || [1, self.captured.threads].contains(&threads)
    }

    fn tell_runtime(&self, threads: u32) -> Result<()> {
        ensure!(
            self.can_have(threads),
            "libgomp replays only with one thread or with the application's {}: run the application with OMP_NUM_THREADS={threads}",
            self.captured.threads
        );
        match &self.ignore_clause {
            Some(patch) if threads == self.captured.threads => patch.remove(),
            Some(patch) => patch.apply(),
            None => {}
        }
        // SAFETY: The dump names that function, which is `omp_set_num_threads`.
        let set_threads =
            unsafe { std::mem::transmute::<u64, extern "C" fn(i32)>(self.captured.functions.set_threads.0) };
        self.as_thread_0(|| set_threads(threads as i32))
    }

    /// Forms a team of that size. The memory must just have been reset.
    pub fn form(&mut self, threads: u32, space: &Space) -> Result<()> {
        pool::release_all();
        self.ask_for(threads)?;
        let known_threads = pool::threads().len();
        // The runtime starts any threads that it lacks in this first parallel region.
        let ids = self.gather(sys::thread_id)?;
        ensure!(
            !ids.contains(&0),
            "the application's OpenMP runtime gives no {threads} threads: see its OMP_THREAD_LIMIT"
        );
        let pool = pool::threads();
        let pool_number = |&id: &u64| pool.iter().position(|thread| thread.id == id).map_or(0, |position| position + 1);
        self.pool_numbers = ids.iter().map(pool_number).collect();
        for &span in pool[known_threads..].iter().flat_map(|thread| &thread.variables) {
            self.added_variables.push(SavedBytes { start: span.start, bytes: self.memory.to_vec(span) });
        }
        self.park();
        self.wake(None)?;
        self.provide_heaps(space)?;
        self.repeat_first_touch(space)
    }

    /// Returns what `measure` gives on each thread, by index. A thread that the runtime withholds leaves the default.
    fn gather<T: Clone + Default + Send>(&self, measure: fn() -> T) -> Result<Vec<T>> {
        let values = Lock::new(vec![T::default(); self.threads as usize]);
        self.on_each_thread(&|index| {
            let value = measure();
            values.with(|values| {
                if let Some(place) = values.get_mut(index) {
                    *place = value;
                }
            });
        })?;
        Ok(values.with(std::mem::take))
    }

    /// Gives each thread a new heap. The memory must just have been reset, and the team must have the application's
    /// size.
    pub fn use_own_heaps(&mut self, space: &mut Space) -> Result<()> {
        let heaps = Heaps::new(self.dump, space).context("the program's allocator is not glibc's")?;
        space.overlook_heaps(&heaps.library_data);
        self.heaps = Some(heaps);
        pool::announce_several_threads();
        self.wake(None)?;
        self.provide_heaps(space)
    }

    fn provide_heaps(&self, space: &Space) -> Result<()> {
        let Some(heaps) = &self.heaps else { return Ok(()) };
        let all_have_one = AtomicBool::new(true);
        self.on_each_thread(&|_| {
            if !heaps.provide(space) {
                all_have_one.store(false, Relaxed);
            }
        })?;
        ensure!(all_have_one.into_inner(), "glibc gives the threads no heaps of their own: see MALLOC_ARENA_MAX");
        Ok(())
    }

    /// Whether a team of another size than the application's runs on the application's heaps.
    pub fn borrows_heaps(&self) -> bool {
        !self.has_captured_size() && self.heaps.is_none()
    }

    /// Leads the threads to their own heaps, if they have any. This must precede each call.
    pub fn hand_out_heaps(&self) {
        if let Some(heaps) = &self.heaps {
            heaps.hand_out();
        }
    }

    /// Narrows the expected result to what the first call on new heaps has just changed.
    pub fn expect_only_what_changed(&mut self, space: &Space) {
        self.expected.keep_changed(space);
    }

    /// Lets each thread bring those pages into memory that it did in the application, so that they lie on its NUMA
    /// node.
    fn repeat_first_touch(&self, space: &Space) -> Result<()> {
        let threads = u64::from(self.threads);
        let captured_threads = u64::from(self.captured.threads);
        self.on_each_thread(&|index| {
            for &(span, captured_index) in &self.captured.first_touch {
                let pages = span.len() / PAGE;
                for (page, position) in span.pages().zip(0..) {
                    // In a larger team, several threads replace one of the application's, and share its pages in order.
                    let owner = (u64::from(captured_index) * pages + position) * threads / (captured_threads * pages);
                    if owner == index as u64 && self.captured.runtime.within(page).next().is_none() {
                        space.renew(page);
                    }
                }
            }
        })
    }

    /// Returns the pages for which it is worth learning which thread uses them.
    pub fn shared_pages(&self, space: &Space) -> SpanSet {
        let mut pages = space.steady_data();
        for span in self.captured.runtime.iter().chain(self.captured.private.iter()) {
            pages.remove(span.whole_pages());
        }
        pages
    }

    /// Gives each thread the pages that it used first. Thread 0 gets the rest of the working set.
    pub fn share_out(&mut self, first_uses: &[FirstUse]) {
        let used_first_by = |&number: &usize| -> SpanSet {
            first_uses.iter().filter(|first| first.pool_number == number).map(|first| first.pages).collect()
        };
        let mut pages: Vec<_> = self.pool_numbers.iter().map(used_first_by).collect();
        let of_others: SpanSet = pages[1..].iter().flat_map(SpanSet::iter).collect();
        pages[0] = self.dump.snapshot.working_set.iter().flat_map(|span| of_others.gaps(span)).collect();
        self.shares.clear();
        for pages in pages {
            let warmer = Warmer::new(self.dump, self.memory, pages.clone());
            self.shares.push(Share { pages, warmer: Lock::new(warmer) });
        }
    }

    /// Puts all other threads to sleep, and waits until they are.
    pub fn park(&self) {
        pool::for_each_thread(|_, thread| {
            let _ = thread.parking.ask(thread.id);
        });
        pool::for_each_thread(|_, thread| thread.parking.wait());
    }

    /// Wakes the threads on their cores. Unless they are bound, thread 0 starts on `core`. A team that is smaller than
    /// the application's leaves the other threads parked.
    pub fn wake(&self, core: Option<u32>) -> Result<()> {
        let places = self.binding.assign(self.pool_numbers.len(), core.unwrap_or_else(sys::core));
        self.confine(|index| &places[index]);
        pool::for_each_thread(|number, thread| {
            if self.threads >= self.captured.threads || self.pool_numbers.contains(&number) {
                thread.parking.release();
            }
        });
        // An empty parallel region returns once every thread is running.
        self.on_each_thread(&|_| ())?;
        if !self.binding.is_bound() {
            self.confine(|_| &self.binding.allowed);
        }
        Ok(())
    }

    /// Lets the thread with each index run only on the cores that `cores` gives for it.
    fn confine<'a>(&self, cores: impl Fn(usize) -> &'a [u32]) {
        // A core that this process may no longer use is no error. The threads are then only less well placed.
        let _ = sys::confine(0, cores(0));
        pool::for_each_thread(|number, thread| {
            if let Some(index) = self.pool_numbers.iter().position(|&other| other == number) {
                let _ = sys::confine(thread.id, cores(index));
            }
        });
    }

    /// Measures how busy each thread's core is. The threads must be awake. The list is empty if they outnumber the
    /// cores, since they then crowd each other.
    pub fn crowding(&self) -> Result<Vec<f64>> {
        if self.threads as usize > self.binding.whole_cores {
            return Ok(Vec::new());
        }
        self.gather(arch::crowding)
    }

    /// Resets the variables of the threads that the application did not have, which are in no dump.
    pub fn reset(&self) {
        for saved in &self.added_variables {
            self.memory.write(saved.start, &saved.bytes);
        }
    }

    /// Has each thread warm its own caches. Thread 0 has just reset the memory, which left the changed lines in its
    /// cache, so each other thread first writes its own once more.
    pub fn warm(&self, space: &Space, state: Warmup) -> Result<()> {
        let outcome = Lock::new(Ok(()));
        self.on_each_thread(&|index| {
            let Some(share) = self.shares.get(index) else { return };
            if index > 0 {
                space.rewrite(&share.pages);
            }
            if let Err(errno) = share.warmer.with(|warmer| warmer.warm(state)) {
                outcome.with(|outcome| *outcome = Err(errno));
            }
        })?;
        outcome.with(|outcome| *outcome).map_err(anyhow::Error::msg).context("no memory for the warm-up")
    }

    /// Compares what the last call left with the application's result. It may call the region again, and then leaves
    /// the memory as an ordinary call does.
    pub fn check(&self, space: &Space, call_again: CallAgain) -> Result<(), Fault> {
        let tolerance = self.captured.tolerance_with(self.threads).map(|own| own.half().at_least(self.user_tolerance));
        let is_as_captured = self.has_captured_size() && self.heaps.is_none();
        let larger_team = self.threads.max(self.captured.threads) as usize;
        let allowance = Allowance {
            tolerance: tolerance.unwrap_or_default(),
            ignored: if is_as_captured { &SpanSet::new() } else { &self.captured.private },
            near_miss_words: if self.has_captured_size() { 0 } else { NEAR_MISS_WORDS_PER_THREAD * larger_team },
        };
        let call = |threads, rounding| {
            pool::release_all();
            self.tell_runtime(threads)?;
            call_again(threads, rounding)
        };
        self.expected.check(space, &allowance, &Experiment { teams: self.sizes_to_experiment_with(), call: &call })
    }

    /// The region is known to work with the present number of threads and with the application's. Other numbers may
    /// hang it, so they are the last resort.
    fn sizes_to_experiment_with(&self) -> Vec<u32> {
        let mut sizes = vec![self.threads];
        if self.has_captured_size() {
            sizes.extend((1..self.threads).take(SMALLER_TEAMS));
        } else {
            sizes.push(self.captured.threads);
        }
        let available = pool::threads().len() + 1;
        sizes.retain(|&size| size == self.threads || (size as usize <= available && self.can_have(size)));
        sizes
    }
}
