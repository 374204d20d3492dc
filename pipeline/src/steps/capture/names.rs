//! Gives each dump the names and types of its program's variables, by which a replay tells a wrong result.

use crate::steps::objects::was_compiled_by_us;
use cere_dumps_format::Error;
use cere_dumps_format::dump::{BlockId, Dump, Names};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::store::Store as Blocks;
use cere_dumps_format::variables::{ARGUMENT_WORDS, Parameter, ProcessVariables};
use cere_dwarf::{DebugFile, Locals};
use cere_variables::{Place, Variable, Variables};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The files of a process, each with its first address.
type Files = Vec<(Vec<u8>, u64)>;

/// Reads the debug information once for each process of a run. The run's build must still be in place.
pub struct Namer<'a> {
    blocks: &'a Blocks,
    /// The symbols of the functions whose local variables are read. Another one makes us read the files again.
    functions: BTreeSet<String>,
    processes: BTreeMap<Files, Process>,
}

struct Process {
    /// These hold its variables.
    blocks: Vec<BlockId>,
    locals: Locals,
}

impl<'a> Namer<'a> {
    pub fn new(blocks: &'a Blocks, functions: BTreeSet<String>) -> Self {
        Self { blocks, functions, processes: BTreeMap::new() }
    }

    pub fn name_invocation(&mut self, dump: &mut Dump) -> Result<(), Error> {
        // IR that cannot be read only leaves the local variables without names.
        let source = self.blocks.source(dump).ok().flatten().unwrap_or_default();
        self.name(dump, &[&source.parameters], 0)
    }

    /// `frames` has the parameters of each region that the dump's call may enter, and `entry_frame` says which it starts with.
    pub fn name(&mut self, dump: &mut Dump, frames: &[&[Parameter]], entry_frame: usize) -> Result<(), Error> {
        for parameter in frames.iter().copied().flatten() {
            if self.functions.insert(parameter.function.clone()) {
                self.processes.clear();
            }
        }
        let files = dump.snapshot.loaded_files();
        if !self.processes.contains_key(&files) {
            let process = self.read(&files)?;
            self.processes.insert(files.clone(), process);
        }
        let Process { blocks, locals } = &self.processes[&files];
        let mut parameters = Vec::new();
        for (position, frame) in frames.iter().enumerate() {
            parameters.extend(frame.iter().filter_map(|parameter| variable_of(parameter, position, locals)));
        }
        dump.blocks.extend(blocks);
        dump.names = Names { blocks: blocks.clone(), parameters, entry_frame };
        Ok(())
    }

    /// A file that cannot be read only leaves its variables without names.
    fn read(&self, files: &Files) -> Result<Process, Error> {
        let functions: Vec<_> = self.functions.iter().map(String::as_str).collect();
        let mut variables = Variables::default();
        let mut locals = Locals::new();
        for (name, start) in files {
            let path = Path::new(OsStr::from_bytes(name));
            if was_compiled_by_us(path) {
                let bytes = std::fs::read(path).unwrap_or_default();
                let add = |file: DebugFile| file.add_variables(*start, &functions, &mut variables);
                locals.extend(DebugFile::parse(&bytes).and_then(add).unwrap_or_default());
            }
        }
        Ok(Process { blocks: self.blocks.put_all(&ProcessVariables(variables).seal())?, locals })
    }
}

/// Returns `None` unless a replay keeps the parameter's word, and its type is known.
fn variable_of(parameter: &Parameter, frame: usize, locals: &Locals) -> Option<Variable> {
    let Parameter { function, name, offset, is_address } = parameter.clone();
    let word_in_frame = offset as usize / 8;
    if !offset.is_multiple_of(8) || word_in_frame >= ARGUMENT_WORDS {
        return None;
    }
    let word = frame * ARGUMENT_WORDS + word_in_frame;
    let place = if is_address { Place::BehindArgument(word) } else { Place::Argument(word) };
    let of = *locals.get(&(function, name.clone()))?;
    Some(Variable { name, place, of })
}
