//! Puts units that have been compiled again in the place of the captured ones, for the length of a slice's steps.
//!
//! New code is entered in two ways. The hook calls a unit's new thunk for a step. And each old function that other units or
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
use cere_replay_protocol::UnitObject;
use std::collections::{BTreeMap, BTreeSet};

struct UnitSymbols<'a> {
    unit: &'a UnitObject,
    libraries: &'a Libraries,
}

impl Symbols for UnitSymbols<'_> {
    fn find(&self, name: &str) -> Option<Addr> {
        let own = self.unit.symbols.get(name);
        let exported = own.filter(|symbol| !symbol.is_local).map(|symbol| symbol.address);
        exported.or_else(|| self.libraries.find(name)).or(own.map(|symbol| symbol.address))
    }

    fn original(&self, name: &str) -> Option<Addr> {
        self.unit.symbols.get(name).map(|symbol| symbol.address)
    }
}

/// Some units that are linked into this process. With none, the captured code runs.
#[derive(Default)]
pub struct PlacedUnits {
    placed: Vec<Placed>,
    /// Each pair is a captured thunk and the new one.
    thunks: Vec<[Addr; 2]>,
    /// The jumps at the starts of the old functions. Where several units define a function, the first counts, as in a link.
    jumps: BTreeMap<Addr, Patch>,
}

impl PlacedUnits {
    /// No other units may be in use meanwhile.
    pub fn new(units: &[UnitObject], offset: u64, libraries: &Libraries, memory: ForeignMemory) -> Result<Self> {
        let mut all = Self::default();
        for unit in units {
            let symbols = UnitSymbols { unit, libraries };
            let placed = Placed::new(&unit.bytes, offset, &symbols, memory, unit.home)?;
            all.connect(&placed, &symbols, memory)?;
            all.placed.push(placed);
        }
        Ok(all)
    }

    fn connect(&mut self, placed: &Placed, symbols: &UnitSymbols, memory: ForeignMemory) -> Result<()> {
        let pages = placed.detours.whole_pages();
        memory.protect(pages, Access::ALL).map_err(anyhow::Error::msg)?;
        for ((name, &new), room) in placed.functions.iter().zip(placed.detours.pieces(DETOUR_BYTES)) {
            let Some(old) = symbols.original(name) else { continue };
            if name.starts_with(STEP_PREFIX) {
                self.thunks.push([old, new]);
            } else if has_room_for_jump(old) && !self.jumps.contains_key(&old) {
                // A function that the link took from another library may lie too far away. It then stays as it is.
                let detour = arch::detour(room.start, old, new);
                let Some((detour, jump)) = detour.zip(arch::short_jump(old, room.start)) else { continue };
                memory.write(room.start, &detour);
                let patch = Patch::new(memory, old, &jump).map_err(anyhow::Error::msg);
                self.jumps.insert(old, patch.context("cannot change the captured code")?);
            }
        }
        memory.protect(pages, Access::READ_EXECUTE).map_err(anyhow::Error::msg)
    }

    /// The names that the units use, and that the captured program lacks.
    pub fn missing(&self) -> BTreeSet<&String> {
        self.placed.iter().flat_map(|placed| &placed.missing).collect()
    }

    /// The captured thunks that these units have new ones for.
    pub fn replaced_thunks(&self) -> BTreeSet<Addr> {
        self.thunks.iter().map(|&[old, _]| old).collect()
    }

    /// Makes the steps run these units during `action`.
    pub fn in_use<T>(&self, steps: &Steps, action: impl FnOnce() -> Result<T>) -> Result<T> {
        steps.replace_thunks(&self.thunks)?;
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

fn has_room_for_jump(function: Addr) -> bool {
    libraries::read::<u8>(function, ROOM_FOR_JUMP.len()).is_some_and(|bytes| bytes == ROOM_FOR_JUMP)
}
