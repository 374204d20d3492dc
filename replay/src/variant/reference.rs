//! The memory that the application's own code leaves, and whether a variant leaves the same.
//!
//! Every writable page of the dump counts, byte for byte, but for three things. The dump's masks cover the dead stack.
//! Padding is a byte that is a plain copy of the dead stack, whichever of two poisons fills that. And under a tolerance,
//! a word that the region stores as a floating-point number may be near its value.

use super::floats::Floats;
use crate::space::Space;
use anyhow::Result;
use cere_process::{Addr, PAGE, Span, SpanSet};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;

pub const POISONS: [u8; 2] = [0xa5, 0x3c];

#[derive(Default)]
pub struct Reference {
    /// The pages that differ from what they were at entry.
    changed: BTreeMap<Addr, Vec<u8>>,
    padding: SpanSet,
    frees: u64,
    tolerance: f64,
    floats: Floats,
}

/// A byte as a variant left it, and as it should be.
struct Difference {
    address: Addr,
    found: u8,
    expected: u8,
}

impl Reference {
    /// After the application's code has run on the first poison.
    pub fn take(space: &Space, frees: u64) -> Result<Self> {
        let changed = |page: Span| {
            (!space.memory().holds(page.start, space.at_entry(page))).then(|| (page.start, space.memory().to_vec(page)))
        };
        let changed = space.result_pages()?.iter().flat_map(Span::pages).filter_map(changed).collect();
        Ok(Self { changed, frees, ..Self::default() })
    }

    /// After it has run on the second.
    pub fn learn_padding(&mut self, space: &Space) -> Result<()> {
        let is_copy = |byte: &Difference| [byte.expected, byte.found] == POISONS;
        let padding = self.differences(space)?.filter(is_copy).map(|byte| Span::at(byte.address, 1)).collect();
        self.padding = padding;
        Ok(())
    }

    pub fn tolerate(&mut self, tolerance: f64, floats: Floats) {
        (self.tolerance, self.floats) = (tolerance, floats);
    }

    fn expected<'a>(&'a self, space: &'a Space, page: Span) -> &'a [u8] {
        self.changed.get(&page.start).map_or_else(|| space.at_entry(page), Vec::as_slice)
    }

    fn differences<'a>(&'a self, space: &'a Space) -> Result<impl Iterator<Item = Difference> + 'a> {
        let mut pages = space.result_pages()?;
        pages.extend(self.changed.keys().map(|&start| Span::at(start, PAGE)));
        let on_page = move |page: Span| {
            let (expected, mut now) = (self.expected(space, page), [0; PAGE as usize]);
            (!space.memory().holds(page.start, expected)).then(|| space.memory().read_into(page.start, &mut now))?;
            let bytes = (page.start.0..).map(Addr).zip(now.into_iter().zip(expected));
            Some(bytes.map(|(address, (found, &expected))| Difference { address, found, expected }))
        };
        let all = pages.iter().collect::<Vec<_>>().into_iter().flat_map(Span::pages).filter_map(on_page).flatten();
        Ok(all.filter(|byte| byte.found != byte.expected && !space.snapshot().watched.masked.contains(byte.address)))
    }

    /// The floating-point number around `address`: as it should be, and as it is.
    fn numbers(&self, space: &Space, address: Addr) -> Option<[f64; 2]> {
        let word = self.floats.around(address)?;
        let page = Span::page_of(word.start);
        let expected =
            self.expected(space, page).get((word.start - page.start) as usize..)?.get(..word.len() as usize)?;
        // A subnormal number is more likely an integer, which a variant stored in place of a number.
        let number = |bytes: &[u8]| match (bytes.try_into(), bytes.try_into()) {
            (Ok(short), _) => Some(f32::from_ne_bytes(short)).filter(|value| !value.is_subnormal()).map(f64::from),
            (_, long) => Some(f64::from_ne_bytes(long.ok()?)).filter(|value| !value.is_subnormal()),
        };
        Some([number(expected)?, number(&space.memory().to_vec(word))?])
    }

    /// After a variant has run on the first poison. It is right if the bytes that are returned turn out to be padding.
    pub fn compare(&self, space: &Space, frees: u64) -> Result<Result<Vec<Addr>, Fault>> {
        let mut copied = Vec::new();
        for byte in self.differences(space)?.filter(|byte| !self.padding.contains(byte.address)) {
            let (numbers, page) = (self.numbers(space, byte.address), Span::page_of(byte.address));
            if numbers.is_some_and(|numbers| relative_error(numbers) <= self.tolerance) {
                continue;
            }
            if byte.found == POISONS[0] && space.at_entry(page)[(byte.address - page.start) as usize] == byte.expected {
                copied.push(byte.address);
                continue;
            }
            let place = space.snapshot().describe(byte.address);
            return Ok(Err(match numbers {
                _ if frees != self.frees => {
                    Fault::Strayed("allocates differently, so its memory cannot be compared".into())
                }
                Some(numbers @ [expected, found]) => Fault::Wrong(format!(
                    "left {found:e} for {expected:e} at {place}, a relative error of {:.1e}",
                    relative_error(numbers)
                )),
                None => Fault::Wrong(format!("left other bytes than the application at {place}")),
            }));
        }
        Ok(Ok(copied))
    }
}

/// After the variant has run on the second poison.
pub fn confirm_padding(space: &Space, copied: &[Addr]) -> Result<(), Fault> {
    match copied.iter().find(|&&address| space.memory().bytes(address) != [POISONS[1]]) {
        Some(&address) => Err(Fault::Wrong(format!(
            "left other bytes than the application at {}",
            space.snapshot().describe(address)
        ))),
        None => Ok(()),
    }
}

/// Not a number where only one of the two is finite.
fn relative_error([expected, found]: [f64; 2]) -> f64 {
    let is_same = expected == found || (expected.is_nan() && found.is_nan());
    if is_same { 0.0 } else { (expected - found).abs() / expected.abs().max(found.abs()) }
}
