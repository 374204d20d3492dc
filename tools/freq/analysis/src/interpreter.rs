//! Runs a kernel's static flow for one warp at a time, and counts the blocks and branches that it goes through.
//!
//! As on a GPU, the lanes of a warp run in step. The lanes that have jumped to a block wait there until the block's
//! turn comes in the flow's order, so lanes that have parted meet again as early as they can.

use crate::error::Error;
use crate::flow::Flow;
use crate::launch::{Launch, WARP};
use crate::nest::Step;
use crate::scalar::apply;
use crate::tally::Warps;
use cere_freq_kernel::{BlockId, Operation, Register, Source, Type, ValueId};
use std::time::Instant;

/// The interpreter runs this many blocks between two looks at the clock.
const BLOCKS_BETWEEN_CLOCKS: u32 = 1 << 12;

/// A set of a warp's lanes, with one bit for each.
type Lanes = u32;

/// Why a warp did not reach the kernel's end.
pub enum Halt {
    OutOfTime,
    Failed(Error),
}

/// One value of the kernel, in each lane of a warp.
#[derive(Clone, Copy)]
struct WarpValue {
    bits: [u64; WARP],
    /// The lanes in which the value is undefined. That is an error only if one of them branches on it.
    undefined: Lanes,
}

pub struct Interpreter<'a> {
    /// How often each block has run so far.
    pub counts: Vec<u128>,
    /// The warps that have come to each block's branch so far.
    pub warps: Vec<Warps>,
    flow: &'a Flow<'a>,
    values: Vec<WarpValue>,
    /// The inputs of an edge's phis, which must all be read before any phi is written.
    staged: Vec<WarpValue>,
    /// The lanes that wait at each block.
    waiting: Vec<Lanes>,
    blocks_run: u32,
    deadline: Instant,
}

/// The warp that is running.
struct Warp<'a> {
    block_index: [u32; 3],
    /// The `threadIdx` of each lane.
    threads: &'a [[u32; 3]],
    /// How many warps this one stands for.
    weight: u128,
}

fn each_lane(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if lanes == 0 {
            return None;
        }
        // The remainder changes nothing, but spares the caller a check of bounds.
        let lane = lanes.trailing_zeros() as usize % WARP;
        lanes &= lanes - 1;
        Some(lane)
    })
}

impl WarpValue {
    const UNDEFINED: Self = Self { bits: [0; WARP], undefined: Lanes::MAX };

    fn uniform(bits: u64) -> Self {
        Self { bits: [bits; WARP], undefined: 0 }
    }

    fn copy_lanes(&mut self, lanes: Lanes, from: &Self) {
        if lanes == Lanes::MAX {
            *self = *from;
            return;
        }
        for lane in each_lane(lanes) {
            self.bits[lane] = from.bits[lane];
        }
        self.set_undefined(lanes, from.undefined);
    }

    /// Sets which of `lanes` are undefined, and leaves the other lanes as they are.
    fn set_undefined(&mut self, lanes: Lanes, undefined: Lanes) {
        self.undefined = (self.undefined & !lanes) | (undefined & lanes);
    }

    fn lanes_equal_to(&self, bits: u64) -> Lanes {
        let mut lanes = 0;
        for (lane, &own) in self.bits.iter().enumerate() {
            lanes |= Lanes::from(own == bits) << lane;
        }
        lanes
    }

