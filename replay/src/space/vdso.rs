//! Leads the captured C library's calls into the vDSO to this kernel's own.
//!
//! The captured vDSO belongs to a process that is gone. It reads the time from pages that the kernel keeps up to date,
//! which no dump can hold.

use cere_process::vdso::{self, Function};
use cere_process::{Addr, ForeignMemory, Span, arch};

fn functions(memory: ForeignMemory, image: Span) -> Vec<Function> {
    vdso::functions(&memory.to_vec(image), image.start)
}

/// A function of the captured vDSO, and the live one of the same name.
pub struct Redirection {
    pub name: Vec<u8>,
    pub captured: Addr,
    pub live: Addr,
}

/// Makes each function of the captured vDSO jump to the live one of that name. If there is none, it faults when it is
/// called.
pub fn redirect(memory: ForeignMemory, captured: Span, live: Option<Span>) -> Vec<Redirection> {
    let Some(live) = live else { return Vec::new() };
    let targets = functions(memory, live);
    let mut redirections = Vec::new();
    for Function { name, address } in functions(memory, captured) {
        if let Some(target) = targets.iter().find(|target| target.name == name) {
            memory.write(address, &arch::jump_to(target.address));
            redirections.push(Redirection { name, captured: address, live: target.address });
        }
    }
    redirections
}
