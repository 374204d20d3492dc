//! Finds an object's parts in an executable or a library that it has been linked into.

use crate::file::{self, Elf};
use crate::parts::{Kind, Object, Part};
use crate::x86_64;
use anyhow::Result;
use object::{Object as _, ObjectSegment};
use std::collections::{BTreeMap, HashMap};

pub struct LinkedFile<'a> {
    elf: Elf<'a>,
    /// The address and the size of each symbol with a name.
    symbols: HashMap<&'a str, Vec<(u64, u64)>>,
}

impl<'a> LinkedFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let elf = file::parse(bytes)?;
        let mut symbols = HashMap::<_, Vec<_>>::new();
        for symbol in file::symbols(&elf)?.into_values().filter(|symbol| symbol.section.is_some()) {
            symbols.entry(symbol.name).or_default().push((symbol.value, symbol.bytes));
        }
        Ok(Self { elf, symbols })
    }

    /// The address of the file's first byte.
    pub fn first_address(&self) -> u64 {
        self.elf.segments().next().map_or(0, |segment| segment.address())
    }

    fn bytes_from(&self, address: u64) -> &'a [u8] {
        let in_segment = |segment: object::read::elf::ElfSegment64<'a, '_, _>| {
            segment.data().ok()?.get(address.checked_sub(segment.address())? as usize..).filter(|rest| !rest.is_empty())
        };
        self.elf.segments().find_map(in_segment).unwrap_or_default()
    }

    /// Returns the address of the only symbol that has the part's name and size, and for a function also its code.
    fn by_name(&self, object: &Object, part: &Part) -> Option<u64> {
        let same_size = self.symbols.get(part.symbol)?.iter().filter(|&&(_, bytes)| bytes == part.bytes);
        let mut addresses = same_size.map(|&(address, _)| address);
        let mut fits = |&address: &u64| part.kind != Kind::Function || self.has_code(object, part, address);
        addresses.find(&mut fits).filter(|_| addresses.find(fits).is_none())
    }

    fn has_code(&self, object: &Object, function: &Part, address: u64) -> bool {
        let Some(section) = function.section else { return false };
        let own = object.sections[&section].data_in(function.start, function.bytes);
        let Some(mut linked) = self.bytes_from(address).get(..own.len()).map(<[u8]>::to_vec) else { return false };
        for offset in object.relocations_of(function).flat_map(|(_, relocation)| x86_64::written_by_linker(relocation))
        {
            let position = offset.wrapping_sub(function.start) as usize;
            if let Some(byte) = linked.get_mut(position) {
                *byte = own[position];
            }
        }
        linked == own
    }

    /// Returns the addresses of the object's parts by their positions, or `None` if it is not in this file. The linker may have
    /// dropped some parts. A variable of each thread has no address.
    pub fn locate(&self, object: &Object) -> Option<BTreeMap<usize, u64>> {
        let mut found = BTreeMap::new();
        let mut add_by_name = |is_wanted: &dyn Fn(&Part) -> bool| {
            let mut count = 0;
            for (position, part) in
                object.parts.iter().enumerate().filter(|(_, part)| is_wanted(part) && !part.is_thread_local)
            {
                if let Some(address) = self.by_name(object, part) {
                    self.follow(object, position, address, &mut found);
                    count += 1;
                }
            }
            count > 0
        };
        // Only such a function is sure to be this object's. The same source may have been compiled twice, with other macros.
        let is_proof = |part: &Part| part.kind == Kind::Function && !part.is_private && !part.is_weak;
        if !add_by_name(&is_proof) && object.parts.iter().any(is_proof) {
            return None;
        }
        let has_strong_part = add_by_name(&|part| !part.is_private && !part.is_weak);
        let has_private_function = add_by_name(&|part| part.is_private && part.kind == Kind::Function);
        let has_weak_part = add_by_name(&|part| part.is_weak);
        add_by_name(&|part| part.is_private && part.kind == Kind::Variable);
        (has_strong_part || has_private_function || has_weak_part).then_some(found)
    }

    /// Adds a part, and all private ones that it leads to. What has been found before stays.
    fn follow(&self, object: &Object, position: usize, address: u64, found: &mut BTreeMap<usize, u64>) {
        let mut pending = vec![(position, address)];
        while let Some((position, address)) = pending.pop() {
            if found.contains_key(&position) {
                continue;
            }
            found.insert(position, address);
            let part = &object.parts[position];
            for (section, relocation) in object.relocations_of(part) {
                let at = address + (relocation.offset - part.start);
                let target = x86_64::linked_target(relocation, at, self.bytes_from(at));
                if let Some((reference, target)) = object.reference(section, relocation).zip(target) {
                    pending.push((reference.part, target.wrapping_add_signed(-reference.addend)));
                }
            }
        }
    }
}
