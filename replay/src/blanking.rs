//! Tries whether a region does the same with some text blanked out of its memory.
//!
//! The result alone cannot tell, since a variable may change how much work is done and not what comes of it. So the worker
//! also notes what `getenv` finds, and compares the times.

use crate::libraries::{self, Libraries};
use crate::patch::Patch;
use crate::worker::{Replay, end_with};
use anyhow::{Result, anyhow};
use cere_dumps_format::Cycles;
use cere_dumps_format::environment::BLANK;
use cere_process::{Addr, Lock, Span, SpanSet, sys};
use cere_replay_protocol::{Blanked, Fault};
use std::ffi::{CStr, c_char};

/// Two calls do other work if one takes this many times as long as the other, in the best of so many rounds.
const OTHER_WORK: f64 = 1.5;
const ROUNDS: usize = 8;

/// Some bytes of the application's memory.
struct Text {
    span: Span,
    bytes: Vec<u8>,
}

/// The bytes of `texts` for which `test` holds, given what each was at entry and what it is now.
fn bytes_where(texts: &[Text], test: impl Fn(u8, u8) -> bool) -> SpanSet {
    let mut found = SpanSet::default();
    for Text { span, bytes } in texts {
        let mut now = bytes.clone();
        // The call may have unmapped it.
        if sys::peek(span.start, &mut now).is_ok() {
            let passed = span.pieces(1).zip(bytes.iter().zip(now)).filter(|&(_, (&before, now))| test(before, now));
            found.extend(passed.map(|(byte, _)| byte));
        }
    }
    found
}

/// Ends the worker if the region needs any of `places`.
pub fn try_without(replay: &Replay, places: &SpanSet) -> Result<Blanked> {
    let space = &replay.space;
    replay.reset_whole()?;
    let texts: Vec<_> = places.iter().map(|span| Text { span, bytes: space.memory().to_vec(span) }).collect();
    let call = |is_blanked: bool| {
        replay.reset_whole()?;
        for Text { span, bytes } in &texts {
            let blanks = vec![BLANK; bytes.len()];
            space.overwrite(span.start, if is_blanked { &blanks } else { bytes })?;
        }
        replay.call(replay.dump.snapshot.entry.thunk)
    };

    let looked_up = watch_getenv(replay, || call(false))?;
    let untouched = bytes_where(&texts, |before, now| before == now);
    call(true)?;
    let result =
        replay.dump.snapshot.watched.fingerprint().map_err(|errno| anyhow!("cannot read the result: {errno}"))?;
    let still_blank = bytes_where(&texts, |_, now| now == BLANK);
    let still_blank: SpanSet = untouched.iter().flat_map(|span| still_blank.within(span)).collect();

    // With the text back wherever neither call wrote, memory must be as the application left it.
    for Text { span, bytes } in &texts {
        for part in still_blank.within(*span) {
            space.overwrite(part.start, &bytes[(part.start - span.start) as usize..][..part.len() as usize])?;
        }
    }
    replay.verify(", without the environment");
    if !texts.is_empty() && !take_as_long(call)? {
        end_with(Fault::Wrong("does other work without the environment".into()));
    }
    Ok(Blanked { result, still_blank, looked_up })
}

fn take_as_long(call: impl Fn(bool) -> Result<Cycles>) -> Result<bool> {
    let mut with_text = f64::MAX;
    let mut blanked = f64::MAX;
    for _ in 0..ROUNDS {
        with_text = with_text.min(call(false)?.float());
        blanked = blanked.min(call(true)?.float());
        if with_text.max(blanked) < OTHER_WORK * with_text.min(blanked) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The address of the captured `environ`, and the variables that have been found through it.
static LOOKUPS: Lock<(Addr, Vec<Addr>)> = Lock::new((Addr(0), Vec::new()));

/// Returns where each variable starts that `getenv` finds during `call`.
fn watch_getenv(replay: &Replay, call: impl FnOnce() -> Result<Cycles>) -> Result<Vec<Addr>> {
    let libraries = Libraries::of(&replay.dump.snapshot);
    // An executable that uses `environ` has its own, and the C library's then stays null.
    let environ = libraries.definitions("__environ").find(|&at| libraries::word_at(at).is_some_and(|list| list.0 != 0));
    let Some(environ) = environ else { return call().map(|_| Vec::new()) };
    LOOKUPS.with(|lookups| lookups.0 = environ);
    // A preloaded library may stand before the C library's function, and not call it.
    let functions = ["getenv", "secure_getenv"].into_iter().flat_map(|name| libraries.definitions(name));
    let patches = functions.map(|function| Patch::leading_to(replay.space.memory(), function, getenv as *const ()));
    let patches: Vec<_> = patches.collect::<sys::Result<_>>().map_err(anyhow::Error::msg)?;
    patches.iter().for_each(|patch| patch.set(true));
    let called = call();
    patches.iter().for_each(|patch| patch.set(false));
    called.map(|_| LOOKUPS.with(|lookups| std::mem::take(&mut lookups.1)))
}

/// Stands in for the captured function. It reads no more than that does, so it stays within the dump.
unsafe extern "C" fn getenv(name: *const c_char) -> Addr {
    LOOKUPS.with(|(environ, found)| {
        // SAFETY: the caller passes a C string, and `environ` leads to a list of them that ends in null.
        unsafe {
            let name = CStr::from_ptr(name).to_bytes();
            let list = environ.pointer::<*const *const u8>().read();
            let entries = (0..).map(|index| list.add(index).read()).take_while(|entry| !entry.is_null());
            for entry in entries {
                if name.iter().chain(b"=").enumerate().all(|(index, &letter)| entry.add(index).read() == letter) {
                    found.extend((!found.contains(&Addr::of(entry))).then_some(Addr::of(entry)));
                    return Addr::of(entry.add(name.len() + 1));
                }
            }
            Addr(0)
        }
    })
}
