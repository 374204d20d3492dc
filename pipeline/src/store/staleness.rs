//! The one rule that says whether a stored result is still true of the application.
//!
//! Every result names the *basis* that it was made on. The basis is a number that stays the same for as long as the
//! commands, the compilers, and the files and variables that the build and the run depend on do. A result that holds times
//! also names its processor. A new basis is drawn, in `application/inputs/record.rs`, when any of those has changed.
//!
//! That is all that ties a result to the application. One that is made from a trace and its dumps must also notice that those
//! have been made again, on the same basis. It keeps their `CaptureVersion` for that.

use crate::system::machine::CPU;
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis(u64);

impl Basis {
    /// Draws a basis that no result has been made on.
    pub fn draw() -> Self {
        Self(RandomState::new().hash_one(()))
    }

    /// The basis of what is measured on one MPI rank alone. Without MPI, the rank is 0.
    pub fn of_rank(self, rank: u32) -> Self {
        Self(self.0.wrapping_add(rank.into()))
    }
}

/// Where a measurement comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    basis: Basis,
    pub processor: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    Current,
    /// The result is good for choosing what to replay, and not for comparing times.
    OtherProcessor,
    Stale,
}

impl Origin {
    /// The origin of what is measured now, on this machine.
    pub fn here(basis: Basis) -> Self {
        Self { basis, processor: CPU.clone() }
    }

    pub fn freshness(&self, present: Basis) -> Freshness {
        if self.basis != present {
            Freshness::Stale
        } else if self.processor != *CPU {
            Freshness::OtherProcessor
        } else {
            Freshness::Current
        }
    }

    /// Whether the result is of the application as it stands, on whichever processor.
    pub fn rests_on(&self, present: Basis) -> bool {
        self.freshness(present) != Freshness::Stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_current_only_on_its_basis_its_rank_and_its_processor() {
        let basis = Basis::draw();
        let origin = Origin::here(basis.of_rank(1));
        assert_eq!(origin.freshness(basis.of_rank(1)), Freshness::Current);
        assert_eq!(origin.freshness(basis.of_rank(0)), Freshness::Stale);
        assert_eq!(origin.freshness(Basis::draw().of_rank(1)), Freshness::Stale);

        let elsewhere = Origin { processor: "another".into(), ..origin };
        assert_eq!(elsewhere.freshness(basis.of_rank(1)), Freshness::OtherProcessor);
        assert!(elsewhere.rests_on(basis.of_rank(1)) && !elsewhere.rests_on(basis));
    }
}
