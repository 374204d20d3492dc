//! The entries of one unit as a tree, with only what types and variables need.

use crate::Reader;
use anyhow::Result;
use gimli::{AttributeValue, DwAt, DwTag, Operation, UnitRef};
use std::collections::HashMap;

/// An entry's offset in its unit.
pub type EntryId = usize;

pub struct Entry {
    pub tag: DwTag,
    pub name: String,
    pub symbol: Option<String>,
    pub parent: Option<EntryId>,
    pub children: Vec<EntryId>,
    pub of: Option<EntryId>,
    /// The entry that declares what this one defines, and that may have its name and type.
    pub declaration: Option<EntryId>,
    pub is_declaration: bool,
    pub bytes: Option<u64>,
    /// A field's offset in bits, or an enumerator's value.
    pub position: Option<u64>,
    pub bits: Option<u64>,
    pub encoding: Option<gimli::DwAte>,
    pub first_index: Option<i64>,
    pub count: Option<u64>,
    pub has_descriptor: bool,
    /// The address of a variable that has a fixed one.
    pub address: Option<u64>,
    /// Where each stretch of a function's code starts.
    pub code: Vec<u64>,
    /// Whether the compiler has written a member function, in place of the programmer.
    pub is_implicit: bool,
    /// Only clang says whether a class is passed by a hidden pointer.
    pub is_passed_by_reference: Option<bool>,
}

pub struct Entries {
    by_id: HashMap<EntryId, Entry>,
    order: Vec<EntryId>,
    pub is_fortran: bool,
}

impl std::ops::Index<EntryId> for Entries {
    type Output = Entry;
    fn index(&self, id: EntryId) -> &Entry {
        &self.by_id[&id]
    }
}

/// A variable of a Fortran common block has the block's address and then an offset.
fn fixed_address(unit: UnitRef<Reader>, location: AttributeValue<Reader>) -> Option<u64> {
    let mut operations = location.exprloc_value()?.operations(unit.encoding());
    let mut sum = None;
    while let Some(operation) = operations.next().ok()? {
        sum = Some(match (operation, sum) {
            (Operation::Address { address }, None) => address,
            (Operation::AddressIndex { index }, None) => unit.address(index).ok()?,
            (Operation::PlusConstant { value }, Some(address)) => value.wrapping_add(address),
            _ => return None,
        });
    }
    sum
}

impl Entry {
    fn read<'a>(
        unit: UnitRef<Reader<'a>>,
        entry: &gimli::DebuggingInformationEntry<Reader<'a>>,
        parent: Option<EntryId>,
        is_fortran: bool,
    ) -> Self {
        let value = |name: DwAt| entry.attr_value(name);
        let text = |name| Some(unit.attr_string(value(name)?).ok()?.to_string_lossy().into_owned());
        let signed = |name| {
            value(name).and_then(|value| value.udata_value().map(|number| number as i64).or(value.sdata_value()))
        };
        let number = |name| signed(name).map(|number| number as u64);
        let reference = |name| match value(name)? {
            AttributeValue::UnitRef(offset) => Some(offset.0),
            _ => None,
        };
        let count_by_bounds = || {
            let first = signed(gimli::DW_AT_lower_bound).unwrap_or(is_fortran.into());
            u64::try_from(signed(gimli::DW_AT_upper_bound)? - first + 1).ok()
        };
        let mut code = Vec::new();
        if entry.tag() == gimli::DW_TAG_subprogram
            && let Ok(mut ranges) = unit.die_ranges(entry)
        {
            code.extend(std::iter::from_fn(|| ranges.next().ok()?).map(|range| range.begin));
        }
        let offset_in_bits = number(gimli::DW_AT_data_member_location).map(|bytes| 8 * bytes);
        Self {
            tag: entry.tag(),
            name: text(gimli::DW_AT_name).unwrap_or_default(),
            symbol: text(gimli::DW_AT_linkage_name),
            parent,
            children: Vec::new(),
            of: reference(gimli::DW_AT_type),
            declaration: reference(gimli::DW_AT_specification).or(reference(gimli::DW_AT_abstract_origin)),
            is_declaration: value(gimli::DW_AT_declaration).is_some(),
            bytes: number(gimli::DW_AT_byte_size),
            position: offset_in_bits.or(number(gimli::DW_AT_data_bit_offset)).or(number(gimli::DW_AT_const_value)),
            bits: number(gimli::DW_AT_bit_size),
            encoding: match value(gimli::DW_AT_encoding) {
                Some(AttributeValue::Encoding(encoding)) => Some(encoding),
                _ => None,
            },
            first_index: signed(gimli::DW_AT_lower_bound),
            count: number(gimli::DW_AT_count).or_else(count_by_bounds),
            has_descriptor: value(gimli::DW_AT_data_location).is_some(),
            address: value(gimli::DW_AT_location).and_then(|location| fixed_address(unit, location)),
            code,
            is_implicit: value(gimli::DW_AT_artificial).is_some() || number(gimli::DW_AT_defaulted) == Some(1),
            is_passed_by_reference: match value(gimli::DW_AT_calling_convention) {
                Some(AttributeValue::CallingConvention(convention)) => {
                    Some(convention == gimli::DW_CC_pass_by_reference)
                }
                _ => None,
            },
        }
    }

    pub fn is_record(&self) -> bool {
        matches!(self.tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
    }

    pub fn is_pointer(&self) -> bool {
        matches!(
            self.tag,
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
        )
    }
}

