//! The addresses of the symbols that a variant uses and does not define.

use super::floats;
use super::place::Symbols;
use crate::arch;
use crate::libraries::{self, Libraries};
use anyhow::Result;
use cere_dumps_format::dump::{Entry, Snapshot};
use cere_dumps_format::source::{FIRST_THREAD, ON_COPY, ON_STORE, Symbol};
use cere_process::{Addr, heap};
use std::collections::BTreeMap;

pub struct SymbolTable {
    /// The symbols of the region's IR, and those that the loader defines. One that the application's build had dropped
    /// is null.
    known: BTreeMap<String, Addr>,
    libraries: Libraries,
}

impl SymbolTable {
    /// Takes the symbols of the region's IR, with the addresses that the application's table has for them.
    ///
    /// # Safety
    /// The memory must be as it was at the region's entry, since this runs captured code.
    pub unsafe fn new(snapshot: &Snapshot, symbols: Vec<Symbol>, addresses: Vec<Addr>) -> Result<Self> {
        let mut known = BTreeMap::from([
            (ON_STORE.into(), floats::on_store_address()),
            (ON_COPY.into(), floats::on_copy_address()),
            (FIRST_THREAD.into(), snapshot.entry.thread_pointer),
        ]);
        let answer = heap::pages(size_of::<Addr>() as u64).map_err(anyhow::Error::msg)?.start;
        for (symbol, mut address) in symbols.into_iter().zip(addresses) {
            // For a thread-local variable, the table has a function that finds it in the calling thread's storage.
            if symbol.is_thread_local && address != Addr(0) {
                let finder = Entry { thunk: address, arguments: answer, ..snapshot.entry };
                // SAFETY: The caller vouches for the memory, and the function only stores an address through its
                // argument.
                unsafe { arch::call_region(&finder) }.map_err(anyhow::Error::msg)?;
                address = libraries::word_at(answer).unwrap_or_default();
            }
            known.insert(symbol.name, address);
        }
        Ok(Self { known, libraries: Libraries::of(snapshot) })
    }

    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    /// Adds symbols, or gives them new addresses.
    pub fn define(&mut self, symbols: Vec<(String, Addr)>) {
        self.known.extend(symbols);
    }
}

impl Symbols for SymbolTable {
    /// A region's object has its own copy of all that it defines.
    fn original(&self, _: &str) -> Option<Addr> {
        None
    }

    /// A symbol that the application had dropped may still be in a library. If it is not, it is null: only code that
    /// never runs can refer to it.
    fn find(&self, name: &str) -> Option<Addr> {
        match self.known.get(name).copied() {
            Some(address) if address != Addr(0) => Some(address),
            null_or_unknown => self.libraries.find(name).or(null_or_unknown),
        }
    }
}
