//! Sums of costs. As JSON, these are the documented counts of `cere flops`.

use crate::cost::{Class, Cost, Precision};
use serde::Serialize;
use serde::ser::SerializeStruct;
use std::ops::AddAssign;

/// The floating-point operations in one precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flops {
    pub unmasked: u64,
    /// The operations in the active lanes of instructions that ran under a mask register.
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

/// The sum of what some instructions did. Indexing it by a [`Precision`] gives its [`Flops`].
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

    /// Returns the operations for each byte read or written, or `None` if no byte was.
    pub fn intensity(&self) -> Option<f64> {
        let bytes = self.bytes_read + self.bytes_written;
        (bytes > 0).then(|| self.flops() as f64 / bytes as f64)
    }

    pub fn times(self, times: u64) -> Self {
        let scaled = |one: Flops| Flops { unmasked: one.unmasked * times, masked: one.masked * times };
        Self {
            by_precision: self.by_precision.map(scaled),
            instructions: self.instructions * times,
            fma_instructions: self.fma_instructions * times,
            bytes_read: self.bytes_read * times,
            bytes_written: self.bytes_written * times,
        }
    }

    /// Adds `times` executions of something that costs `cost`.
    pub fn charge(&mut self, cost: &Cost, times: u64) {
        self[cost.precision].unmasked += times * u64::from(cost.unmasked_flops);
        self[cost.precision].masked += times * u64::from(cost.masked_flops);
        self.instructions += times * u64::from(cost.instructions);
        if cost.class == Class::Fma {
            self.fma_instructions += times * u64::from(cost.instructions);
        }
        self.bytes_read += times * u64::from(cost.bytes_read);
        self.bytes_written += times * u64::from(cost.bytes_written);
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
        for precision in Precision::ALL {
            fields.serialize_field(precision.name(), &self[precision])?;
        }
        fields.serialize_field("instructions", &self.instructions)?;
        fields.serialize_field("fma_instructions", &self.fma_instructions)?;
        fields.serialize_field("bytes_read", &self.bytes_read)?;
        fields.serialize_field("bytes_written", &self.bytes_written)?;
        fields.serialize_field("arithmetic_intensity", &self.intensity())?;
        fields.end()
    }
}
