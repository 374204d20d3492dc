//! The cost of one instruction, and the classes and precisions by which costs are sorted.

use serde::Serialize;

/// What one execution of an instruction adds to a tally, or what one unit of its variable part adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    pub class: Class,
    pub precision: Precision,
    /// This is 1 for an execution, and 0 for a unit of the variable part.
    pub instructions: u8,
    pub unmasked_flops: u16,
    pub masked_flops: u16,
    pub bytes_read: u16,
    pub bytes_written: u16,
}

impl Cost {
    pub(crate) fn nothing(class: Class, precision: Precision) -> Self {
        Self { class, precision, instructions: 0, unmasked_flops: 0, masked_flops: 0, bytes_read: 0, bytes_written: 0 }
    }
}

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Single,
    Double,
    Half,
    Bfloat16,
    /// The 80-bit format of the x87 unit.
    Extended,
}

impl Precision {
    pub const ALL: [Self; 5] = [Self::Single, Self::Double, Self::Half, Self::Bfloat16, Self::Extended];

    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Double => "double",
            Self::Half => "half",
            Self::Bfloat16 => "bfloat16",
            Self::Extended => "extended",
        }
    }
}

/// A kind of instruction. The order matters: the classes before `Convert` do floating-point operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Add,
    Multiply,
    Fma,
    Dot,
    Divide,
    Sqrt,
    Compare,
    MinMax,
    Special,
    Convert,
    FpMove,
    FpLogic,
    FpControl,
    OtherVector,
    Branch,
    Other,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Multiply => "multiply",
            Self::Fma => "fma",
            Self::Dot => "dot",
            Self::Divide => "divide",
            Self::Sqrt => "sqrt",
            Self::Compare => "compare",
            Self::MinMax => "min-max",
            Self::Special => "special",
            Self::Convert => "convert",
            Self::FpMove => "fp-move",
            Self::FpLogic => "fp-logic",
            Self::FpControl => "fp-control",
            Self::OtherVector => "other-vector",
            Self::Branch => "branch",
            Self::Other => "other",
        }
    }
}

impl Serialize for Class {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
