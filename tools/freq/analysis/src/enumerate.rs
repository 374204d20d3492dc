//! Counts by stepping through the branches' conditions a warp at a time.
//!
//! Blocks that differ only along an axis that no condition mentions behave alike, as do such warps: one stands for all.

use crate::launch::{Launch, WARP};
use crate::nest::Step;
use crate::scalar::apply;
use crate::{Error, Flow, Tally, Warps};
use cere_dumps_format::kernel::{BlockId, Operation, Register, Source, Type, ValueId};
use num_integer::Integer;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Blocks of a kernel between two looks at the clock.
const CLOCK_STEPS: u32 = 1 << 12;
/// After this long, the pace is known well enough to give up on what would overrun the limit several times.
const TRIAL: Duration = Duration::from_millis(200);
const HOPELESS: f64 = 3.0;

/// One bit for each lane.
type Lanes = u32;

#[derive(Clone, Copy, Default)]
struct Held {
    bits: [u64; WARP],
    undefined: Lanes,
}

struct Machine<'a> {
    flow: &'a Flow<'a>,
    block: [u32; 3],
    threads: &'a [[u32; 3]],
    /// How many warps of a block this one stands for.
    weight: u128,
    values: Vec<Held>,
    /// Phis' inputs, which are all read before any is written.
    staged: Vec<Held>,
    waiting: Vec<Lanes>,
    counts: Vec<u128>,
    warps: Vec<Warps>,
    steps: u32,
    deadline: Instant,
}

pub fn tally(flow: &Flow, launch: &Launch, deadline: Instant, workers: usize) -> Result<Tally, Error> {
    let whole = launch.shape.grid();
    let grid: [u64; 3] =
        std::array::from_fn(|axis| if flow.mentions(Register::BlockIdx, axis) { whole[axis].into() } else { 1 });
    let blocks: u64 = grid.iter().product();
    let alike = whole.map(u128::from).iter().product::<u128>() / u128::from(blocks);
    let mentioned = [0, 1, 2].map(|axis| u32::from(flow.mentions(Register::ThreadIdx, axis)));
    let mut warps = BTreeMap::<Vec<[u32; 3]>, u128>::new();
    for warp in launch.shape.warps() {
        *warps
            .entry(warp.iter().map(|lane| [0, 1, 2].map(|axis| lane[axis] * mentioned[axis])).collect())
            .or_default() += 1;
    }
    let too_long = || {
        let threads = u128::from(blocks) * warps.keys().map(Vec::len).sum::<usize>() as u128;
        Error::TooLong(format!("stepping through {threads} threads and their loops does not finish in time"))
    };

    // Blocks are visited in a scattered order, so that the first ones are a fair sample of the cost.
    let stride = (blocks / 8 * 5 + 1..).find(|stride| stride.gcd(&blocks) == 1).expect("some number is coprime");
    let workers = (workers as u64).clamp(1, blocks);
    let work = |worker: u64| {
        let (started, mut machine) = (Instant::now(), Machine::new(flow, launch, deadline));
        for (turn, done) in (worker..blocks).step_by(workers as usize).zip(1u64..) {
            let index = (u128::from(turn) * u128::from(stride) % u128::from(blocks)) as u64;
            machine.block =
                [index % grid[0], index / grid[0] % grid[1], index / grid[0] / grid[1]].map(|one| one as u32);
            for (threads, &weight) in &warps {
                (machine.threads, machine.weight) = (threads, weight);
                machine.waiting[0] = Lanes::MAX >> (WARP - threads.len());
                machine.run(&flow.steps).map_err(|error| error.unwrap_or_else(too_long))?;
            }
            if done % 16 == 0 && started.elapsed() > TRIAL {
                let needed = started.elapsed().as_secs_f64() / done as f64 * (blocks / workers) as f64;
                if needed > HOPELESS * (deadline - started).as_secs_f64() {
                    return Err(too_long());
                }
            }
        }
        Ok(machine)
    };
    let machines = std::thread::scope(|scope| {
        let others: Vec<_> = (1..workers).map(|worker| scope.spawn(move || work(worker))).collect();
        let first = work(0);
        [first]
            .into_iter()
            .chain(others.into_iter().map(|other| other.join().expect("a worker does not panic")))
            .collect::<Result<Vec<_>, _>>()
    })?;
    let total = |one: &dyn Fn(&Machine) -> u128| {
        machines.iter().map(one).sum::<u128>().checked_mul(alike).ok_or(Error::TooLarge)
    };
    let mut tally = Tally { blocks: Vec::new(), warps: Vec::new() };
    for block in 0..flow.ends.len() {
        tally.blocks.push(total(&|one| one.counts[block])?);
        let (all, divergent) = (total(&|one| one.warps[block].all)?, total(&|one| one.warps[block].divergent)?);
        tally.warps.push(Some(Warps { all, divergent }));
    }
    Ok(tally)
}

fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize % WARP)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

impl Held {
    fn set(&mut self, lanes: Lanes, from: &Self) {
        if lanes == Lanes::MAX {
            *self = *from;
        } else {
            each(lanes).for_each(|lane| self.bits[lane] = from.bits[lane]);
            self.undefined = self.undefined & !lanes | from.undefined & lanes;
        }
    }

    fn equal_to(&self, bits: u64) -> Lanes {
        self.bits.iter().enumerate().fold(0, |lanes, (lane, &own)| lanes | Lanes::from(own == bits) << lane)
    }

