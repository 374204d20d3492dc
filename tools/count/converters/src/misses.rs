//! Works out the misses of real caches from the dumps of `-bf-cache-model`, for `bf-parse-cache-dump`.

use anyhow::{Context, Result, bail, ensure};
use cere_count::cache::{DUMP_START, Hits};

pub struct Dump {
    pub hits: Hits,
    line_bytes: u64,
}

impl Dump {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.starts_with(DUMP_START), "it is no dump of -bf-cache-model");
        let mut dump = Self { hits: Hits::default(), line_bytes: 0 };
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            dump.add(line).with_context(|| format!("line {number} is damaged"))?;
        }
        let Hits { accesses, cold_misses, by_depth } = &dump.hits;
        let adds_up = |found: u64| found.checked_add(*cold_misses) == Some(*accesses);
        ensure!(
            dump.line_bytes > 0 && by_depth.iter().all(|depths| adds_up(depths.values().sum())),
            "its hits and its cold misses do not add up to its accesses. It is cut short, or has only the remote hits"
        );
        Ok(dump)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (key, value) = line.trim().rsplit_once(char::is_whitespace)?;
        let value = value.parse().ok()?;
        match key.trim() {
            DUMP_START => self.hits.accesses = value,
            "Cold misses" => self.hits.cold_misses = value,
            "Line size" => self.line_bytes = value,
            "Sets" if 1u64.checked_shl(self.hits.by_depth.len() as u32) == Some(value) => {
                self.hits.by_depth.push(Default::default());
            }
            depth => *self.hits.by_depth.last_mut()?.entry(depth.parse().ok()?).or_default() = value,
        }
        Some(())
    }

    /// Returns the misses of a cache of that size, which drops the least recently used line of a set.
    pub fn misses(&self, bytes: u64, ways: u64) -> Result<u64> {
        let fits = |&(sets, _): &(u64, _)| {
            sets.checked_mul(ways).and_then(|lines| lines.checked_mul(self.line_bytes)) == Some(bytes)
        };
        let Some((_, depths)) = self.hits.by_sets().find(fits) else {
            let most = self.hits.by_sets().last().map_or(0, |(sets, _)| sets);
            bail!(
                "a cache of {bytes} bytes with {ways} ways and lines of {} bytes is not in the model, whose numbers of sets are \
                 the powers of two up to {most}. Give the nearest such size, or raise that bound with -bf-max-set-bits",
                self.line_bytes
            );
        };
        Ok(self.hits.accesses - depths.range(..=ways).map(|(_, count)| count).sum::<u64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "Total cache accesses\t10\nCold misses\t3\nLine size\t64\nSets\t1\n3\t5\n1\t2\nSets\t2\n1\t3\n2\t4\n";

    #[test]
    fn a_cache_misses_what_lies_deeper_than_its_ways() {
        let dump = Dump::parse(TEXT).unwrap();
        assert_eq!([(128, 2), (192, 3), (128, 1)].map(|(bytes, ways)| dump.misses(bytes, ways).unwrap()), [8, 3, 7]);
        assert!(dump.misses(256, 1).is_err());
        assert!(Dump::parse(TEXT.trim_end_matches("2\t4\n")).is_err());
    }
}
