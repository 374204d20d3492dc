//! The object that a unit's compilation gives, with the facts about it.

use cere_dumps_format::record;
use cere_dumps_format::region::digest;
use cere_dumps_format::unit::UnitFacts;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionFlags};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct CompiledUnit {
    pub object: Vec<u8>,
    pub facts: UnitFacts,
}
record!(CompiledUnit, b"CEREUOBJ", "compiled unit");

impl CompiledUnit {
    /// Returns a hash of the code and data, with the names that they refer to. Debug information does not count.
    pub fn code(&self) -> u64 {
        if let Some(stock) = &self.facts.stock {
            return stock.code;
        }
        let Ok(file) = object::File::parse(&*self.object) else { return digest(&self.object) };
        let is_loaded = |section: &object::Section| matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_ALLOC));
        let loaded: Vec<_> = file.sections().filter(is_loaded).collect();
        // A local symbol's name is made up, so it is known by its place.
        let identity = |symbol: object::Symbol| {
            if symbol.is_local() {
                let section = loaded
                    .binary_search_by_key(&symbol.section_index().map(|index| index.0), |one| Some(one.index().0));
                format!("{:?} {}", section.ok(), symbol.address())
            } else {
                format!("{:?}", symbol.name())
            }
        };
        let mut bytes = Vec::new();
        for section in &loaded {
            bytes.extend(section.data().unwrap_or_default());
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let target = file.symbol_by_index(index).ok().map(identity);
                bytes.extend(format!("{offset} {} {target:?}", relocation.addend()).bytes());
            }
        }
        digest(&bytes)
    }
}