    #[inline(always)]
    fn compute(&mut self, lanes: Lanes, operation: Operation, types: [Type; 2], operands: [&Self; 3]) {
        for lane in each(lanes) {
            match apply(
                operation,
                types[0],
                types[1],
                [operands[0].bits[lane], operands[1].bits[lane], operands[2].bits[lane]],
            ) {
                Some(bits) => self.bits[lane] = bits,
                None => self.undefined |= 1 << lane,
            }
        }
    }
}

impl<'a> Machine<'a> {
    fn new(flow: &'a Flow<'a>, launch: &'a Launch, deadline: Instant) -> Self {
        let (blocks, shape) = (flow.ends.len(), launch.shape);
        let fixed = |source: &Source| match *source {
            Source::Constant(bits) => Some(bits),
            Source::Parameter(index) => launch.arguments[index],
            Source::Register(Register::BlockDim, axis) => Some(shape.block()[axis].into()),
            Source::Register(Register::GridDim, axis) => Some(shape.grid()[axis].into()),
            _ => None,
        };
        let values = flow.kernel.values.iter().map(|value| match fixed(&value.source) {
            Some(bits) => Held { bits: [bits; WARP], undefined: 0 },
            None => Held { undefined: Lanes::MAX, ..Held::default() },
        });
        Self {
            flow,
            block: [0; 3],
            threads: &[],
            weight: 0,
            values: values.collect(),
            staged: Vec::new(),
            waiting: vec![0; blocks],
            counts: vec![0; blocks],
            warps: vec![Warps::default(); blocks],
            steps: 0,
            deadline,
        }
    }

    /// The error is `None` when time is up.
    fn run(&mut self, steps: &[Step]) -> Result<(), Option<Error>> {
        for step in steps {
            if !step.body.is_empty() {
                while self.waiting[step.head] != 0 {
                    self.run(&step.body)?;
                }
            } else if let lanes @ 1.. = std::mem::take(&mut self.waiting[step.head]) {
                self.steps = self.steps.wrapping_add(1);
                if self.steps.is_multiple_of(CLOCK_STEPS) && Instant::now() > self.deadline {
                    return Err(None);
                }
                self.counts[step.head] += self.weight * u128::from(lanes.count_ones());
                self.flow.computed[step.head].iter().for_each(|&value| self.compute(value, lanes));
                self.branch(step.head, lanes)?;
            }
        }
        Ok(())
    }

    fn compute(&mut self, id: ValueId, lanes: Lanes) {
        use Operation::*;
        let all = &self.flow.kernel.values;
        let (earlier, [result, ..]) = self.values.split_at_mut(id) else { unreachable!("the value exists") };
        let (operation, operands) = match all[id].source {
            Source::Apply(operation, ref operands) => (operation, operands),
            Source::Register(Register::BlockIdx, axis) => {
                return *result = Held { bits: [self.block[axis].into(); WARP], undefined: 0 };
            }
            Source::Register(Register::ThreadIdx, axis) => {
                result.bits.iter_mut().zip(self.threads).for_each(|(bits, thread)| *bits = thread[axis].into());
                return result.undefined = 0;
            }
            _ => return,
        };
        let types = [all[operands[0]].held, all[id].held];
        let operands @ [a, b, c] = [0, 1, 2].map(|index| &earlier[*operands.get(index).unwrap_or(&operands[0])]);
        let undefined = match operation {
            Select => a.undefined | a.equal_to(1) & b.undefined | a.equal_to(0) & c.undefined,
            _ => a.undefined | b.undefined | c.undefined,
        };
        result.undefined = result.undefined & !lanes | undefined & lanes;
        // The commonest operations get a loop of their own, with no choice inside it.
        match operation {
            Add => result.compute(lanes, Add, types, operands),
            Mul => result.compute(lanes, Mul, types, operands),
            FAdd => result.compute(lanes, FAdd, types, operands),
            FMul => result.compute(lanes, FMul, types, operands),
            Compare(sign, relation) => result.compute(lanes, Compare(sign, relation), types, operands),
            _ => result.compute(lanes, operation, types, operands),
        }
    }

    fn branch(&mut self, block: BlockId, lanes: Lanes) -> Result<(), Error> {
        let (end, mut rest) = (&self.flow.ends[block], lanes);
        if let Some(on) = end.on {
            let on = self.values[on];
            if let Some(lane) = each(on.undefined & lanes).next() {
                let place = self.flow.kernel.blocks[block].place;
                return Err(Error::Undefined { place, block: self.block, thread: self.threads[lane] });
            }
            let (mut first, mut parts) = (None, false);
            let ways = end.cases.iter().map(|&(label, to)| (on.equal_to(label), to));
            for (taken, to) in ways.chain(end.default.map(|to| (Lanes::MAX, to))) {
                if taken & rest != 0 {
                    parts |= *first.get_or_insert(to) != to;
                    self.jump(block, to, taken & rest);
                    rest &= !taken;
                }
            }
            self.warps[block].all += self.weight;
            self.warps[block].divergent += self.weight * u128::from(parts);
        } else if let Some(to) = end.default {
            self.jump(block, to, rest);
        }
        Ok(())
    }

    fn jump(&mut self, from: BlockId, to: BlockId, lanes: Lanes) {
        let inputs = self.flow.inputs(from, to);
        self.staged.clear();
        self.staged.extend(inputs.iter().map(|&(_, input)| self.values[input]));
        inputs.iter().zip(&self.staged).for_each(|(&(phi, _), input)| self.values[phi].set(lanes, input));
        self.waiting[to] |= lanes;
    }
}
