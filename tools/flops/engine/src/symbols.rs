//! Adds up the counts of places in files by the functions around them.

use crate::report::Function;
use cere_functions::FunctionTable;
use cere_instructions::Tally;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

/// What an executable mapping shows, which is usually an executable or a library.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    /// This is a path, a label such as `[vdso]`, or nothing.
    pub name: Vec<u8>,
    pub inode: u64,
}

impl Object {
    fn label(&self) -> String {
        if self.name.is_empty() { "[anonymous]".into() } else { String::from_utf8_lossy(&self.name).into() }
    }
}

/// An offset in an object's file. Unlike an address, it means the same in every process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub object: Rc<Object>,
    pub offset: u64,
}

impl Place {
    pub fn plus(&self, bytes: u64) -> Self {
        Self { object: self.object.clone(), offset: self.offset + bytes }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "offset {:#x} of {}", self.offset, self.object.label())
    }
}

/// Adds the blocks' counts up by function, and sorts the functions as the report has them.
pub fn sum_by_function(blocks: HashMap<Place, Tally>) -> Vec<Function> {
    let mut tables = HashMap::new();
    let mut by_start = BTreeMap::new();
    for (Place { object, offset }, tally) in blocks {
        let table = tables.entry(object.clone()).or_insert_with(|| functions_of(&object));
        let found = table.as_ref().and_then(|table| table.function_at(table.address_of(offset)?));
        let address = found.map(|found| found.start);
        let function = by_start.entry((object.clone(), address)).or_insert_with(|| Function {
            name: found.and_then(|found| found.name.clone()),
            object: object.label(),
            address,
            tally: Tally::default(),
        });
        function.tally += tally;
    }
    let mut functions: Vec<_> = by_start.into_values().collect();
    functions.sort_by_key(|function| Reverse((function.tally.flops(), function.tally.instructions)));
    functions
}

/// Returns `None` if the object is no ELF file, or has been removed or replaced since it was mapped.
fn functions_of(object: &Object) -> Option<FunctionTable> {
    let path = Path::new(OsStr::from_bytes(&object.name));
    if path.metadata().ok()?.ino() != object.inode {
        return None;
    }
    FunctionTable::read(path)
}
