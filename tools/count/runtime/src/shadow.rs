//! Shadow memory: words that we keep for the program's memory, such as a bit or a count for each byte.
//!
//! The address space is cut into chunks, and a chunk gets its words when it is first touched. Finding them takes a call
//! into the runtime, which is too slow for every access. So each thread has a [`ChunkCache`], through which
//! instrumented code reaches the words of recent chunks by itself.
//!
//! The tables here are large and mostly unused. They start as zeroed pages, which take no memory until they are written.

use crate::memory::{self, List, Words};
use cere_count::abi::{CACHE_ENTRIES, CACHE_ENTRY_BYTES, CHUNK_BITS, PLANES};
use cere_count::histogram::Histogram;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub const CHUNK_BYTES: usize = 1 << CHUNK_BITS;
const BUCKETS: usize = 4096;

struct Chunk {
    number: usize,
    words: Words,
}

/// A hash table from a chunk's number to its words. Zeroed memory is an empty table.
pub struct Shadow([List<Chunk>; BUCKETS]);

impl Shadow {
    pub fn leak() -> &'static Self {
        // SAFETY: zeroed memory is an empty list, and so an empty table.
        Box::leak(unsafe { Box::new_zeroed().assume_init() })
    }

    /// Returns a chunk's words. If it has none yet, it gets `count` zeros.
    pub fn words(&self, number: usize, count: usize) -> Words {
        let make = || Chunk { number, words: memory::leak_words(count) };
        self.0[number % BUCKETS].find_or_add(|chunk| chunk.number == number, make).words
    }

    fn chunks(&self) -> impl Iterator<Item = &'static Chunk> {
        self.0.iter().flat_map(List::items)
    }

    pub fn clear(&self) {
        for bucket in &self.0 {
            bucket.clear();
        }
    }
}

/// Lets one thread's instrumented code reach a shadow by itself. Zeroed memory is an empty cache.
#[repr(C)]
struct ChunkCache([CacheEntry; CACHE_ENTRIES]);

#[repr(C)]
struct CacheEntry {
    /// The last address of the chunk, or zero for an empty entry.
    last_address: AtomicUsize,
    /// Where the shadow of address zero would be, if the chunk's words reached back that far.
    origin: AtomicUsize,
}
const _: () = assert!(size_of::<CacheEntry>() == CACHE_ENTRY_BYTES);

impl ChunkCache {
    /// `shadow_bytes` is the size of one chunk's shadow.
    fn insert(&self, chunk: usize, words: Words, shadow_bytes: usize) {
        let entry = &self.0[chunk % CACHE_ENTRIES];
        let last_address = chunk * CHUNK_BYTES + (CHUNK_BYTES - 1);
        if entry.last_address.load(Relaxed) != last_address {
            // The entry is empty while it changes, since a signal handler may read it meanwhile.
            entry.last_address.store(0, SeqCst);
            entry.origin.store((words.as_ptr() as usize).wrapping_sub(chunk.wrapping_mul(shadow_bytes)), SeqCst);
            entry.last_address.store(last_address, SeqCst);
        }
    }

    fn clear(&self) {
        for entry in &self.0 {
            if entry.last_address.load(Relaxed) != 0 {
                entry.last_address.store(0, SeqCst);
            }
        }
    }
}

/// Cuts a range at the multiples of `size`. Each piece is the number of its part, and a range within that part.
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let part = start / size;
        let offset = start % size;
        let length = range.end.saturating_sub(start).min(size - offset);
        start += length;
        (length > 0).then_some((part, offset..offset + length))
    })
}

/// Returns a word in which these bits are set. The range must not be empty.
pub fn bit_mask(bits: &Range<usize>) -> u64 {
    u64::MAX >> (64 - bits.len()) << bits.start
}

/// One thread's way into a set of bytes, which is a shadow with a bit for each byte. All threads share the set.
#[repr(C)]
pub struct SetView {
    /// Instrumented code takes a view for its cache, so this must come first.
    cache: ChunkCache,
    set: &'static Shadow,
}

