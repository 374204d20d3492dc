//! Heaps of their own for the threads of a team that is not the application's.
//!
//! A dump holds only as much of the heap as the captured call used, and another number of threads allocates in another
//! pattern. So we make each thread, the first one too, look new to the captured glibc. That then maps an arena for it,
//! as it would in the application. Those arenas are no part of the result, and they last from call to call.
//!
//! This serves a region whose blocks are all scratch. If the region keeps a block, the pointer to it differs from the
//! application's, and the verification fails. If only a thread's own variable holds that pointer, which is not
//! compared, the arenas give it away by growing with every call.

use super::pool;
use crate::libraries::Libraries;
use crate::parent::end_with;
use crate::patch::Patch;
use crate::space::Space;
use cere_dumps_format::dump::Dump;
use cere_process::arch::thread_pointer;
use cere_process::calls::Call;
use cere_process::{Addr, ForeignMemory, Lock, Span, SpanSet, sys};
use cere_replay_protocol::Fault;
use std::mem::transmute;

/// glibc reads this file before it first shrinks a thread's heap, and can do without it.
const OVERCOMMIT_FILE: &[u8] = b"/proc/sys/vm/overcommit_memory\0";

/// The memory that the threads have mapped.
static MAPPED: Lock<SpanSet> = Lock::new(SpanSet::new());
/// The parts of that memory which an arena has grown into. glibc maps an arena whole, and makes it accessible bit by
/// bit.
static GROWN: Lock<SpanSet> = Lock::new(SpanSet::new());
static THRESHOLDS: Lock<Thresholds> = Lock::new(Thresholds { searched: SpanSet::new(), raised: None });

/// Bytes of the C library that are written again after every reset.
struct KeptBytes {
    start: Addr,
    bytes: Vec<u8>,
}

/// Keeps the thresholds that glibc raises from one call to the next.
///
/// When glibc frees a block that had a mapping to itself, it raises its thresholds, and takes the next such block from
/// a heap. With fewer threads, blocks can be larger than any that the application had. Every reset would take the new
/// thresholds back, and so each call would pay for page faults that the application pays for once.
struct Thresholds {
    /// The memory in which glibc's parameters may lie. They have no exported symbol.
    searched: SpanSet,
    raised: Option<KeptBytes>,
}

impl Thresholds {
    /// Looks for the thresholds that glibc has just set, if it has raised them for a block of this size. They are three
    /// words: the threshold for trimming, which is twice the size, then the padding, and the threshold for mapping,
    /// which is the size.
    fn note_unmapped(&mut self, memory: ForeignMemory, block_bytes: u64) {
        const BYTES: u64 = 24;
        for span in self.searched.iter() {
            let mut starts = span.pieces(8).map(|word| word.start).take_while(|&start| start + BYTES <= span.end);
            let is_raised =
                |&start: &Addr| memory.word(start) == 2 * block_bytes && memory.word(start + 16) == block_bytes;
            if let Some(start) = starts.find(is_raised) {
                self.raised = Some(KeptBytes { start, bytes: memory.to_vec(Span::at(start, BYTES)) });
                return;
            }
        }
    }
}

/// Returns a figure that rises whenever the threads' heaps take more memory.
pub fn extent() -> u64 {
    MAPPED.with(|mapped| mapped.bytes()) + GROWN.with(|grown| grown.bytes())
}

pub struct Heaps {
    /// The C library's writable pages, which hold the allocator's statistics and thresholds.
    pub library_data: SpanSet,
    dump: &'static Dump,
    memory: ForeignMemory,
    malloc: Addr,
    free: Addr,
    /// Each thread's variables in the C library, as they are once it has its heap.
    variables: Lock<Vec<KeptBytes>>,
}

impl Heaps {
    /// Returns `None` unless the application's allocator is glibc's.
    pub fn new(dump: &'static Dump, space: &Space) -> Option<Self> {
        let libraries = Libraries::of(&dump.snapshot);
        let malloc = libraries.find("__libc_malloc")?;
        let free = libraries.find("__libc_free")?;
        let library = libraries.objects().find(|object| object.span.contains(malloc))?.span;
        // Other allocators export those names too, but only the C library also has `uselocale`.
        if !library.contains(dump.team.as_ref()?.functions.use_locale) {
            return None;
        }
        let library_data: SpanSet = space.writable().within(library.whole_pages()).collect();
        // If the captured call pays for mapping its blocks, so must the calls that are compared with it.
        let captured_call_unmaps = dump.snapshot.calls.iter().any(|recorded| matches!(recorded.call, Call::Unmap(_)));
        if !captured_call_unmaps {
            THRESHOLDS.with(|thresholds| thresholds.searched = library_data.clone());
        }
        Some(Self { library_data, dump, memory: space.memory(), malloc, free, variables: Lock::new(Vec::new()) })
    }

