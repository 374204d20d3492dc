//! Finds the captured addresses of the names in a unit's object.

use crate::compile::CompiledUnit;
use cere_dumps_format::plan::unit_marker;
use cere_dumps_format::slice::unit_suffix;
use cere_pipeline::records::{ObjectSymbols, SliceMember, Slices, Symbol};
use cere_process::{Addr, Span};
use cere_replay_protocol::{CapturedSymbol, UnitObject};
use object::{Object, ObjectSymbol};

/// One of the application's own executables or libraries, as a slice's process had it loaded.
#[derive(Clone, Copy)]
struct Loaded<'a> {
    start: u64,
    symbols: &'a ObjectSymbols,
}

impl Loaded<'_> {
    fn find(self, name: &str) -> Option<CapturedSymbol> {
        let &Symbol { offset, is_thread_local, is_local, ref start, .. } = self.symbols.get(name)?;
        let address = if is_thread_local { offset } else { self.start.wrapping_add(offset) };
        Some(CapturedSymbol { address: Addr(address), is_local, start: start.clone() })
    }
}

/// The application's own files in the process of one slice.
pub struct Process<'a>(Vec<Loaded<'a>>);

impl<'a> Process<'a> {
    pub fn of(slices: &'a Slices, member: &SliceMember) -> Self {
        let loaded =
            |(path, start): &(Vec<u8>, u64)| Some(Loaded { start: *start, symbols: slices.symbols.get(path)? });
        Self(member.objects.iter().filter_map(loaded).collect())
    }

    fn home_of(&self, unit: u64) -> Option<Loaded<'a>> {
        let marker = unit_marker(unit);
        self.0.iter().find(|object| object.symbols.contains_key(&marker)).copied()
    }

    pub fn holds(&self, unit: u64) -> bool {
        self.home_of(unit).is_some()
    }

    /// Returns where one of a unit's variables lies.
    pub fn variable(&self, unit: u64, name: &str) -> Option<Span> {
        let home = self.home_of(unit)?;
        let symbol = home.symbols.get(&format!("{name}{}", unit_suffix(unit))).or(home.symbols.get(name))?;
        (!symbol.is_thread_local).then(|| Span::at(Addr(home.start + symbol.offset), symbol.bytes))
    }

    /// Returns those of the units that the process holds, ready to be linked into it.
    pub fn bind(&self, units: &[CompiledUnit]) -> Vec<UnitObject> {
        let mut bound = Vec::new();
        for unit in units {
            let Some(home) = self.home_of(unit.facts.key) else { continue };
            // What a file keeps to itself is found only from within it. Otherwise the executable comes first, as it does by address.
            let find = |name: &str| {
                let hidden = home.find(name).filter(|symbol| symbol.is_local);
                hidden.or_else(|| self.0.iter().find_map(|object| object.find(name).filter(|symbol| !symbol.is_local)))
            };
            let found = |name: String| find(&name).map(|symbol| (name, symbol));
            let symbols = shared_names(unit).into_iter().filter_map(found).collect();
            bound.push(UnitObject { bytes: unit.object.clone(), home: Addr(home.start), symbols });
        }
        bound
    }
}

/// Returns the names that a unit offers to others, or takes from them.
pub fn shared_names(unit: &CompiledUnit) -> Vec<String> {
    let Ok(file) = object::File::parse(&*unit.object) else { return Vec::new() };
    file.symbols().filter(|symbol| !symbol.is_local()).filter_map(|symbol| Some(symbol.name().ok()?.into())).collect()
}
