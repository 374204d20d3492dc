//! Tells whether memory that one version of a unit has written means the same to another.

use crate::DebugFile;
use crate::entries::{Entries, Entry, EntryId};
use anyhow::Result;
use gimli::{DW_TAG_enumerator, DW_TAG_inheritance, DW_TAG_member, DW_TAG_subrange_type};
use std::collections::BTreeMap;

struct Layout {
    /// The sizes, offsets and types, without the fields' names. Renaming a field changes no memory.
    shape: String,
    /// The offset of each field, or the value of each enumerator.
    positions: BTreeMap<String, Option<u64>>,
}

/// The types and variables that a unit defines outside its functions, by their qualified names.
pub struct Layouts(BTreeMap<String, Layout>);

impl Layouts {
    /// Returns the name of something that both have, and lay out differently.
    pub fn first_difference(&self, other: &Self) -> Option<&str> {
        let differs = |one: &Layout, other: &Layout| {
            let has_moved = |(name, position)| other.positions.get(name).is_some_and(|now| now != position);
            one.shape != other.shape || one.positions.iter().any(has_moved)
        };
        let changed = self.0.iter().filter(|(name, layout)| other.0.get(*name).is_some_and(|now| differs(layout, now)));
        // The shortest name is the program's own type, and not that of a container of it.
        changed.map(|(name, _)| name.as_str()).min_by_key(|name| name.len())
    }
}

/// A named record stands by its size, since it has a layout of its own.
pub(crate) fn shape_of(entries: &Entries, of: Option<EntryId>, is_behind_pointer: bool) -> String {
    let Some(entry) = entries.bare(of).map(|id| &entries[id]) else { return "void".into() };
    if entry.is_pointer() {
        format!("*{}", shape_of(entries, entry.of, true))
    } else if entry.tag == gimli::DW_TAG_array_type {
        let counts: Vec<_> = entries.children(entry, &[DW_TAG_subrange_type]).map(|range| range.count).collect();
        format!("{counts:?}{}", shape_of(entries, entry.of, is_behind_pointer))
    } else if entry.is_record() && is_behind_pointer {
        "record".into()
    } else if entry.is_record() && entry.name.is_empty() {
        layout_of(entries, entry).shape
    } else {
        format!("{:?}{}", entry.bytes, entry.encoding == Some(gimli::DW_ATE_float))
    }
}

fn layout_of(entries: &Entries, entry: &Entry) -> Layout {
    let mut shape = format!("{:?}", entry.bytes);
    for field in entries.children(entry, &[DW_TAG_member, DW_TAG_inheritance]) {
        shape += &format!(" {:?}{:?}{}", field.position, field.bits, shape_of(entries, field.of, false));
    }
    let named = entries.children(entry, &[DW_TAG_member, DW_TAG_enumerator]).filter(|child| !child.name.is_empty());
    Layout { shape, positions: named.map(|child| (child.name.clone(), child.position)).collect() }
}

/// Returns `None` for what has no name, or lies inside a function.
fn qualified_name(entries: &Entries, entry: &Entry) -> Option<String> {
    let mut name = Some(entry.name.clone()).filter(|name| !name.is_empty())?;
    for scope in entries.ancestors(entry) {
        if scope.tag == gimli::DW_TAG_subprogram {
            return None;
        }
        if scope.parent.is_some() && !scope.name.is_empty() {
            name = format!("{}::{name}", scope.name);
        }
    }
    Some(name)
}

impl DebugFile<'_> {
    pub fn layouts(&self) -> Result<Layouts> {
        let mut layouts = BTreeMap::new();
        self.each_unit(|unit| {
            let entries = Entries::read(unit)?;
            for (id, entry) in entries.iter() {
                // A typedef gives its name to a record that has none.
                let described = entries.bare(Some(id)).map(|id| &entries[id]);
                let Some(described) = described.filter(|one| !one.is_declaration) else { continue };
                let has_fields = described.is_record() || described.tag == gimli::DW_TAG_enumeration_type;
                let layout = if has_fields && (described.tag == entry.tag || described.name.is_empty()) {
                    layout_of(&entries, described)
                } else if entry.tag == gimli::DW_TAG_variable && entry.address.is_some() {
                    Layout { shape: shape_of(&entries, entry.of, false), positions: BTreeMap::new() }
                } else {
                    continue;
                };
                layouts.extend(qualified_name(&entries, entry).map(|name| (name, layout)));
            }
            Ok(())
        })?;
        Ok(Layouts(layouts))
    }
}
