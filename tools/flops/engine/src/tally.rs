//! What is counted.

use serde::Serialize;
use serde::ser::SerializeStruct;
use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Single,
    Double,
    Half,
    Bfloat16,
    /// The x87 unit's.
    Extended,
}

impl Precision {
    pub const ALL: [Self; 5] = [Self::Single, Self::Double, Self::Half, Self::Bfloat16, Self::Extended];

    pub fn name(self) -> &'static str {
        ["single", "double", "half", "bfloat16", "extended"][self as usize]
    }
}

/// A kind of instruction. Those before `Convert` do floating-point operations.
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

/// Operations in one precision. `masked` are the active lanes of instructions under a mask register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flops {
    pub unmasked: u64,
    pub masked: u64,
}

impl Flops {
    pub fn total(self) -> u64 {
        self.unmasked + self.masked
    }
}

impl Serialize for Flops {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Flops", 3)?;
        fields.serialize_field("unmasked", &self.unmasked)?;
        fields.serialize_field("masked", &self.masked)?;
        fields.serialize_field("total", &self.total())?;
        fields.end()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    by_precision: [Flops; Precision::ALL.len()],
    pub instructions: u64,
    pub fma_instructions: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Tally {
    pub fn flops(&self) -> u64 {
        self.by_precision.iter().map(|flops| flops.total()).sum()
    }

    /// Operations for each byte read or written, if there is such a byte.
    pub fn intensity(&self) -> Option<f64> {
        let bytes = self.bytes_read + self.bytes_written;
        (bytes > 0).then(|| self.flops() as f64 / bytes as f64)
    }

    pub(crate) fn times(self, times: u64) -> Self {
        let scaled = |one: Flops| Flops { unmasked: one.unmasked * times, masked: one.masked * times };
        Self {
            by_precision: self.by_precision.map(scaled),
            instructions: self.instructions * times,
            fma_instructions: self.fma_instructions * times,
            bytes_read: self.bytes_read * times,
            bytes_written: self.bytes_written * times,
        }
    }

    pub(crate) fn charge(&mut self, cost: &Cost, times: u64) {
        self[cost.precision].unmasked += times * u64::from(cost.unmasked);
        self[cost.precision].masked += times * u64::from(cost.masked);
        self.instructions += times * u64::from(cost.instructions);
        self.fma_instructions += times * u64::from(cost.instructions) * u64::from(cost.class == Class::Fma);
        self.bytes_read += times * u64::from(cost.read);
        self.bytes_written += times * u64::from(cost.written);
    }
}

impl std::ops::Index<Precision> for Tally {
    type Output = Flops;
    fn index(&self, precision: Precision) -> &Flops {
        &self.by_precision[precision as usize]
    }
}

impl std::ops::IndexMut<Precision> for Tally {
    fn index_mut(&mut self, precision: Precision) -> &mut Flops {
        &mut self.by_precision[precision as usize]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        for precision in Precision::ALL {
            self[precision].unmasked += other[precision].unmasked;
            self[precision].masked += other[precision].masked;
        }
        self.instructions += other.instructions;
        self.fma_instructions += other.fma_instructions;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
    }
}

impl Serialize for Tally {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Tally", 11)?;
        fields.serialize_field("flops", &self.flops())?;
        Precision::ALL
            .into_iter()
            .try_for_each(|precision| fields.serialize_field(precision.name(), &self[precision]))?;
        fields.serialize_field("instructions", &self.instructions)?;
        fields.serialize_field("fma_instructions", &self.fma_instructions)?;
        fields.serialize_field("bytes_read", &self.bytes_read)?;
        fields.serialize_field("bytes_written", &self.bytes_written)?;
        fields.serialize_field("arithmetic_intensity", &self.intensity())?;
        fields.end()
    }
}

/// What one execution of an instruction adds, or one unit of its variable part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cost {
    pub class: Class,
    pub precision: Precision,
    pub instructions: u8,
    pub unmasked: u16,
    pub masked: u16,
    pub read: u16,
    pub written: u16,
}

impl Cost {
    pub fn nothing(class: Class, precision: Precision) -> Self {
        Self { class, precision, instructions: 0, unmasked: 0, masked: 0, read: 0, written: 0 }
    }
}
