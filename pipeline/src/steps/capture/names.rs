//! Gathers the variables of a captured process, by which a wrong result is told in the program's own words.

use cere_dwarf::{DebugFile, Locals};
use cere_variables::Variables;

/// `files` has each file's name and first address, and `read` gives the bytes of those that have been kept. The second result has
/// the variables of the `functions`.
///
/// A file that cannot be read only leaves its variables without names.
pub fn of_files(
    files: &[(Vec<u8>, u64)],
    functions: &[&str],
    read: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> (Variables, Locals) {
    let mut variables = Variables::default();
    let mut locals = Locals::new();
    for (name, start) in files {
        let Some(bytes) = read(name) else { continue };
        let added = DebugFile::parse(&bytes).and_then(|file| file.add_variables(*start, functions, &mut variables));
        locals.extend(added.unwrap_or_default());
    }
    (variables, locals)
}
