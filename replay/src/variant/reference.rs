//! The memory that the application's own code leaves, and whether a variant leaves the same.
//!
//! Every writable page of the dump is compared byte for byte, with three exceptions:
//!
//! - The dump's masks cover the dead stack.
//! - Code may copy a struct's padding from the dead stack into its result. So we fill the dead stack with a *poison*
//!   byte, and call the code again with another. A byte that equals the poison both times is padding.
//! - Under a tolerance, a word that the region stores as a floating-point number may be near its value.

use super::floats::Floats;
use crate::space::Space;
use anyhow::Result;
use cere_process::{Addr, PAGE, Span, SpanSet};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

pub const POISONS: [u8; 2] = [0xa5, 0x3c];

#[derive(Default)]
pub struct Reference {
    /// The pages that differ from what they were at entry.
    changed: BTreeMap<Addr, Vec<u8>>,
    padding: SpanSet,
    /// The digest of the blocks that the call frees.
    freed_blocks: u64,
    tolerance: f64,
    floats: Floats,
}

/// How a variant's memory compares with the reference, after a call on the first poison.
pub enum Comparison {
    Same,
    /// The variant has put the poison into these bytes, which the application leaves alone. See [`confirm_padding`].
    SameIfPadding(Vec<Addr>),
    Different(Fault),
}

/// A byte or a number as it should be, and as a call has left it.
#[derive(Clone, Copy)]
struct Difference<T> {
    expected: T,
    found: T,
}

impl Difference<f64> {
    /// The error is NaN, and so beyond every tolerance, if only one of the two is finite.
    fn relative_error(self) -> f64 {
        let Self { expected, found } = self;
        let is_same = expected == found || (expected.is_nan() && found.is_nan());
        if is_same { 0.0 } else { (expected - found).abs() / expected.abs().max(found.abs()) }
    }
}

/// Reads a `float` or a `double`. A subnormal one is refused, since it is more likely an integer that a variant has
/// stored in the number's place.
fn parse_number(bytes: &[u8]) -> Option<f64> {
    if let Ok(bytes) = bytes.try_into() {
        let float = f32::from_ne_bytes(bytes);
        return (!float.is_subnormal()).then_some(float.into());
    }
    let double = f64::from_ne_bytes(bytes.try_into().ok()?);
    (!double.is_subnormal()).then_some(double)
}

fn other_bytes(space: &Space, address: Addr) -> Fault {
    Fault::Wrong(format!("left other bytes than the application at {}", space.snapshot().describe(address)))
}

impl Reference {
    /// Takes the reference. The application's code must just have run on the first poison.
    pub fn take(space: &Space, freed_blocks: u64) -> Result<Self> {
        let memory = space.memory();
        let mut changed = BTreeMap::new();
        for page in space.result_pages()?.iter().flat_map(Span::pages) {
            if !memory.holds(page.start, space.at_entry(page)) {
                changed.insert(page.start, memory.to_vec(page));
            }
        }
        Ok(Self { changed, freed_blocks, ..Self::default() })
    }

    /// Finds the padding. The application's code must just have run on the second poison.
    pub fn learn_padding(&mut self, space: &Space) -> Result<()> {
        let mut padding = SpanSet::new();
        self.visit_differences(space, |address, byte| {
            if [byte.expected, byte.found] == POISONS {
                padding.insert(Span::at(address, 1));
            }
            ControlFlow::Continue(())
        })?;
        self.padding = padding;
        Ok(())
    }

    /// Allows `floats` a relative error of `tolerance`.
    pub fn tolerate(&mut self, tolerance: f64, floats: Floats) {
        self.tolerance = tolerance;
        self.floats = floats;
    }

    fn expected_page<'a>(&'a self, space: &'a Space, page: Span) -> &'a [u8] {
        match self.changed.get(&page.start) {
            Some(changed) => changed,
            None => space.at_entry(page),
        }
    }

    /// Calls `visit` for each byte outside the masks that differs from the reference, until it breaks off with a fault.
    fn visit_differences(
        &self,
        space: &Space,
        mut visit: impl FnMut(Addr, Difference<u8>) -> ControlFlow<Fault>,
    ) -> Result<Option<Fault>> {
        let memory = space.memory();
        let masked = &space.masked;
        let mut pages = space.result_pages()?;
        pages.extend(self.changed.keys().map(|&start| Span::at(start, PAGE)));
        let mut found_page = [0; PAGE as usize];
        for page in pages.iter().flat_map(Span::pages) {
            let expected_page = self.expected_page(space, page);
            if memory.holds(page.start, expected_page) {
                continue;
            }
            memory.read_into(page.start, &mut found_page);
            for (offset, (&expected, &found)) in expected_page.iter().zip(&found_page).enumerate() {
                let address = page.start + offset as u64;
                if found != expected
                    && !masked.contains(address)
                    && let ControlFlow::Break(fault) = visit(address, Difference { expected, found })
                {
                    return Ok(Some(fault));
                }
            }
        }
        Ok(None)
    }

    /// Returns the floating-point number that the byte at `address` is a part of, if there is one.
    fn number_around(&self, space: &Space, address: Addr) -> Option<Difference<f64>> {
        let number = self.floats.around(address)?;
        let length = number.len() as usize;
        let page = Span::page_of(number.start);
        let offset = (number.start - page.start) as usize;
        let expected = parse_number(self.expected_page(space, page).get(offset..offset + length)?)?;
        let found = &mut [0; size_of::<f64>()][..length];
        space.memory().read_into(number.start, found);
        Some(Difference { expected, found: parse_number(found)? })
    }

    /// Compares the memory with the reference. A variant must just have run on the first poison.
    pub fn compare(&self, space: &Space, freed_blocks: u64) -> Result<Comparison> {
        let mut poisoned = Vec::new();
        let fault = self.visit_differences(space, |address, byte| {
            if self.padding.contains(address) {
                return ControlFlow::Continue(());
            }
            let number = self.number_around(space, address);
            if number.is_some_and(|number| number.relative_error() <= self.tolerance) {
                return ControlFlow::Continue(());
            }
            let at_entry = space.at_entry(Span::page_of(address))[(address.0 % PAGE) as usize];
            if byte.found == POISONS[0] && byte.expected == at_entry {
                poisoned.push(address);
                return ControlFlow::Continue(());
            }
            ControlFlow::Break(self.explain(space, address, number, freed_blocks))
        })?;
        Ok(match fault {
            Some(fault) => Comparison::Different(fault),
            None if poisoned.is_empty() => Comparison::Same,
            None => Comparison::SameIfPadding(poisoned),
        })
    }

    fn explain(&self, space: &Space, address: Addr, number: Option<Difference<f64>>, freed_blocks: u64) -> Fault {
        if freed_blocks != self.freed_blocks {
            return Fault::Strayed("allocates differently, so its memory cannot be compared".into());
        }
        let Some(number @ Difference { expected, found }) = number else { return other_bytes(space, address) };
        let place = space.snapshot().describe(address);
        let error = number.relative_error();
        Fault::Wrong(format!("left {found:e} for {expected:e} at {place}, a relative error of {error:.1e}"))
    }
}

/// Checks that the bytes at `addresses` follow the poison. The variant must just have run on the second one.
pub fn confirm_padding(space: &Space, addresses: &[Addr]) -> Result<(), Fault> {
    for &address in addresses {
        if space.memory().bytes(address) != [POISONS[1]] {
            return Err(other_bytes(space, address));
        }
    }
    Ok(())
}
