//! Reads a linked file's variables, and the types that they lead to.

use crate::entries::{Entries, Entry, EntryId};
use crate::{DebugFile, place_in_object};
use anyhow::Result;
use cere_variables::{Dimension, Field, Number, Place, Type, TypeId, UNKNOWN, Variable, Variables};
use gimli::{DW_TAG_inheritance, DW_TAG_member, DW_TAG_subrange_type};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, HashMap};

/// The types of some functions' parameters and local variables, by the function's symbol and the variable's name.
pub type Locals = BTreeMap<(String, String), TypeId>;

struct TypeReader<'a> {
    entries: &'a Entries,
    types: &'a mut Vec<Type>,
    known: HashMap<EntryId, TypeId>,
}

impl TypeReader<'_> {
    fn add(&mut self, of: Option<EntryId>) -> TypeId {
        let Some(id) = self.entries.bare(of) else { return UNKNOWN };
        if let Some(&known) = self.known.get(&id) {
            return known;
        }
        // A type may point to itself, so it gets its number before its parts do.
        let added = self.types.len();
        self.types.push(Type::Unknown);
        self.known.insert(id, added);
        self.types[added] = self.read(&self.entries[id]);
        added
    }

    fn read(&mut self, entry: &Entry) -> Type {
        let entries = self.entries;
        if entry.is_pointer() {
            return Type::Pointer(self.add(entry.of));
        }
        if entry.tag == gimli::DW_TAG_array_type {
            let element = self.add(entry.of);
            let usual_first = i64::from(entries.is_fortran);
            let dimension =
                |range: &Entry| Dimension { first_index: range.first_index.unwrap_or(usual_first), count: range.count };
            let dimensions: Vec<_> = entries.children(entry, &[DW_TAG_subrange_type]).map(dimension).collect();
            if entry.has_descriptor {
                return Type::Descriptor { element, rank: dimensions.len() as u64 };
            }
            return Type::Array { element, dimensions, is_fortran: entries.is_fortran };
        }
        let Some(bytes) = entry.bytes else { return Type::Unknown };
        if entry.is_record() {
            let mut fields = Vec::new();
            for field in entries.children(entry, &[DW_TAG_member, DW_TAG_inheritance]) {
                // Neither the member of a union that is in use, nor a part of a byte, can be read as a number.
                let is_whole = field.bits.is_none() && entry.tag != gimli::DW_TAG_union_type;
                let of = if is_whole { self.add(field.of) } else { UNKNOWN };
                fields.extend(field.position.map(|bits| Field { name: field.name.clone(), offset: bits / 8, of }));
            }
            fields.sort_by_key(|field| field.offset);
            return Type::Record { bytes, fields };
        }
        if entry.tag == gimli::DW_TAG_string_type {
            let element = self.types.len();
            self.types.push(Type::Number(Number::Unsigned, 1));
            let dimensions = vec![Dimension { first_index: 1, count: Some(bytes) }];
            return Type::Array { element, dimensions, is_fortran: true };
        }
        match entry.encoding {
            Some(gimli::DW_ATE_float) => Type::Number(Number::Float, bytes),
            Some(gimli::DW_ATE_complex_float) => self.complex(bytes),
            Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => Type::Number(Number::Signed, bytes),
            _ => Type::Number(Number::Unsigned, bytes),
        }
    }

    fn complex(&mut self, bytes: u64) -> Type {
        let of = self.types.len();
        self.types.push(Type::Number(Number::Float, bytes / 2));
        let part = |(name, offset): (&str, u64)| Field { name: name.into(), offset, of };
        Type::Record { bytes, fields: [("re", 0), ("im", bytes / 2)].map(part).into() }
    }
}

/// Returns the symbol of the function that `entry` is a variable of.
fn function_of<'a>(entries: &'a Entries, entry: &'a Entry) -> Option<&'a String> {
    let function = entries.declared(entries.ancestors(entry).find(|scope| scope.tag == gimli::DW_TAG_subprogram)?);
    Some(function.symbol.as_ref().unwrap_or(&function.name))
}

impl DebugFile<'_> {
    /// Returns the name of the function that declares each static variable of an object, by the variable's section and offset.
    pub fn owners_of_variables(&self) -> Result<BTreeMap<(usize, u64), String>> {
        let mut owners = BTreeMap::new();
        self.each_unit(|unit| {
            let entries = Entries::read(unit)?;
            for (_, entry) in entries.iter() {
                let function = || entries.ancestors(entry).find(|scope| scope.tag == gimli::DW_TAG_subprogram);
                if let Some((address, function)) = entry.address.and_then(|address| Some((address, function()?))) {
                    owners.insert(place_in_object(address), entries.declared(function).name.clone());
                }
            }
            Ok(())
        })?;
        Ok(owners)
    }

    /// Adds the variables of a file whose first byte is loaded at `start`. One without debug information gets its symbol's name
    /// and no type. Returns the variables of the functions with these `symbols`.
    pub fn add_variables(&self, start: u64, symbols: &[&str], variables: &mut Variables) -> Result<Locals> {
        let bias = start - self.file.segments().next().map_or(0, |segment| segment.address());
        let mut locals = Locals::new();
        let mut typed = BTreeMap::new();
        self.each_unit(|unit| {
            let entries = Entries::read(unit)?;
            let mut reader = TypeReader { entries: &entries, types: &mut variables.types, known: HashMap::new() };
            let tags = [gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter];
            for (_, entry) in entries.iter().filter(|(_, entry)| tags.contains(&entry.tag)) {
                let declared = entries.declared(entry);
                if declared.name.is_empty() {
                    continue;
                }
                if let Some(address) = entry.address.filter(|&address| address != 0) {
                    typed.insert(address, (declared.name.clone(), reader.add(entry.of.or(declared.of))));
                } else if let Some(function) =
                    function_of(&entries, declared).filter(|name| symbols.contains(&name.as_str()))
                {
                    locals.entry((function.clone(), declared.name.clone())).or_insert_with(|| reader.add(declared.of));
                }
            }
            Ok(())
        })?;

        for (address, (name, of)) in typed {
            let place = variables.bytes_of(of).map(|bytes| Place::Fixed { address: bias + address, bytes });
            variables.all.extend(place.map(|place| Variable { name, place, of }));
        }
        // A map keeps the first variable at each address, so these count only where there is no other.
        for symbol in self.file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
            let name = cere_symbols::name_in_source(symbol.name()?);
            let place = Place::Fixed { address: bias + symbol.address(), bytes: symbol.size() };
            variables.all.push(Variable { name, place, of: UNKNOWN });
        }
        Ok(locals)
    }
}
