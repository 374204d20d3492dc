//! Puts a crash of the replayed code into words.

use cere_dumps_format::dump::{Dump, Mapping};
use cere_process::arch::Features;
use cere_process::{Addr, PAGE};
use cere_replay_protocol::Fault;

/// Explains the `signal` that the thread with this number got at `address`.
pub fn explain(dump: &Dump, signal: i32, address: Addr, thread: usize) -> Fault {
    let snapshot = &dump.snapshot;
    let place = snapshot.describe(address);
    let lacking: Vec<_> = snapshot.features.beyond(Features::current()).collect();
    let captured_workers = dump.team.as_ref().map_or(0, |team| team.workers.len());
    match signal {
        libc::SIGILL if !lacking.is_empty() => Fault::Failed(format!(
            "the region needs an instruction that this processor lacks; the capturing one also had: {}. \
             Build for an older processor, and use `cere capture --portable`",
            lacking.join(", ")
        )),
        libc::SIGSEGV if address.0 < PAGE && thread > captured_workers => Fault::Crashed(
            "followed a null pointer on a thread that the application did not have, perhaps to data that an earlier \
             region sets up for each thread: capture it with as many threads"
                .into(),
        ),
        libc::SIGSEGV => {
            let how = format!("touched {place}, which the captured call did not");
            // Such an access would have worked in the application, and fails only because the dump lacks the page.
            let is_data_there = |mapping: &Mapping| mapping.access.writable() && mapping.span.contains(address);
            if snapshot.mappings.iter().any(is_data_there) { Fault::Strayed(how) } else { Fault::Crashed(how) }
        }
        _ => Fault::Crashed(format!("got signal {signal} at {place}")),
    }
}
