//! Heaps of their own for the threads of a team that is not the application's.
//!
//! A dump holds only as much of the heap as the captured call used, and other threads allocate in another pattern. So
//! each thread, the first too, is made new to the captured glibc, which then maps it an arena as it would in the
//! application. Those arenas are no part of the result, and last from call to call. That serves a region whose blocks
//! are all scratch. A pointer to one that it keeps differs from the application's, and so fails the verification. If only a
//! thread's own variable holds it, the arenas give it away by growing.

use crate::libraries::Libraries;
use crate::patch::Patch;
use crate::space::Space;
use crate::worker::end_with;
use cere_dumps_format::dump::Dump;
use cere_process::arch::thread_pointer;
use cere_process::calls::{self, Call};
use cere_process::{Addr, ForeignMemory, Lock, Span, SpanSet, sys};
use cere_replay_protocol::Fault;

/// glibc reads this before it first shrinks a thread's heap, and does without it.
const OVERCOMMIT_FILE: &[u8] = b"/proc/sys/vm/overcommit_memory\0";

/// What the threads have mapped.
static MAPPED: Lock<SpanSet> = Lock::new(SpanSet::new());
/// The parts of that which an arena has grown into.
static GROWN: Lock<SpanSet> = Lock::new(SpanSet::new());
static THRESHOLDS: Lock<Thresholds> = Lock::new(Thresholds { searched: SpanSet::new(), raised: None });

/// When glibc frees a block that it had mapped by itself, it raises its thresholds, and takes the next such block from a
/// heap. Blocks can be larger with fewer threads. Every reset would take the new thresholds back, and so each call would
/// pay for page faults that the application pays for once.
struct Thresholds {
    searched: SpanSet,
    /// Three words of glibc's parameters: the threshold for trimming, the padding, and the threshold for mapping.
    raised: Option<(Addr, Vec<u8>)>,
}

impl Thresholds {
    /// glibc has just set them to twice the block's size and to its size, if it raises them at all.
    fn note_unmapped(&mut self, memory: ForeignMemory, bytes: u64) {
        let find = |span: Span| {
            let search = |data: &[u8]| {
                let is_raised = |words: &[[u8; 8]]| [words[0], words[2]].map(u64::from_ne_bytes) == [2 * bytes, bytes];
                let offset = 8 * data.as_chunks::<8>().0.windows(3).position(is_raised)?;
                Some((span.start + offset as u64, data[offset..][..24].to_vec()))
            };
            // SAFETY: the search changes nothing.
            unsafe { memory.lend(span, search) }
        };
        if let Some(raised) = self.searched.iter().find_map(find) {
            self.raised = Some(raised);
        }
    }
}

/// Rises whenever the threads' heaps take more memory.
pub fn extent() -> u64 {
    MAPPED.with(|mapped| mapped.bytes()) + GROWN.with(|grown| grown.bytes())
}

pub struct Heaps {
    dump: &'static Dump,
    memory: ForeignMemory,
    malloc: Addr,
    free: Addr,
    /// The C library's writable pages, which hold the allocator's statistics and thresholds.
    pub library_data: SpanSet,
    /// Each thread's variables in the C library, as they are once it has its heap.
    variables: Lock<Vec<(Addr, Vec<u8>)>>,
}

impl Heaps {
    /// `None` without glibc's allocator.
    pub fn new(dump: &'static Dump, space: &Space) -> Option<Self> {
        let libraries = Libraries::of(&dump.snapshot);
        let (malloc, free) = (libraries.find("__libc_malloc")?, libraries.find("__libc_free")?);
        let library = libraries.objects().find(|object| object.span.contains(malloc))?.span;
        library.contains(dump.team.as_ref()?.functions.use_locale).then_some(())?;
        let library_data = space.writable().within(library.whole_pages()).collect::<SpanSet>();
        // Where the captured call pays for mapping, so must the calls that are compared with it.
        if !dump.snapshot.calls.iter().any(|recorded| matches!(recorded.call, Call::Unmap(_))) {
            THRESHOLDS.with(|thresholds| thresholds.searched = library_data.clone());
        }
        Some(Self { dump, memory: space.memory(), malloc, free, library_data, variables: Lock::new(Vec::new()) })
    }

