//! Finds the functions of MPI that communicate. Over shared memory they do so without any system call.
//!
//! We know MPI by the functions that an object defines, so it matters neither what its file is called nor whether it is linked
//! statically. The C functions are enough, since the bindings for Fortran and other languages call them.
//!
//! A capturing child puts a breakpoint on each function, which catches a call by any route. A census runs in the application
//! itself, which must go on. There, `census` counts the calls between objects, and `tripwires` the direct ones.

use crate::objects::{self, Object};
use crate::{arch, symbol_table};
use cere_dumps_format::plan::mpi_rank;
use cere_process::sys::Result;
use cere_process::{Access, Addr, ForeignMemory, Lock, Span, maps};
use std::collections::{BTreeMap, BTreeSet};

/// These functions of MPI, named without the prefix, only read what the process knows already.
#[rustfmt::skip]
const LOCAL: [&str; 19] = [
    "Wtime", "Wtick", "Comm_rank", "Comm_size", "Group_rank", "Group_size", "Initialized", "Finalized", "Query_thread",
    "Is_thread_main", "Cart_coords", "Cart_rank", "Cart_shift", "Cart_get", "Dims_create", "Get_count", "Get_address",
    "Type_size", "Type_get_extent",
];

/// Whether `name` is that of a C function of MPI that may communicate.
pub fn communicates(name: &str) -> bool {
    // The standard reserves names such as `MPI_Send` and, for profilers, `PMPI_Send`.
    let plain = name.strip_prefix('P').unwrap_or(name);
    let Some(rest) = plain.strip_prefix("MPI_").or(plain.strip_prefix("MPIX_")) else { return false };
    // Names that are all capitals belong to callbacks, or to Fortran.
    let is_in_c = rest.starts_with(|letter: char| letter.is_ascii_uppercase()) && rest.contains(char::is_lowercase);
    let converts_handle = rest.ends_with("_f2c") || rest.ends_with("_c2f");
    is_in_c && !converts_handle && !LOCAL.contains(&rest)
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub bytes: u64,
    /// Whether calls reach it without the dynamic linker.
    pub is_called_directly: bool,
}

/// Communicating functions of loaded objects, by their addresses.
#[derive(Clone, Default)]
pub struct Functions(BTreeMap<Addr, Function>);

impl Functions {
    /// Returns those of all objects that are loaded now.
    pub fn loaded() -> Result<Self> {
        /// Each file is read once. An object is known by the start of its code and by its path.
        static KNOWN: Lock<BTreeMap<(Addr, Vec<u8>), Functions>> = Lock::new(BTreeMap::new());
        let objects = objects::loaded();
        let areas = maps::read()?;
        let mut all = Self::default();
        for object in &objects {
            let Some(code) = object.segments(libc::PF_X).next() else { continue };
            // The kernel's name for the file is absolute, and the dynamic linker's need not be.
            let Some(area) = areas.iter().find(|area| area.span.contains(code.start) && area.inode != 0) else {
                continue;
            };
            KNOWN.with(|known| {
                let key = (code.start, area.name.clone());
                let defined = known.entry(key).or_insert_with(|| Self::defined_by(object, &area.name));
                all.0.extend(defined.0.clone());
            });
        }
        Ok(all)
    }

    fn defined_by(object: &Object, path: &[u8]) -> Self {
        let is_wanted = |name: &[u8]| str::from_utf8(name).is_ok_and(communicates);
        let symbols = symbol_table::functions(path, is_wanted).unwrap_or_default();
        let mut functions = Self::default();
        // Serial builds of many programs define do-nothing functions of these names. A real MPI has the profiling names too.
        if mpi_rank().is_none() && !symbols.iter().any(|symbol| symbol.name.starts_with('P')) {
            return functions;
        }
        let exported: BTreeSet<_> =
            symbols.iter().filter(|symbol| symbol.is_exported).map(|symbol| symbol.address).collect();
        for symbol in symbols {
            let function = Function {
                name: symbol.name.trim_start_matches('P').into(),
                bytes: symbol.bytes,
                is_called_directly: object.is_executable() || !exported.contains(&symbol.address),
            };
            functions.0.insert(object.loaded_at(symbol.address), function);
        }
        functions
    }

    /// Returns the function that starts at `entry`.
    pub fn at(&self, entry: Addr) -> Option<&Function> {
        self.0.get(&entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Addr, &Function)> {
        self.0.iter().map(|(&entry, function)| (entry, function))
    }

    /// Makes each function raise `SIGTRAP`. This is for a capturing child, since the functions cannot run afterwards.
    pub fn set_breakpoints(&self, memory: ForeignMemory) -> Result<()> {
        for &entry in self.0.keys() {
            memory.protect(Span::page_of(entry), Access::ALL)?;
            memory.write(entry, &arch::BREAKPOINT);
        }
        Ok(())
    }
}
