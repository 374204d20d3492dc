//! Gives a replayed region the recorded readings of the clocks that it reads through the vDSO.
//!
//! Such a reading costs the application a few dozen cycles, and a trap costs thousands. Taking that off again would leave
//! more error than a timed kernel can bear. So the captured vDSO jumps straight to a function of ours.

use crate::arch;
use crate::space::Space;
use anyhow::Result;
use cere_process::arch::jump_to;
use cere_process::{Addr, vdso};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Every clock of the vDSO can be called in this way. One that has a single argument ignores the second.
type Clock = extern "C" fn(u64, u64) -> i64;

/// Answers a system call from the record, if that has an answer.
pub type Player = fn(number: u64, arguments: [u64; 6]) -> Option<i64>;

/// These two are in the order of [`vdso::CLOCKS`].
const STAND_INS: [Clock; 3] = [stand_in::<0>, stand_in::<1>, stand_in::<2>];
static LIVE: [AtomicU64; 3] = [const { AtomicU64::new(0) }; _];
static PLAYER: OnceLock<Player> = OnceLock::new();

pub fn divert(space: &Space, player: Player) -> Result<()> {
    PLAYER.get_or_init(|| player);
    for (position, (name, _)) in vdso::CLOCKS.into_iter().enumerate() {
        let Some(function) = space.vdso.iter().find(|function| function.name == name) else { continue };
        LIVE[position].store(function.live.0, Relaxed);
        let entry = arch::on_side_stack(STAND_INS[position] as *const ()).map_err(anyhow::Error::msg)?;
        space.overwrite(function.captured, &jump_to(Addr::of(entry)))?;
    }
    Ok(())
}

/// The real clock is read as well, so that a reading costs what it did in the application.
extern "C" fn stand_in<const POSITION: usize>(first: u64, second: u64) -> i64 {
    // SAFETY: `divert` has stored the address of the vDSO's function before it made this one reachable.
    let live = unsafe { std::mem::transmute::<u64, Clock>(LIVE[POSITION].load(Relaxed)) };
    let live_result = live(first, second);
    let (_, number) = vdso::CLOCKS[POSITION];
    PLAYER.get().and_then(|play| play(number as u64, [first, second, 0, 0, 0, 0])).unwrap_or(live_result)
}
