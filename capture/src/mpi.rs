//! Finds the functions of MPI that communicate. Over shared memory they do so without any system call.
//!
//! MPI is known by the functions that an object defines, so neither the name of its file matters, nor whether it is linked
//! statically. The C functions are enough, since the bindings for Fortran and other languages call them.
//!
//! A capturing child puts a breakpoint on each, which catches a call by any route. A census runs in the application itself,
//! which must go on. There, calls between objects are counted by [`crate::tallies`], and direct ones by [`Tripwires`].

use crate::imports::{self, Object};
use crate::local::{self, Local};
use crate::{arch, symbol_table};
use cere_dumps_format::plan::mpi_rank;
use cere_process::arch::jump_to;
use cere_process::sys::Result;
use cere_process::{Access, Addr, ForeignMemory, Lock, Span, heap, maps};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

const WRITABLE_CODE: Access = Access(7);

/// MPI's functions that only read what the process knows already, without the prefix.
#[rustfmt::skip]
const LOCAL: [&str; 19] = [
    "Wtime", "Wtick", "Comm_rank", "Comm_size", "Group_rank", "Group_size", "Initialized", "Finalized", "Query_thread",
    "Is_thread_main", "Cart_coords", "Cart_rank", "Cart_shift", "Cart_get", "Dims_create", "Get_count", "Get_address",
    "Type_size", "Type_get_extent",
];

#[derive(Clone)]
pub struct Function {
    pub name: String,
    bytes: u64,
    /// Whether calls reach it without the dynamic linker.
    is_called_directly: bool,
}

/// By their addresses.
pub type Functions = BTreeMap<Addr, Function>;

/// By where the object's code starts, and its path.
static KNOWN: Lock<BTreeMap<(Addr, Vec<u8>), Functions>> = Lock::new(BTreeMap::new());

/// The standard reserves names such as `MPI_Send` and `PMPI_Send`. Those in capitals alone are callbacks, or Fortran's.
pub fn communicates(name: &str) -> bool {
    let plain = name.strip_prefix('P').unwrap_or(name);
    let Some(rest) = plain.strip_prefix("MPI_").or(plain.strip_prefix("MPIX_")) else { return false };
    let is_in_c = rest.starts_with(|letter: char| letter.is_ascii_uppercase()) && rest.contains(char::is_lowercase);
    is_in_c && !LOCAL.contains(&rest) && !rest.ends_with("_f2c") && !rest.ends_with("_c2f")
}

fn defined_by(object: &Object, path: &[u8]) -> Functions {
    let wanted = |name: &[u8]| str::from_utf8(name).is_ok_and(communicates);
    let symbols = symbol_table::functions(path, wanted).unwrap_or_default();
    // Serial builds of many programs define do-nothing functions of these names. A real MPI has the profiling names too.
    if mpi_rank().is_none() && !symbols.iter().any(|symbol| symbol.name.starts_with('P')) {
        return Functions::new();
    }
    let exported: BTreeSet<_> = symbols.iter().filter(|one| one.is_exported).map(|one| one.address).collect();
    let function = |symbol: symbol_table::Function| {
        let is_called_directly = object.is_executable() || !exported.contains(&symbol.address);
        let name = symbol.name.trim_start_matches('P').into();
        (object.loaded_at(symbol.address), Function { name, bytes: symbol.bytes, is_called_directly })
    };
    symbols.into_iter().map(function).collect()
}

/// Those of the objects that are loaded now. Each file is read once.
pub fn functions() -> Result<Functions> {
    let objects = imports::loaded();
    let areas = maps::read()?;
    let mut all = Functions::new();
    for object in &objects {
        let Some(code) = object.segments(libc::PF_X).next() else { continue };
        // The kernel's name of the file is absolute, and the dynamic linker's need not be.
        let Some(area) = areas.iter().find(|area| area.span.contains(code.start) && area.inode != 0) else { continue };
        KNOWN.with(|known| {
            let own = known.entry((code.start, area.name.clone())).or_insert_with(|| defined_by(object, &area.name));
            all.extend(own.clone());
        });
    }
    Ok(all)
}

/// For a capturing child.
pub fn set_breakpoints(functions: &Functions, memory: ForeignMemory) -> Result<()> {
    for &entry in functions.keys() {
        memory.protect(Span::page_of(entry), WRITABLE_CODE)?;
        memory.write(entry, &arch::BREAKPOINT);
    }
    Ok(())
}

/// Jumps over the first bytes of the functions that are called directly, each with its address.
///
/// A jump leads to code that puts those bytes back, counts a message and starts the function anew. One count is all that a
/// census needs of an invocation, so a tripped wire is only set again when the next one that it looks at begins.
pub struct Tripwires(BTreeMap<Addr, [u8; 13]>);

static TRIPWIRES: Lock<Tripwires> = Lock::new(Tripwires(BTreeMap::new()));

impl Tripwires {
    pub fn lay(functions: &Functions) -> Result<()> {
        // SAFETY: used on fresh pages, and on the first bytes of functions, which hold no Rust value.
        let memory = unsafe { ForeignMemory::claim() };
        let counter = local::offset(offset_of!(Local, messages));
        TRIPWIRES.with(|Self(wires)| {
            for (&entry, function) in functions.iter().filter(|(_, function)| function.is_called_directly) {
                let mut own = jump_to(entry);
                let start = Span::at(entry, own.len() as u64);
                // A shorter function only leads to another.
                if wires.contains_key(&entry) || function.bytes < start.len() {
                    continue;
                }
                memory.read(start, |bytes| own.copy_from_slice(bytes));
                let code = arch::mend_count_and_jump(entry, own, counter);
                let stub = heap::pages(code.len() as u64)?;
                memory.write(stub.start, &code);
                memory.protect(stub, Access(5))?;
                memory.protect(start.whole_pages(), WRITABLE_CODE)?;
                memory.write(entry, wires.entry(entry).or_insert(jump_to(stub.start)));
            }
            Ok(())
        })
    }

    /// Only a thread that has tripped one does this, so that none changes a function that another thread is entering.
    pub fn set_again(thread: &Local) {
        let messages = thread.messages.load(Relaxed);
        if thread.messages_at_last_setting.swap(messages, Relaxed) == messages {
            return;
        }
        // SAFETY: as in `lay`, which has made these pages writable.
        let memory = unsafe { ForeignMemory::claim() };
        TRIPWIRES.with(|Self(wires)| {
            for (&entry, jump) in wires.iter() {
                if memory.read(Span::at(entry, jump.len() as u64), |there| there != jump) {
                    memory.write(entry, jump);
                }
            }
        });
    }
}
