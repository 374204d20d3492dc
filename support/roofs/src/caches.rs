//! Finds the sizes of the caches, and chooses how much data measures each of them.

/// Data must be this many times the size of a cache for its speed to be the next level's.
const BEYOND_A_CACHE: usize = 4;
const MAX_BYTES: usize = 1 << 30;
const MAX_CACHES: usize = 8;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Cache {
    level: u32,
    bytes: usize,
}

/// An amount of data that fits in one level of the memory, and not in the level before it.
pub struct WorkingSet {
    pub level: String,
    pub bytes: usize,
}

/// Returns the first processor's caches for data, the nearest first.
pub fn data_caches() -> Vec<Cache> {
    let mut caches: Vec<_> = (0..MAX_CACHES).filter_map(read_data_cache).collect();
    caches.sort_unstable();
    caches
}

fn read_data_cache(index: usize) -> Option<Cache> {
    let read = |name| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
    let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
    if kibibytes == 0 || read("type")?.trim() == "Instruction" {
        return None;
    }
    Some(Cache { level: read("level")?.trim().parse().ok()?, bytes: kibibytes << 10 })
}

pub fn working_sets(caches: &[Cache]) -> Vec<WorkingSet> {
    let mut sets = Vec::new();
    let mut beyond_nearer_caches = usize::MAX;
    for cache in caches {
        let bytes = (cache.bytes / 2).min(beyond_nearer_caches);
        sets.push(WorkingSet { level: format!("L{}", cache.level), bytes });
        beyond_nearer_caches = BEYOND_A_CACHE * cache.bytes;
    }
    // The memory is left out if the data that we allow ourselves would not be twice the last cache.
    if beyond_nearer_caches <= 2 * MAX_BYTES {
        sets.push(WorkingSet { level: "memory".into(), bytes: beyond_nearer_caches.min(MAX_BYTES) });
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kibibytes_of_sets(caches: &[(u32, usize)]) -> Vec<usize> {
        let caches: Vec<_> = caches.iter().map(|&(level, bytes)| Cache { level, bytes }).collect();
        working_sets(&caches).iter().map(|set| set.bytes >> 10).collect()
    }

    #[test]
    fn each_working_set_lies_between_two_caches() {
        assert_eq!(kibibytes_of_sets(&[(1, 32 << 10), (2, 512 << 10), (3, 32 << 20)]), [16, 128, 2048, 128 << 10]);
        assert_eq!(kibibytes_of_sets(&[(1, 48 << 10), (3, 480 << 20)]), [24, 192, 1 << 20]);
        assert_eq!(kibibytes_of_sets(&[(1, 32 << 10), (3, 1 << 30)]), [16, 128]);
        assert!(kibibytes_of_sets(&[]).is_empty());
    }
}
