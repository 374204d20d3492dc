//! Describes which bytes an instruction moves.

use crate::shim::Shape;
use cere_count::cost::Direction;
use cere_llvm::{Opcode, Value, has_alignment_before_mask};

#[derive(Clone, Copy)]
pub struct Access {
    pub direction: Direction,
    /// The shape of what is loaded or stored.
    pub shape: Shape,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Whole { pointer: Value, alignment: u64 },
    Masked(Lanes),
}

/// Of the first `count` lanes of a vector, those move whose element of `mask` has its top bit set.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub mask: Value,
    pub count: u64,
    pub places: Places,
}

/// Where the lanes are in memory.
#[derive(Clone, Copy)]
pub enum Places {
    Consecutive(Value),
    /// The active lanes lie side by side.
    Packed(Value),
    /// This is a vector of pointers.
    Each(Value),
    Indexed {
        base: Value,
        indices: Value,
        scale: u64,
    },
}

impl Places {
    pub fn base(self) -> Value {
        let (Self::Consecutive(base) | Self::Packed(base) | Self::Each(base) | Self::Indexed { base, .. }) = self;
        base
    }
}

impl Access {
    /// Knows what every processor has. `intrinsic` is the name of the one that `instruction` calls, without `llvm.`.
    pub fn of(instruction: Value, intrinsic: Option<&str>) -> Option<Self> {
        let operand = |index| instruction.operand(index);
        let whole = |direction, value, pointer| {
            let extent = Extent::Whole { pointer, alignment: instruction.alignment().into() };
            Some(Self { direction, shape: Shape::of(value, instruction), extent })
        };
        match instruction.opcode() {
            Opcode::LLVMLoad => whole(Direction::Load, instruction, operand(0)),
            Opcode::LLVMStore => whole(Direction::Store, operand(0), operand(1)),
            Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg => whole(Direction::Update, operand(1), operand(0)),
            _ => Self::of_masked_intrinsic(instruction, intrinsic?.strip_prefix("masked.")?.split('.').next()?),
        }
    }

    fn of_masked_intrinsic(call: Value, name: &str) -> Option<Self> {
        let mask = |index| call.operand(index + u32::from(has_alignment_before_mask(name)));
        let load = |places: fn(Value) -> Places| Self::masked(call, call, mask(1), places(call.operand(0)));
        let store = |places: fn(Value) -> Places| Self::masked(call, call.operand(0), mask(2), places(call.operand(1)));
        match name {
            "load" => Some(load(Places::Consecutive)),
            "gather" => Some(load(Places::Each)),
            "expandload" => Some(load(Places::Packed)),
            "store" => Some(store(Places::Consecutive)),
            "scatter" => Some(store(Places::Each)),
            "compressstore" => Some(store(Places::Packed)),
            _ => None,
        }
    }

    /// The access is a load if `moved` is the call itself, and otherwise a store.
    pub fn masked(call: Value, moved: Value, mask: Value, places: Places) -> Self {
        let direction = if moved == call { Direction::Load } else { Direction::Store };
        let shape = Shape::of(moved, call);
        let count = match places {
            Places::Indexed { indices, .. } => shape.lanes.min(Shape::of(indices, call).lanes),
            _ => shape.lanes,
        };
        Self { direction, shape, extent: Extent::Masked(Lanes { mask, count, places }) }
    }

    pub fn is_masked(self) -> bool {
        matches!(self.extent, Extent::Masked(_))
    }

    /// An atomic update is a load and a store.
    pub fn moves(self) -> &'static [Direction] {
        match self.direction {
            Direction::Load => &[Direction::Load],
            Direction::Store => &[Direction::Store],
            Direction::Update => &[Direction::Load, Direction::Store],
        }
    }

    pub fn lane_bytes(self) -> u64 {
        self.shape.element_bits.div_ceil(8)
    }
}