    #[inline(always)]
    fn compute(&mut self, lanes: Lanes, operation: Operation, [from, to]: [Type; 2], [a, b, c]: [&Self; 3]) {
        for lane in each_lane(lanes) {
            match apply(operation, from, to, [a.bits[lane], b.bits[lane], c.bits[lane]]) {
                Some(bits) => self.bits[lane] = bits,
                None => self.undefined |= 1 << lane,
            }
        }
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(flow: &'a Flow<'a>, launch: &Launch, deadline: Instant) -> Self {
        let initial_value = |source: &Source| match *source {
            Source::Constant(bits) => WarpValue::uniform(bits),
            Source::Parameter(index) => launch.arguments[index].map_or(WarpValue::UNDEFINED, WarpValue::uniform),
            Source::Register(Register::BlockDim, axis) => WarpValue::uniform(launch.shape.block()[axis].into()),
            Source::Register(Register::GridDim, axis) => WarpValue::uniform(launch.shape.grid()[axis].into()),
            _ => WarpValue::UNDEFINED,
        };
        let blocks = flow.ends.len();
        Self {
            counts: vec![0; blocks],
            warps: vec![Warps::default(); blocks],
            flow,
            values: flow.kernel.values.iter().map(|value| initial_value(&value.source)).collect(),
            staged: Vec::new(),
            waiting: vec![0; blocks],
            blocks_run: 0,
            deadline,
        }
    }

    /// Runs the warp whose lanes are `threads` from the kernel's entry to its end, and counts it `weight` times.
    pub fn run_warp(&mut self, block_index: [u32; 3], threads: &[[u32; 3]], weight: u128) -> Result<(), Halt> {
        self.waiting[0] = Lanes::MAX >> (WARP - threads.len());
        self.run_steps(&Warp { block_index, threads, weight }, &self.flow.steps)
    }

    fn run_steps(&mut self, warp: &Warp, steps: &[Step]) -> Result<(), Halt> {
        for step in steps {
            if step.is_loop() {
                while self.waiting[step.head] != 0 {
                    self.run_steps(warp, &step.body)?;
                }
            } else if self.waiting[step.head] != 0 {
                self.run_block(warp, step.head)?;
            }
        }
        Ok(())
    }

    fn run_block(&mut self, warp: &Warp, block: BlockId) -> Result<(), Halt> {
        self.blocks_run = self.blocks_run.wrapping_add(1);
        if self.blocks_run.is_multiple_of(BLOCKS_BETWEEN_CLOCKS) && Instant::now() > self.deadline {
            return Err(Halt::OutOfTime);
        }
        let lanes = std::mem::take(&mut self.waiting[block]);
        self.counts[block] += warp.weight * u128::from(lanes.count_ones());
        for &id in &self.flow.computed[block] {
            self.compute(warp, id, lanes);
        }
        let end = &self.flow.ends[block];
        if let Some(tested) = end.on {
            self.branch(warp, block, tested, lanes).map_err(Halt::Failed)?;
        } else if let Some(target) = end.default {
            self.jump(block, target, lanes);
        }
        Ok(())
    }

    fn compute(&mut self, warp: &Warp, id: ValueId, lanes: Lanes) {
        match self.flow.kernel.values[id].source {
            Source::Apply(operation, ref operands) => self.apply(id, operation, operands, lanes),
            Source::Register(Register::BlockIdx, axis) => {
                self.values[id] = WarpValue::uniform(warp.block_index[axis].into());
            }
            Source::Register(Register::ThreadIdx, axis) => {
                let result = &mut self.values[id];
                for (bits, thread) in result.bits.iter_mut().zip(warp.threads) {
                    *bits = thread[axis].into();
                }
                result.undefined = 0;
            }
            // The launch fixes all other values, so they were set at the start.
            _ => {}
        }
    }

    fn apply(&mut self, id: ValueId, operation: Operation, operands: &[ValueId], lanes: Lanes) {
        use Operation::{Add, Compare, FAdd, FMul, Mul, Select};
        let described = &self.flow.kernel.values;
        let types = [described[operands[0]].held, described[id].held];
        let (earlier, later) = self.values.split_at_mut(id);
        let result = &mut later[0];
        // The first operand stands in for those that the operation does not have.
        let operands = [0, 1, 2].map(|index| &earlier[*operands.get(index).unwrap_or(&operands[0])]);
        let [a, b, c] = operands;
        let undefined = match operation {
            Select => a.undefined | (a.lanes_equal_to(1) & b.undefined) | (a.lanes_equal_to(0) & c.undefined),
            _ => a.undefined | b.undefined | c.undefined,
        };
        result.set_undefined(lanes, undefined);
        // `compute` is inlined, so the commonest operations each get a loop of their own, with no choice inside it.
        match operation {
            Add => result.compute(lanes, Add, types, operands),
            Mul => result.compute(lanes, Mul, types, operands),
            FAdd => result.compute(lanes, FAdd, types, operands),
            FMul => result.compute(lanes, FMul, types, operands),
            Compare(sign, relation) => result.compute(lanes, Compare(sign, relation), types, operands),
            _ => result.compute(lanes, operation, types, operands),
        }
    }

    fn branch(&mut self, warp: &Warp, block: BlockId, tested: ValueId, lanes: Lanes) -> Result<(), Error> {
        // This is a copy, because a jump may set the phi that is tested.
        let tested = self.values[tested];
        if let Some(lane) = each_lane(tested.undefined & lanes).next() {
            let place = self.flow.kernel.blocks[block].place;
            return Err(Error::Undefined { place, block: warp.block_index, thread: warp.threads[lane] });
        }
        let end = &self.flow.ends[block];
        let cases = end.cases.iter().map(|&(label, target)| (tested.lanes_equal_to(label), target));
        let default = end.default.map(|target| (Lanes::MAX, target));
        let mut remaining = lanes;
        let mut first_target = None;
        let mut is_divergent = false;
        for (matching, target) in cases.chain(default) {
            let taking = matching & remaining;
            if taking != 0 {
                is_divergent |= *first_target.get_or_insert(target) != target;
                self.jump(block, target, taking);
                remaining &= !taking;
            }
        }
        self.warps[block].all += warp.weight;
        if is_divergent {
            self.warps[block].divergent += warp.weight;
        }
        Ok(())
    }

    fn jump(&mut self, from: BlockId, to: BlockId, lanes: Lanes) {
        let phi_inputs = self.flow.phi_inputs(from, to);
        self.staged.clear();
        self.staged.extend(phi_inputs.iter().map(|phi_input| self.values[phi_input.input]));
        for (phi_input, value) in phi_inputs.iter().zip(&self.staged) {
            self.values[phi_input.phi].copy_lanes(lanes, value);
        }
        self.waiting[to] |= lanes;
    }
}