    /// Gives the calling thread a heap, unless it has one. Returns false if glibc has given it one of the application's
    /// arenas.
    pub fn provide(&self, space: &Space) -> bool {
        let Some(team) = &self.dump.team else { return false };
        let below_pointer = self.dump.snapshot.entry.thread_pointer - team.storage.library.start;
        let own_variables = Span::at(thread_pointer() - below_pointer, team.storage.library.len());
        self.variables.with(|variables| {
            if variables.iter().any(|known| known.start == own_variables.start) {
                return true;
            }
            pool::renew_library_variables(own_variables);
            pool::use_global_locale();
            // SAFETY: These are the captured `malloc` and `free`, and this thread runs on captured storage.
            let block = unsafe {
                let block = transmute::<u64, extern "C" fn(u64) -> Addr>(self.malloc.0)(1);
                transmute::<u64, extern "C" fn(Addr)>(self.free.0)(block);
                block
            };
            // Past eight arenas, glibc counts the cores and may make threads share. After this reset, it has forgotten
            // the new one.
            space.reset_within(&self.library_data);
            variables.push(KeptBytes { start: own_variables.start, bytes: self.memory.to_vec(own_variables) });
            MAPPED.with(|mapped| mapped.contains(block))
        })
    }

    /// Leads the threads to their own heaps again, after a reset has led them back to the application's.
    pub fn hand_out(&self) {
        self.variables.with(|variables| {
            for kept in variables {
                self.memory.write(kept.start, &kept.bytes);
            }
        });
        THRESHOLDS.with(|thresholds| {
            if let Some(raised) = &thresholds.raised {
                self.memory.write(raised.start, &raised.bytes);
            }
        });
    }
}

/// Carries out a trapped system call of the allocator, and returns its result. Returns `None` for any other call, and
/// for one on memory that the threads have not mapped themselves.
pub fn serve(memory: ForeignMemory, number: u64, arguments: [u64; 6]) -> Option<i64> {
    if number as i64 == libc::SYS_openat {
        let mut path = [0; OVERCOMMIT_FILE.len()];
        let is_overcommit_file = sys::peek(Addr(arguments[1]), &mut path).is_ok() && path == OVERCOMMIT_FILE;
        return is_overcommit_file.then_some(-i64::from(libc::ENOENT));
    }
    let call = Call::decode(number, arguments)?;
    let flags = arguments[3] as i32;
    let affected = match call {
        Call::Map { bytes, .. } if flags & libc::MAP_FIXED != 0 => Span::at(Addr(arguments[0]), bytes),
        Call::Map { .. } => Span::at(Addr(0), 0),
        Call::Remap { .. } if flags & libc::MREMAP_FIXED != 0 => return None,
        Call::Unmap(span) | Call::Protect(span, _) | Call::Discard(span) | Call::Remap { from: span, .. } => span,
        Call::Nothing => return Some(0),
        Call::Break(_) | Call::SignalMask { .. } => return None,
    };
    MAPPED.with(|mapped| {
        if !mapped.gaps(affected).is_empty() {
            return None;
        }
        // A failure must end the replay. A region that calmly accepts a null pointer would skip its work.
        let result = memory.perform(number, arguments).ok()?;
        note_effect(mapped, memory, call, Addr(result));
        Some(result as i64)
    })
}

fn note_effect(mapped: &mut SpanSet, memory: ForeignMemory, call: Call, result: Addr) {
    if let Call::Unmap(gone) | Call::Remap { from: gone, .. } = call {
        mapped.remove(gone);
        GROWN.with(|grown| grown.remove(gone));
    }
    match call {
        Call::Map { bytes, .. } | Call::Remap { bytes, .. } => mapped.insert(Span::at(result, bytes)),
        Call::Unmap(block) => THRESHOLDS.with(|thresholds| thresholds.note_unmapped(memory, block.len())),
        Call::Protect(span, _) => GROWN.with(|grown| grown.insert(span)),
        _ => {}
    }
}

/// While this lives, a `free` inside a parallel region ends the worker.
///
/// A team that allocates may get by on the application's heaps in one call, when thread 0 happens to win a `single`,
/// and then fail in the next. So we refuse such a team at once, and it gets heaps of its own.
pub struct FreeWatch;

struct WatchedFree {
    patch: Patch,
    omp_get_level: Addr,
}

static WATCHED_FREE: Lock<Option<WatchedFree>> = Lock::new(None);

impl FreeWatch {
    /// Nothing is watched if the application lacks one of the two functions.
    pub fn start(dump: &Dump, memory: ForeignMemory) -> Self {
        let libraries = Libraries::of(&dump.snapshot);
        if let Some(free) = libraries.find("__libc_free")
            && let Some(omp_get_level) = libraries.find("omp_get_level")
            && let Ok(patch) = Patch::leading_to(memory, free, watched_free as *const ())
        {
            patch.apply();
            WATCHED_FREE.with(|state| *state = Some(WatchedFree { patch, omp_get_level }));
        }
        Self
    }
}

impl Drop for FreeWatch {
    fn drop(&mut self) {
        if let Some(watched) = WATCHED_FREE.with(Option::take) {
            watched.patch.remove();
        }
    }
}

extern "C" fn watched_free(block: Addr) {
    if block == Addr(0) {
        return;
    }
    WATCHED_FREE.with(|watched| {
        let Some(WatchedFree { patch, omp_get_level }) = watched else { return };
        // SAFETY: OpenMP gives that function this signature.
        let level = unsafe { transmute::<u64, extern "C" fn() -> i32>(omp_get_level.0)() };
        if level > 0 {
            end_with(Fault::Strayed("allocates memory on its threads, so capture it with as many".into()));
        }
        patch.remove();
        // SAFETY: That is the captured `free`, which is whole again. Outside a parallel region, no other thread calls
        // it.
        unsafe { transmute::<u64, extern "C" fn(Addr)>(patch.function.0)(block) };
        patch.apply();
    });
}
