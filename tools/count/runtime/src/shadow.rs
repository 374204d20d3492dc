//! Words kept for the program's memory, chunk by chunk: sets of bytes, and the footprint's counts.

use crate::memory::{self, List, Words};
use cere_count::abi::{CACHE_ENTRIES, CACHE_ENTRY_BYTES, CHUNK_BITS, PLANES};
use cere_count::tally::Histogram;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub const CHUNK: usize = 1 << CHUNK_BITS;
const BUCKETS: usize = 4096;

/// A hash table from a chunk's number to its words. All zeros is an empty one.
pub struct Shadow([List<(usize, Words)>; BUCKETS]);

impl Shadow {
    pub fn leak() -> &'static Self {
        // SAFETY: see the type.
        Box::leak(unsafe { Box::new_zeroed().assume_init() })
    }

    pub fn words(&self, chunk: usize, count: usize) -> Words {
        self.0[chunk % BUCKETS].find_or_add(|entry| entry.0 == chunk, || (chunk, memory::words(count))).1
    }

    fn chunks(&self) -> impl Iterator<Item = (usize, Words)> {
        self.0.iter().flat_map(List::items).copied()
    }

    pub fn clear(&self) {
        self.0.iter().for_each(List::clear);
    }
}

/// Lets one thread's instrumented code reach a shadow by itself. All zeros is an empty one.
#[repr(C)]
pub struct Cache([[AtomicUsize; 2]; CACHE_ENTRIES]);
const _: () = assert!(size_of::<Cache>() == CACHE_ENTRIES * CACHE_ENTRY_BYTES);

impl Cache {
    /// `bytes` is the size of a chunk's shadow.
    pub fn note(&self, chunk: usize, words: Words, bytes: usize) {
        let [last, origin] = &self.0[chunk % CACHE_ENTRIES];
        if last.load(Relaxed) != chunk * CHUNK + (CHUNK - 1) {
            last.store(0, SeqCst);
            origin.store((words.as_ptr() as usize).wrapping_sub(chunk.wrapping_mul(bytes)), SeqCst);
            last.store(chunk * CHUNK + (CHUNK - 1), SeqCst);
        }
    }

    pub fn clear(&self) {
        self.0.iter().filter(|[last, _]| last.load(Relaxed) != 0).for_each(|[last, _]| last.store(0, SeqCst));
    }
}

/// Cuts a range at the multiples of `size`. Each piece is the number of its part, and a range within that.
pub fn pieces(Range { mut start, end }: Range<usize>, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let (part, offset) = (start / size, start % size);
        let length = end.saturating_sub(start).min(size - offset);
        start += length;
        (length > 0).then_some((part, offset..offset + length))
    })
}

/// For a range within a word that is not empty.
pub fn mask(bits: &Range<usize>) -> u64 {
    u64::MAX >> (64 - bits.len()) << bits.start
}

/// One thread's way into a set that has a bit for each byte, and that all threads share.
#[repr(C)]
pub struct View {
    pub cache: Cache,
    set: &'static Shadow,
}

impl View {
    pub fn leak(set: &'static Shadow) -> &'static Self {
        let view = Box::leak(Box::<Self>::new_zeroed()).as_mut_ptr();
        // SAFETY: the cache is valid as zeros, and the other field is written first.
        unsafe {
            (&raw mut (*view).set).write(set);
            &*view
        }
    }

    pub fn mark(&self, addresses: Range<usize>) {
        for (chunk, bytes) in pieces(addresses, CHUNK) {
            // Instrumented code reads whole words at any offset, and so up to one past the end.
            let words = self.set.words(chunk, CHUNK / 64 + 1);
            for (word, bits) in pieces(bytes, 64) {
                if !words[word].load(Relaxed) & mask(&bits) != 0 {
                    words[word].fetch_or(mask(&bits), Relaxed);
                }
            }
            self.cache.note(chunk, words, CHUNK / 8);
        }
    }
}

fn by_chunk<T>(all: impl Iterator<Item = (usize, T)>) -> impl Iterator<Item = Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    all.for_each(|(chunk, item)| groups.entry(chunk).or_default().push(item));
    groups.into_values()
}

/// The size of the union.
pub fn bytes_in<'a>(sets: impl IntoIterator<Item = &'a Shadow>) -> u64 {
    let in_chunk = |group: Vec<Words>| {
        let union = |word: usize| group.iter().fold(0, |bits, words| bits | words[word].load(Relaxed));
        (0..CHUNK / 64).map(|word| u64::from(union(word).count_ones())).sum::<u64>()
    };
    by_chunk(sets.into_iter().flat_map(Shadow::chunks)).map(in_chunk).sum()
}

/// One thread's counts of accesses. An access adds to the plane with the widest groups that it covers whole, so an
/// array of doubles has one count for each element, and not eight. All zeros is an empty one.
#[repr(C)]
pub struct Footprint {
    pub caches: [Cache; PLANES],
    pub planes: [Shadow; PLANES],
}

impl Footprint {
    pub fn tally(&self, addresses: Range<usize>, widest: usize) {
        let plane = widest.min((addresses.start | addresses.end).trailing_zeros() as usize);
        for (chunk, bytes) in pieces(addresses, CHUNK) {
            let words = self.planes[plane].words(chunk, CHUNK >> plane);
            words[bytes.start >> plane..bytes.end >> plane].iter().for_each(|count| memory::add_own(count, 1));
            self.caches[plane].note(chunk, words, size_of_val(words));
        }
    }
}

/// For each number of accesses, how many bytes had it.
pub fn histogram<'a>(all: impl Iterator<Item = &'a Footprint>) -> Histogram {
    let (mut histogram, mut sums) = (Histogram::new(), Vec::new());
    for group in by_chunk(all.flat_map(|footprint| &footprint.planes).flat_map(Shadow::chunks)) {
        sums.clear();
        sums.resize(group.iter().map(|words| words.len()).max().unwrap_or(1), 0);
        for words in group {
            let spread = sums.len() / words.len();
            for (word, count) in words.iter().map(|count| count.load(Relaxed)).enumerate().filter(|word| word.1 > 0) {
                sums[word * spread..][..spread].iter_mut().for_each(|sum| *sum += count);
            }
        }
        for run in sums.chunk_by(u64::eq).filter(|run| run[0] > 0) {
            *histogram.entry(run[0]).or_default() += (run.len() * (CHUNK / sums.len())) as u64;
        }
    }
    histogram
}