impl Entries {
    pub fn read(unit: UnitRef<Reader>) -> Result<Self> {
        let mut all = Self { by_id: HashMap::new(), order: Vec::new(), is_fortran: false };
        let mut ancestors = Vec::new();
        let mut cursor = unit.entries();
        while let Some(entry) = cursor.next_dfs()? {
            if let Some(AttributeValue::Language(language)) = entry.attr_value(gimli::DW_AT_language) {
                all.is_fortran = language.default_lower_bound() == Some(1);
            }
            let id = entry.offset().0;
            ancestors.truncate(entry.depth() as usize);
            let parent = ancestors.last().copied();
            if let Some(parent) = parent.and_then(|parent| all.by_id.get_mut(&parent)) {
                parent.children.push(id);
            }
            all.by_id.insert(id, Entry::read(unit, entry, parent, all.is_fortran));
            all.order.push(id);
            ancestors.push(id);
        }
        Ok(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = (EntryId, &Entry)> {
        self.order.iter().map(|&id| (id, &self[id]))
    }

    /// Returns the entry that has the name of `entry`, which may be that one itself.
    pub fn declared<'a>(&'a self, entry: &'a Entry) -> &'a Entry {
        entry.declaration.map_or(entry, |declaration| self.declared(&self[declaration]))
    }

    /// Returns the type of a variable or of a function's result, without typedefs. Any entry that declares it may have that.
    pub fn type_of(&self, entry: &Entry) -> Option<EntryId> {
        self.bare(entry.of).or_else(|| self.type_of(&self[entry.declaration?]))
    }

    /// Passes over typedefs and qualifiers. Returns `None` for `void`.
    pub fn bare(&self, of: Option<EntryId>) -> Option<EntryId> {
        use gimli::{
            DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type,
        };
        let entry = &self[of?];
        let wrappers =
            [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
        if wrappers.contains(&entry.tag) { self.bare(entry.of) } else { of }
    }

    pub fn children<'a>(&'a self, entry: &'a Entry, tags: &'a [DwTag]) -> impl Iterator<Item = &'a Entry> {
        let all = entry.children.iter().map(|&child| &self[child]);
        all.filter(|child| tags.contains(&child.tag) && !child.is_declaration)
    }

    /// Lists the entries around `entry`, innermost first.
    pub fn ancestors<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        std::iter::successors(Some(entry), |entry| Some(&self[entry.parent?])).skip(1)
    }
}
