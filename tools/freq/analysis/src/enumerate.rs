//! Counts by having the [interpreter](crate::interpreter) evaluate the branches' conditions for one warp after another.
//!
//! Thread blocks that differ only along an axis that no condition mentions behave alike, and so do such warps, so one
//! stands for all of them. The thread blocks are visited in a scattered order. The first ones are then a fair sample
//! of the cost, and a launch that cannot finish in time is given up early.

use crate::error::Error;
use crate::flow::Flow;
use crate::interpreter::{Halt, Interpreter};
use crate::launch::Launch;
use crate::tally::{Tally, Warps};
use cere_freq_kernel::Register;
use num_integer::Integer;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// After this long, the pace is known well enough to give up on it.
const TRIAL: Duration = Duration::from_millis(200);
/// We give up early on a launch that would need this many times the time that it has.
const HOPELESS_OVERRUN: f64 = 3.0;
/// A worker checks its pace after this many thread blocks.
const BLOCKS_BETWEEN_CHECKS: u64 = 16;

/// The warps of a launch that may behave differently from each other.
struct Enumeration<'a> {
    flow: &'a Flow<'a>,
    launch: &'a Launch,
    deadline: Instant,
    /// The launch's grid, with a size of one along each axis that no condition mentions.
    grid: [u64; 3],
    /// The `threadIdx` of each distinct warp's lanes, and how many warps of a thread block it stands for.
    warps: BTreeMap<Vec<[u32; 3]>, u128>,
    /// How far apart the thread blocks of two successive turns are. It is coprime to their number, so that each
    /// has one turn.
    stride: u64,
    workers: u64,
}

pub fn tally(flow: &Flow, launch: &Launch, deadline: Instant, workers: usize) -> Result<Tally, Error> {
    let enumeration = Enumeration::new(flow, launch, deadline, workers);
    let interpreters = enumeration.run_workers()?;

    let all_thread_blocks: u128 = launch.shape.grid().map(u128::from).iter().product();
    let alike = all_thread_blocks / u128::from(enumeration.thread_blocks());
    let total = |figure: &dyn Fn(&Interpreter) -> u128| {
        interpreters.iter().map(figure).sum::<u128>().checked_mul(alike).ok_or(Error::TooLarge)
    };
    let mut tally = Tally { blocks: Vec::new(), warps: Vec::new() };
    for block in 0..flow.ends.len() {
        tally.blocks.push(total(&|worker| worker.counts[block])?);
        let all = total(&|worker| worker.warps[block].all)?;
        let divergent = total(&|worker| worker.warps[block].divergent)?;
        tally.warps.push(Some(Warps { all, divergent }));
    }
    Ok(tally)
}

impl<'a> Enumeration<'a> {
    fn new(flow: &'a Flow<'a>, launch: &'a Launch, deadline: Instant, workers: usize) -> Self {
        let mut grid = launch.shape.grid().map(u64::from);
        let mut all_warps = launch.shape.warps();
        for (axis, size) in grid.iter_mut().enumerate() {
            if !flow.mentions(Register::BlockIdx, axis) {
                *size = 1;
            }
            if !flow.mentions(Register::ThreadIdx, axis) {
                for lane in all_warps.iter_mut().flatten() {
                    lane[axis] = 0;
                }
            }
        }
        let mut warps = BTreeMap::new();
        for warp in all_warps {
            *warps.entry(warp).or_default() += 1;
        }

        let thread_blocks: u64 = grid.iter().product();
        // Five eighths is close to the golden section, which spreads the turns most evenly.
        let mut strides = thread_blocks / 8 * 5 + 1..;
        let stride = strides.find(|stride| stride.gcd(&thread_blocks) == 1).expect("some number is coprime");
        let workers = (workers as u64).clamp(1, thread_blocks);
        Self { flow, launch, deadline, grid, warps, stride, workers }
    }

    fn thread_blocks(&self) -> u64 {
        self.grid.iter().product()
    }

    /// Returns each worker's interpreter, which holds its counts.
    fn run_workers(&self) -> Result<Vec<Interpreter<'a>>, Error> {
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.workers).map(|worker| scope.spawn(move || self.work(worker))).collect();
            let mut interpreters = vec![self.work(0)?];
            for other in others {
                interpreters.push(other.join().expect("a worker does not panic")?);
            }
            Ok(interpreters)
        })
    }

    fn work(&self, worker: u64) -> Result<Interpreter<'a>, Error> {
        let started = Instant::now();
        let mut interpreter = Interpreter::new(self.flow, self.launch, self.deadline);
        let turns = (worker..self.thread_blocks()).step_by(self.workers as usize);
        for (turn, done) in turns.zip(1u64..) {
            let block_index = self.block_index(turn);
            for (threads, &weight) in &self.warps {
                match interpreter.run_warp(block_index, threads, weight) {
                    Ok(()) => {}
                    Err(Halt::OutOfTime) => return Err(self.too_long()),
                    Err(Halt::Failed(error)) => return Err(error),
                }
            }
            if done % BLOCKS_BETWEEN_CHECKS == 0 && self.is_hopeless(started, done) {
                return Err(self.too_long());
            }
        }
        Ok(interpreter)
    }

    /// Returns the `blockIdx` of the thread block whose turn it is.
    fn block_index(&self, turn: u64) -> [u32; 3] {
        let index = (u128::from(turn) * u128::from(self.stride) % u128::from(self.thread_blocks())) as u64;
        let [x, y, _] = self.grid;
        [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
    }

    /// Judges the pace of a worker that has finished `done` thread blocks since it `started`.
    fn is_hopeless(&self, started: Instant, done: u64) -> bool {
        let elapsed = started.elapsed();
        let needed_seconds = elapsed.as_secs_f64() / done as f64 * (self.thread_blocks() / self.workers) as f64;
        elapsed > TRIAL && needed_seconds > HOPELESS_OVERRUN * (self.deadline - started).as_secs_f64()
    }

    fn too_long(&self) -> Error {
        let lanes: usize = self.warps.keys().map(Vec::len).sum();
        let threads = u128::from(self.thread_blocks()) * lanes as u128;
        Error::TooLong(format!("stepping through {threads} threads and their loops does not finish in time"))
    }
}
