//! Finds the captured addresses of the names in a unit's object.

use crate::compile::CompiledUnit;
use cere_dumps_format::slice::unit_suffix;
use cere_pipeline::records::{ObjectSymbols, SliceMember, Slices, Symbol};
use cere_process::Addr;
use cere_replay_protocol::{CapturedSymbol, UnitObject};
use object::{Object, ObjectSymbol};
use std::collections::BTreeMap;

/// One of the application's own executables or libraries, as a slice's process had it loaded.
#[derive(Clone, Copy)]
struct Loaded<'a> {
    start: u64,
    symbols: &'a ObjectSymbols,
}

impl Loaded<'_> {
    fn find(self, name: &str) -> Option<CapturedSymbol> {
        let &Symbol { offset, is_thread_local, is_local } = self.symbols.get(name)?;
        let address = if is_thread_local { offset } else { self.start.wrapping_add(offset) };
        Some(CapturedSymbol { address: Addr(address), is_local })
    }
}

/// Returns those of the units that the slice's process holds, ready to be linked into it.
pub fn bind(units: &[CompiledUnit], slices: &Slices, member: &SliceMember) -> Vec<UnitObject> {
    let loaded = |(path, start): &(Vec<u8>, u64)| Some(Loaded { start: *start, symbols: slices.symbols.get(path)? });
    let objects: Vec<_> = member.objects.iter().filter_map(loaded).collect();

    let mut bound = Vec::new();
    for unit in units {
        // Every captured unit has this function, which announces it when it is loaded.
        let marker = format!("__{}_unit{}", cere_dumps_format::plan::ATTACH, unit_suffix(unit.facts.key));
        let Some(home) = objects.iter().find(|object| object.symbols.contains_key(&marker)) else { continue };
        // What a file keeps to itself is found only from within it. Otherwise the executable comes first, as it does by address.
        let find = |name: &str| {
            let hidden = home.find(name).filter(|symbol| symbol.is_local);
            hidden.or_else(|| objects.iter().find_map(|object| object.find(name).filter(|symbol| !symbol.is_local)))
        };
        let mut symbols = BTreeMap::new();
        if let Ok(file) = object::File::parse(&*unit.object) {
            for name in file.symbols().filter(|symbol| !symbol.is_local()).filter_map(|symbol| symbol.name().ok()) {
                symbols.extend(find(name).map(|symbol| (name.to_owned(), symbol)));
            }
        }
        bound.push(UnitObject { bytes: unit.object.clone(), home: Addr(home.start), symbols });
    }
    bound
}