impl SetView {
    pub fn leak(set: &'static Shadow) -> &'static Self {
        let view = Box::leak(Box::<Self>::new_zeroed()).as_mut_ptr();
        // SAFETY: the cache is valid as zeros, and the other field is written first.
        unsafe {
            (&raw mut (*view).set).write(set);
            &*view
        }
    }

    pub fn mark(&self, addresses: Range<usize>) {
        for (chunk, bytes) in pieces(addresses, CHUNK_BYTES) {
            // Instrumented code reads whole words at any offset, and so up to one word past the end.
            let words = self.set.words(chunk, CHUNK_BYTES / 64 + 1);
            for (word, bits) in pieces(bytes, 64) {
                let mask = bit_mask(&bits);
                if words[word].load(Relaxed) & mask != mask {
                    words[word].fetch_or(mask, Relaxed);
                }
            }
            self.cache.insert(chunk, words, CHUNK_BYTES / 8);
        }
    }

    pub fn clear_cache(&self) {
        self.cache.clear();
    }
}

/// Returns, for each chunk that any of the shadows has, the words of all those that have it.
fn words_by_chunk<'a>(shadows: impl IntoIterator<Item = &'a Shadow>) -> impl Iterator<Item = Vec<Words>> {
    let mut groups = BTreeMap::<usize, Vec<Words>>::new();
    for chunk in shadows.into_iter().flat_map(Shadow::chunks) {
        groups.entry(chunk.number).or_default().push(chunk.words);
    }
    groups.into_values()
}

/// Returns how many bytes are in at least one of these sets.
pub fn bytes_in_union<'a>(sets: impl IntoIterator<Item = &'a Shadow>) -> u64 {
    let mut bytes = 0;
    for group in words_by_chunk(sets) {
        for word in 0..CHUNK_BYTES / 64 {
            let union = group.iter().fold(0, |bits, words| bits | words[word].load(Relaxed));
            bytes += u64::from(union.count_ones());
        }
    }
    bytes
}

/// How often one thread has accessed each byte. Zeroed memory is an empty footprint.
///
/// Plane `n` has a count for each aligned group of `2^n` bytes. An access adds to the plane with the widest groups that
/// it covers whole, so an array of doubles has one count for each element, and not eight.
#[repr(C)]
pub struct Footprint {
    caches: [ChunkCache; PLANES],
    planes: [Shadow; PLANES],
}

impl Footprint {
    pub fn count_access(&self, addresses: Range<usize>, widest_plane: usize) {
        let alignment = (addresses.start | addresses.end).trailing_zeros() as usize;
        let plane = widest_plane.min(alignment);
        for (chunk, bytes) in pieces(addresses, CHUNK_BYTES) {
            let words = self.planes[plane].words(chunk, CHUNK_BYTES >> plane);
            for count in &words[bytes.start >> plane..bytes.end >> plane] {
                memory::add_to_own(count, 1);
            }
            self.caches[plane].insert(chunk, words, size_of_val(words));
        }
    }

    pub fn clear_caches(&self) {
        for cache in &self.caches {
            cache.clear();
        }
    }

    pub fn clear(&self) {
        self.clear_caches();
        for plane in &self.planes {
            plane.clear();
        }
    }
}

/// Sums the footprints, and returns for each number of accesses how many bytes had it.
pub fn histogram<'a>(footprints: impl Iterator<Item = &'a Footprint>) -> Histogram {
    let mut histogram = Histogram::new();
    let mut sums = Vec::new();
    for group in words_by_chunk(footprints.flat_map(|footprint| &footprint.planes)) {
        // The sums are as fine as the chunk's finest plane. A count of a coarser plane is spread over several.
        sums.clear();
        sums.resize(group.iter().map(|words| words.len()).max().unwrap_or(1), 0);
        for words in group {
            let spread = sums.len() / words.len();
            for (position, word) in words.iter().enumerate() {
                let count = word.load(Relaxed);
                if count > 0 {
                    for sum in &mut sums[position * spread..][..spread] {
                        *sum += count;
                    }
                }
            }
        }
        let bytes_per_sum = CHUNK_BYTES / sums.len();
        for run in sums.chunk_by(u64::eq) {
            if run[0] > 0 {
                *histogram.entry(run[0]).or_default() += (run.len() * bytes_per_sum) as u64;
            }
        }
    }
    histogram
}
