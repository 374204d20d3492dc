//! One side of a comparison: a region's instructions, counted by class and listed for a person to read.

use crate::steps::program::{Part, Program};
use crate::verdict::hundredths;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Side {
    /// The symbol of the function that holds the region.
    pub function: String,
    pub instructions: usize,
    /// The number of instructions of each class.
    pub mix: BTreeMap<String, usize>,
    /// The instructions as assembly, without the addresses that differ between two builds.
    #[serde(skip)]
    pub listing: String,
}

impl Side {
    /// Counts `own`, and the functions that only this side calls. What is called from the functions in
    /// `called_by_both` is left out too, since it may be another region that is outlined.
    pub(super) fn of(program: &Program, own: &Part, called_by_both: &BTreeSet<String>) -> Self {
        let mut left_out = called_by_both.clone();
        left_out.insert(own.function.clone());

        let mut side =
            Self { function: own.function.clone(), instructions: 0, mix: BTreeMap::new(), listing: String::new() };
        side.add(program, own);
        for callee in program.callees(own, &left_out) {
            side.add(program, &callee);
        }
        side
    }

    fn add(&mut self, program: &Program, part: &Part) {
        let labels = local_labels(part);
        self.listing += &format!("{}:\n", part.function);
        for instruction in &part.instructions {
            if let Some(label) = labels.get(&instruction.address) {
                self.listing += &format!("{label}:\n");
            }
            // Padding has no class, and nor has what only enters or leaves a function.
            let Some(kind) = &instruction.kind else { continue };
            self.instructions += 1;
            *self.mix.entry(kind.clone()).or_default() += 1;

            self.listing += &format!("    {}", instruction.text);
            if let Some(target) = instruction.target {
                let name = program.name(target).or(labels.get(&target).map(String::as_str));
                self.listing += &format!(" {}", name.unwrap_or("elsewhere"));
            }
            self.listing += "\n";
        }
    }

    /// Returns the percentage of the longer side's instructions that have no counterpart of their class.
    pub(super) fn error(&self, other: &Self) -> f64 {
        let shared: usize = self.mix.iter().map(|(kind, &count)| count.min(other.count(kind))).sum();
        let longer = self.instructions.max(other.instructions);
        hundredths(100.0 * (longer - shared) as f64 / longer.max(1) as f64)
    }

    /// Returns the number of instructions of one class.
    pub fn count(&self, kind: &str) -> usize {
        self.mix.get(kind).copied().unwrap_or(0)
    }
}

/// Names the addresses in `part` that its own branches lead to.
fn local_labels(part: &Part) -> BTreeMap<u64, String> {
    let addresses: BTreeSet<_> = part.instructions.iter().map(|instruction| instruction.address).collect();
    let targets: BTreeSet<_> = part.targets().collect();
    let local_targets = addresses.intersection(&targets).enumerate();
    local_targets.map(|(index, &address)| (address, format!(".L{}", index + 1))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(mix: &[(&str, usize)]) -> Side {
        let mix: BTreeMap<_, _> = mix.iter().map(|&(kind, count)| (kind.to_owned(), count)).collect();
        Side { function: String::new(), instructions: mix.values().sum(), mix, listing: String::new() }
    }

    #[test]
    fn the_error_is_the_share_of_the_longer_side_without_a_counterpart() {
        let scalar = side(&[("add", 4), ("load", 4)]);
        let vector = side(&[("add x4", 1), ("load", 2)]);
        assert_eq!(scalar.error(&vector), 75.0);
        assert_eq!(vector.error(&scalar), 75.0);
        assert_eq!(scalar.error(&scalar), 0.0);
        assert_eq!(side(&[]).error(&side(&[])), 0.0);
    }
}
