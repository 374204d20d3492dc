//! Models all caches of one line size at once, for `-bf-cache-model`.
//!
//! A cache that drops its least recently used line has a hit exactly if the line's depth in its set is at most its number of ways.
//! So for each number of sets, we keep the order in which each set's lines were used, and count the depths.

use crate::shadow::{CHUNK_BYTES, Shadow};
use crate::ticks::{self, Ticks};
use cere_count::cache::{Hits, Shape};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

pub struct Cache {
    shape: Shape,
    /// For each line's number, this has one more than its position among the lines that have been seen.
    positions: &'static Shadow,
    /// The thread that has used each of those lines last.
    users: Vec<u32>,
    /// Each of them has a tick here for each level.
    ticks: Vec<u32>,
    /// The level at position `n` has `2^n` sets.
    levels: Vec<Level>,
    accesses: u64,
    pub aligned: u64,
    pub misaligned: u64,
}

#[derive(Default)]
struct Level {
    /// These give their ticks to the positions of lines, and there are only as many as have been needed.
    sets: Vec<Ticks<u32>>,
    /// The hits by their depth, and those of them on lines that another thread had used last.
    hits: Vec<u64>,
    remote_hits: Vec<u64>,
    /// A line that is the latest in its set is so with more sets too. These count such hits for this level and all later ones.
    hits_on_latest: u64,
    remote_hits_on_latest: u64,
}

impl Cache {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            positions: Shadow::leak(),
            users: Vec::new(),
            ticks: Vec::new(),
            levels: (0..shape.set_bits).map(|_| Level::default()).collect(),
            accesses: 0,
            aligned: 0,
            misaligned: 0,
        }
    }

    /// `addresses` must not be empty.
    pub fn access(&mut self, addresses: Range<usize>, thread: u32) {
        let line_bits = self.shape.line_bytes.ilog2();
        let lines = addresses.start >> line_bits..((addresses.end - 1) >> line_bits) + 1;
        if lines.len() == ((addresses.len() - 1) >> line_bits) + 1 {
            self.aligned += 1;
        } else {
            self.misaligned += 1;
        }
        for line in lines {
            self.access_line(line, thread);
        }
    }

    fn access_line(&mut self, line: usize, thread: u32) {
        self.accesses += 1;
        let level_count = self.levels.len();
        let word = &self.positions.words(line / CHUNK_BYTES, CHUNK_BYTES)[line % CHUNK_BYTES];
        let is_new = word.load(Relaxed) == 0;
        if is_new {
            self.users.push(thread);
            self.ticks.resize(self.users.len() * level_count, 0);
            word.store(self.users.len() as u64, Relaxed);
        }
        let position = word.load(Relaxed) as usize - 1;
        let is_remote = std::mem::replace(&mut self.users[position], thread) != thread;

        for (bits, level) in self.levels.iter_mut().enumerate() {
            let own = position * level_count + bits;
            let set = line & ((1 << bits) - 1);
            if level.sets.len() <= set {
                level.sets.resize_with(set + 1, Ticks::default);
            }
            let set = &mut level.sets[set];
            if !is_new {
                let tick = self.ticks[own] as usize;
                let later_lines = set.live_after(tick);
                if later_lines == 0 {
                    level.hits_on_latest += 1;
                    level.remote_hits_on_latest += u64::from(is_remote);
                    return;
                }
                ticks::count_at(&mut level.hits, later_lines + 1, 1);
                if is_remote {
                    ticks::count_at(&mut level.remote_hits, later_lines + 1, 1);
                }
                set.retire(tick..tick + 1);
            }
            set.make_room(1, |&owner, tick| self.ticks[owner as usize * level_count + bits] = tick as u32);
            self.ticks[own] = set.give([position as u32]) as u32;
        }
    }

    /// Returns all hits, and the remote ones.
    pub fn into_hits(self) -> (Hits, Hits) {
        let mut all = Hits { accesses: self.accesses, cold_misses: self.users.len() as u64, by_depth: Vec::new() };
        let mut remote = all.clone();
        let mut on_latest = 0;
        let mut remote_on_latest = 0;
        for mut level in self.levels {
            on_latest += level.hits_on_latest;
            remote_on_latest += level.remote_hits_on_latest;
            ticks::count_at(&mut level.hits, 1, on_latest);
            ticks::count_at(&mut level.remote_hits, 1, remote_on_latest);
            all.by_depth.push(ticks::histogram(level.hits));
            remote.by_depth.push(ticks::histogram(level.remote_hits));
        }
        (all, remote)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cere_count::histogram::Histogram;

    #[test]
    fn depths_are_those_of_a_plain_stack_for_each_set() {
        let mut cache = Cache::new(Shape { line_bytes: 16, set_bits: 4 });
        let mut stack: Vec<(usize, u32)> = Vec::new();
        let mut all = vec![Histogram::new(); 4];
        let mut remote = all.clone();
        for step in 0..9000usize {
            let start = step * step % 1801 / (1 + step % 5);
            let thread = (step % 7 / 5) as u32;
            cache.access(start..start + 8, thread);
            for line in start / 16..=(start + 7) / 16 {
                if let Some(at) = stack.iter().position(|&(other, _)| other == line) {
                    for bits in 0..4 {
                        let depth = stack[at..].iter().filter(|&&(other, _)| (other ^ line) % (1 << bits) == 0).count();
                        *all[bits].entry(depth as u64).or_default() += 1;
                        if stack[at].1 != thread {
                            *remote[bits].entry(depth as u64).or_default() += 1;
                        }
                    }
                    stack.remove(at);
                }
                stack.push((line, thread));
            }
        }
        assert_eq!(cache.aligned + 2 * cache.misaligned, cache.accesses);
        let found = cache.into_hits();
        assert_eq!(found.0.cold_misses, stack.len() as u64);
        assert_eq!([found.0.by_depth, found.1.by_depth], [all, remote]);
    }
}
