//! Finds out which instructions run, by a breakpoint on each that is taken away when it is first reached.

use cere_process::arch::{BREAKPOINT, Context};
use cere_process::{Addr, ForeignMemory, Lock};
use std::collections::BTreeMap;

struct Breakpoints {
    memory: ForeignMemory,
    /// The code that each has replaced.
    originals: BTreeMap<Addr, [u8; BREAKPOINT.len()]>,
}

static SET: Lock<Option<Breakpoints>> = Lock::new(None);

/// Runs `action`, and also returns the positions of those `places` that it has reached. Their pages must be writable.
pub fn watch<T>(memory: ForeignMemory, places: &[Addr], action: impl FnOnce() -> T) -> (T, Vec<usize>) {
    let originals: BTreeMap<_, _> = places.iter().map(|&place| (place, memory.bytes(place))).collect();
    for &place in places {
        memory.write(place, &BREAKPOINT);
    }
    SET.with(|set| *set = Some(Breakpoints { memory, originals }));
    let result = action();

    let is_reached = |&position: &usize| memory.bytes(places[position]) != BREAKPOINT;
    let reached = (0..places.len()).filter(is_reached).collect();
    for (place, original) in SET.with(Option::take).into_iter().flat_map(|set| set.originals) {
        memory.write(place, &original);
    }
    (result, reached)
}

/// Returns false if the signal is from none of our breakpoints.
pub fn handle(context: &mut Context) -> bool {
    let place = context.breakpoint();
    let removed = SET.with(|set| {
        let Breakpoints { memory, originals } = set.as_ref()?;
        memory.write(place, originals.get(&place).filter(|&&original| original != BREAKPOINT)?);
        Some(())
    });
    removed.inspect(|()| context.resume_at_breakpoint()).is_some()
}
