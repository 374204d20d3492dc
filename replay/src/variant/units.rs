//! Puts units that have been compiled again in the place of the captured ones, for the length of a slice's steps.
//!
//! New code is entered in two ways. The hook calls a unit's new thunk for a step, if the plugin has made one. And each old function that other units or
//! pointers can reach starts with a jump to a *detour*, which leads to the new function while a step runs. Outside the steps it
//! leads back, because the new code has no probes, and the slice would lose count.

use super::place::{Placed, Symbols};
use crate::arch::{self, DETOUR_BYTES};
use crate::libraries::{self, Libraries};
use crate::patch::Patch;
use crate::steps::Steps;
use anyhow::{Context, Result};
use cere_dumps_format::slice::{ROOM_FOR_JUMP, STEP_PREFIX};
use cere_process::{Access, Addr, ForeignMemory};
use cere_replay_protocol::{CapturedSymbol, UnitObject};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

struct UnitSymbols<'a> {
    unit: &'a UnitObject,
    libraries: &'a Libraries,
    /// What the units offer to each other. This counts only for the names that an edit has added.
    offered: &'a BTreeMap<String, Addr>,
}

impl Symbols for UnitSymbols<'_> {
    fn find(&self, name: &str) -> Option<Addr> {
        let own = self.unit.symbols.get(name);
        let exported = own.filter(|symbol| !symbol.is_local).map(|symbol| symbol.address);
        exported.or_else(|| self.libraries.find(name)).or_else(|| self.original(name))
    }

    fn original(&self, name: &str) -> Option<Addr> {
        self.unit.symbols.get(name).map(|symbol| symbol.address).or(self.offered.get(name).copied())
    }
}

/// Some units that are linked into this process. With none, the captured code runs.
#[derive(Default)]
pub struct PlacedUnits {
    pub placed: Vec<Placed>,
    /// Each pair is a captured thunk and the new one.
    thunks: Vec<[Addr; 2]>,
    /// The jumps at the starts of the old functions. Where several units define a function, the first counts, as in a link.
    jumps: BTreeMap<Addr, Patch>,
}

impl PlacedUnits {
    /// No other units may be in use meanwhile.
    pub fn new(units: &[UnitObject], offset: u64, libraries: &Libraries, memory: ForeignMemory) -> Result<Self> {
        let reserve = |unit: &UnitObject| {
            // Only a stock compiler's functions have their starts described, and only those lay where the user's own link puts them.
            let former_place = |name: &str| {
                unit.symbols.get(name).filter(|symbol| symbol.start.is_some()).map(|symbol| symbol.address)
            };
            Placed::reserve(&unit.bytes, offset, former_place, memory, unit.home)
        };
        let reserved = units.iter().map(reserve).collect::<Result<Vec<_>>>()?;
        let offers = reserved.iter().rev().flat_map(|placed| placed.functions.iter().chain(&placed.data));
        let offered = offers.map(|(name, &address)| (name.clone(), address)).collect();

        let mut all = Self::default();
        for (unit, mut placed) in units.iter().zip(reserved) {
            placed.link(&unit.bytes, &UnitSymbols { unit, libraries, offered: &offered })?;
            all.connect(&placed, unit, memory)?;
            all.placed.push(placed);
        }
        Ok(all)
    }

    fn connect(&mut self, placed: &Placed, unit: &UnitObject, memory: ForeignMemory) -> Result<()> {
        let pages = placed.detours.whole_pages();
        memory.protect(pages, Access::ALL).map_err(anyhow::Error::msg)?;
        for ((name, &new), room) in placed.functions.iter().zip(placed.detours.pieces(DETOUR_BYTES)) {
            let Some(symbol) = unit.symbols.get(name) else { continue };
            let old = symbol.address;
            if name.starts_with(STEP_PREFIX) {
                self.thunks.push([old, new]);
            } else if let Entry::Vacant(place) = self.jumps.entry(old) {
                // A function that the link took from another library may lie too far away. It then stays as it is.
                let detour = arch::detour(room.start, new, |at| way_into_old_code(symbol, at));
                let Some((detour, jump)) = detour.zip(arch::short_jump(old, room.start)) else { continue };
                memory.write(room.start, &detour);
                let patch = Patch::new(memory, old, &jump).map_err(anyhow::Error::msg);
                place.insert(patch.context("cannot change the captured code")?);
            }
        }
        memory.protect(pages, Access::READ_EXECUTE).map_err(anyhow::Error::msg)
    }

    /// The names that the units use, and that the captured program lacks.
    pub fn missing(&self) -> BTreeSet<&String> {
        self.placed.iter().flat_map(|placed| &placed.missing).collect()
    }

    /// Whether the `found` pointer leads to a constant of a unit with the same text as the `expected` one. Without optimisation gcc
    /// gives its strings no symbols, so they cannot be bound to the captured ones.
    pub fn has_own_copy_of_text(&self, expected: Addr, found: Addr) -> bool {
        let text = |start: Addr| {
            let letters = (0..).map_while(move |offset| libraries::read::<u8>(start + offset, 1)?.pop());
            letters.take_while(|&letter| letter != 0).collect::<Vec<_>>()
        };
        let is_printable = |text: String| {
            !text.is_empty() && text.chars().all(|letter| letter.is_whitespace() || !letter.is_control())
        };
        self.placed.iter().flat_map(|placed| &placed.nameless_constants).any(|constants| constants.contains(found))
            && String::from_utf8(text(found)).is_ok_and(is_printable)
            && text(found) == text(expected)
    }

    /// Makes the steps run these units during `action`.
    pub fn in_use<T>(&self, steps: &Steps, action: impl FnOnce() -> Result<T>) -> Result<T> {
        steps.replace_thunks(&self.thunks)?;
        self.placed.iter().for_each(Placed::reset_variables);
        for jump in self.jumps.values() {
            jump.apply();
        }
        let result = action();
        for jump in self.jumps.values() {
            jump.remove();
        }
        steps.replace_thunks(&[])?;
        result
    }
}

/// Returns code for the address `at`, which does what the function's first five bytes do and goes on after them.
fn way_into_old_code(function: &CapturedSymbol, at: Addr) -> Option<Vec<u8>> {
    let present = libraries::read::<u8>(function.address, ROOM_FOR_JUMP.len())?;
    if present == ROOM_FOR_JUMP {
        return arch::short_jump(at, function.address + ROOM_FOR_JUMP.len() as u64);
    }
    let start = function.start.as_ref()?;
    match arch::target_of_short_jump(&present, function.address) {
        // The captured run may have patched a probe in.
        Some(target) => arch::short_jump(at, target),
        None => start.placed(function.address, at).filter(|_| start.original.starts_with(&present)),
    }
}