    /// Runs on each of the team's threads. False if glibc gave this one an arena of the application's.
    pub fn provide(&self, space: &Space) -> bool {
        let Some(team) = &self.dump.team else { return false };
        let (library, first) = (team.storage.library, self.dump.snapshot.entry.thread_pointer);
        let own = Span::at(thread_pointer() - (first - library.start), library.len());
        self.variables.with(|variables| {
            if variables.iter().any(|known| known.0 == own.start) {
                return true;
            }
            super::pool::renew_library_variables(own);
            super::pool::use_global_locale();
            // SAFETY: these are the captured `malloc` and `free`, and this thread runs on captured storage.
            let block = unsafe {
                let block = std::mem::transmute::<u64, extern "C" fn(u64) -> Addr>(self.malloc.0)(1);
                std::mem::transmute::<u64, extern "C" fn(Addr)>(self.free.0)(block);
                block
            };
            // Past eight arenas glibc counts the cores, and may make threads share. This way it counts one new arena.
            space.reset_within(&self.library_data);
            variables.push((own.start, self.memory.to_vec(own)));
            MAPPED.with(|mapped| mapped.contains(block))
        })
    }

    /// After a reset, which has led the threads back to the application's heaps.
    pub fn hand_out(&self) {
        self.variables.with(|variables| variables.iter().for_each(|(start, bytes)| self.memory.write(*start, bytes)));
        THRESHOLDS.with(|own| own.raised.iter().for_each(|(start, bytes)| self.memory.write(*start, bytes)));
    }
}

/// While this lives, a `free` inside a parallel region ends the worker. A team that allocates may get by on the application's
/// heaps in one call, when thread 0 happens to win a `single`, and not in the next.
pub struct FreeWatch;

/// With `omp_get_level`.
static WATCHED: Lock<Option<(Patch, Addr)>> = Lock::new(None);

impl FreeWatch {
    pub fn start(dump: &Dump, memory: ForeignMemory) -> Self {
        let libraries = Libraries::of(&dump.snapshot);
        let patch = |free| Patch::leading_to(memory, free, watched_free as *const ()).ok();
        let watched = libraries.find("__libc_free").and_then(patch).zip(libraries.find("omp_get_level"));
        watched.iter().for_each(|(patch, _)| patch.set(true));
        WATCHED.with(|state| *state = watched);
        Self
    }
}

impl Drop for FreeWatch {
    fn drop(&mut self) {
        WATCHED.with(Option::take).iter().for_each(|(patch, _)| patch.set(false));
    }
}

extern "C" fn watched_free(block: Addr) {
    WATCHED.with(|watched| {
        let Some((patch, level)) = watched.as_ref().filter(|_| block.0 != 0) else { return };
        // SAFETY: OpenMP gives that function this signature.
        if unsafe { std::mem::transmute::<u64, extern "C" fn() -> i32>(level.0)() } > 0 {
            end_with(Fault::Strayed("allocates memory on its threads, so capture it with as many".into()));
        }
        patch.set(false);
        // SAFETY: that is the captured `free`, which is whole again. Outside a parallel region no other thread calls it.
        unsafe { std::mem::transmute::<u64, extern "C" fn(Addr)>(patch.function.0)(block) };
        patch.set(true);
    });
}

/// Carries out a system call of the allocator, and returns its result. `None` for any other, and for one on memory that
/// the threads have not mapped themselves.
pub fn serve(memory: ForeignMemory, number: u64, arguments: [u64; 6]) -> Option<i64> {
    if number as i64 == libc::SYS_openat {
        let mut path = [0; OVERCOMMIT_FILE.len()];
        return (sys::peek(Addr(arguments[1]), &mut path).is_ok() && path == OVERCOMMIT_FILE)
            .then_some(-i64::from(libc::ENOENT));
    }
    let call = Call::decode(number, arguments)?;
    MAPPED.with(|mapped| {
        let existing = match call {
            Call::Map { bytes, .. } if arguments[3] as i32 & libc::MAP_FIXED != 0 => {
                Span::at(Addr(arguments[0]), bytes)
            }
            Call::Map { .. } => Span::at(Addr(0), 0),
            Call::Remap { .. } if arguments[3] as i32 & libc::MREMAP_FIXED != 0 => return None,
            Call::Unmap(span) | Call::Protect(span, _) | Call::Discard(span) | Call::Remap { from: span, .. } => span,
            Call::Nothing => return Some(0),
            Call::Break(_) | Call::SignalMask { .. } => return None,
        };
        mapped.gaps(existing).is_empty().then_some(())?;
        let result = memory.perform(number, arguments);
        if let (Ok(_), Call::Unmap(gone) | Call::Remap { from: gone, .. }) = (result, call) {
            mapped.remove(gone);
            GROWN.with(|grown| grown.remove(gone));
        }
        if let Call::Unmap(block) = call {
            THRESHOLDS.with(|thresholds| thresholds.note_unmapped(memory, block.len()));
        }
        if let Call::Protect(span, _) = call {
            GROWN.with(|grown| grown.insert(span));
        }
        if let (Ok(start), Call::Map { bytes, .. } | Call::Remap { bytes, .. }) = (result, call) {
            mapped.insert(Span::at(Addr(start), bytes));
        }
        // A region that takes a null pointer calmly would skip its work.
        result.is_ok().then(|| calls::raw(result))
    })
}
