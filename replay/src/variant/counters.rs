//! Stands in for the runtime library of a variant that has counters compiled in. The variant runs on one thread.
//!
//! The loader knows nothing about what is counted. The order describes the runtime, and gets the raw counters back.

use super::traffic;
use crate::libraries::{read, word_at};
use anyhow::{Context, Result};
use cere_process::{Addr, Lock, heap};
use cere_replay_protocol::{CounterOffsets, CounterRuntime, Finding};

/// This is room for more counters than any region's IR has.
const SLOT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
struct Counters {
    offsets: CounterOffsets,
    /// Where the counters really are. The variant's own mapping cannot be written.
    slots: Addr,
    hooks: Addr,
    /// The variant's entry, once it has attached.
    object: Option<Addr>,
}

static COUNTERS: Lock<Option<Counters>> = Lock::new(None);

/// # Safety
/// The arguments must be an object's entry and its attachment, laid out as the order has described them.
unsafe extern "C" fn attach(object: Addr, attachment: Addr) {
    COUNTERS.with(|counters| {
        let Some(counters) = counters else { return };
        counters.object = Some(object);
        // SAFETY: The caller vouches for both structures, so these are aligned words in them.
        unsafe {
            let linked_slots = (object + counters.offsets.slots as u64).pointer::<u64>().read();
            let distance = counters.slots.0.wrapping_sub(linked_slots);
            (attachment + counters.offsets.distance as u64).pointer::<u64>().write(distance);
            (attachment + counters.offsets.hooks as u64).pointer::<Addr>().write(counters.hooks);
        }
    });
}

/// Provides new counters, which start at zero. Returns the runtime's symbols with their addresses.
pub fn start(runtime: &CounterRuntime) -> Result<Vec<(String, Addr)>> {
    let slots = heap::pages(SLOT_BYTES).map_err(anyhow::Error::msg)?.start;
    let attachment = heap::pages(runtime.attachment_bytes as u64).map_err(anyhow::Error::msg)?.start;
    let mut hooks = Vec::new();
    for (&position, hook) in
        runtime.traffic_hooks.iter().flatten().zip([traffic::load as *const (), traffic::store as *const ()])
    {
        hooks.resize(hooks.len().max(position + 1), Addr(0));
        hooks[position] = Addr::of(hook);
    }
    let hooks = Addr::of(hooks.leak().as_ptr());
    COUNTERS.with(|counters| *counters = Some(Counters { offsets: runtime.offsets, slots, hooks, object: None }));

    let mut symbols = vec![
        (runtime.attach_function.clone(), Addr::of(attach as *const ())),
        (runtime.attachment_variable.clone(), attachment),
    ];
    for name in &runtime.uncalled_functions {
        symbols.push((name.clone(), Addr(0)));
    }
    Ok(symbols)
}

/// Reads the counters after a call. The variant must still be in place, since it holds their table.
pub fn collect() -> Result<Finding> {
    COUNTERS.with(|counters| *counters).and_then(read_counters).context("no function that has counters ran")
}

fn read_counters(Counters { offsets, slots, object, .. }: Counters) -> Option<Finding> {
    let field = |structure: Addr, offset: usize| word_at(structure + offset as u64);
    let object = object?;
    let unit = field(object, offsets.units)?;
    let table_bytes = field(unit, offsets.table_bytes)?.0;
    let slot_bytes = field(object, offsets.slots_end)? - field(object, offsets.slots)?;
    Some(Finding::Counted {
        table: read(field(unit, offsets.table)?, table_bytes as usize)?,
        slots: read(slots, slot_bytes as usize / size_of::<u64>())?,
        traffic: traffic::finish(),
    })
}
