//! An exported codelet: the loader's executable, then compressed blocks, an index, and a trailer that finds the index.

use crate::dump::{BlockId, Dump, FirstDump, PageRef, SecondDump};
use crate::envelope::{Record, decode, write_atomically};
use crate::error::InFile;
use crate::replay::{Application, Warmup};
use crate::source::{MARK, Source, TABLE_HEADER};
use crate::store::{Store, expand};
use crate::{Error, Invocation, Problem};
use cere_process::{Addr, PAGE, Span};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

const TRAILER_MAGIC: &[u8; 8] = b"CERETAIL";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub invocation: Invocation,
    /// How many times its cycles the invocations that it stands for take.
    pub weight: f64,
    pub dump: Dump,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Index {
    pub region: String,
    pub members: Vec<Member>,
    /// The state in which the replay matched the application.
    pub warmup: Warmup,
    /// Where in the file each block is.
    blocks: BTreeMap<BlockId, Range<u64>>,
    /// `None` where the members do not stand for the whole region, and in version 1.
    pub application: Option<Application>,
}

impl Record for Index {
    const MAGIC: [u8; 8] = *b"CERECDLT";
    const NOUN: &'static str = "codelet";
    const VERSION: u32 = 4;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        match version {
            1 => Ok(Self::from_earlier::<FirstDump>((decode(body)?, None))),
            2 => Ok(Self::from_earlier::<FirstDump>(decode(body)?)),
            _ => Ok(Self::from_earlier::<SecondDump>(decode(body)?)),
        }
    }
}

/// The fields of an index of version 1, with dumps of type `D`.
type FirstFields<D> = (String, Vec<(Invocation, f64, D)>, Warmup, BTreeMap<BlockId, Range<u64>>);

impl Index {
    fn from_earlier<D: Into<Dump>>((first, application): (FirstFields<D>, Option<Application>)) -> Self {
        let (region, members, warmup, blocks) = first;
        let member = |(invocation, weight, dump): (_, _, D)| Member { invocation, weight, dump: dump.into() };
        Self { region, members: members.into_iter().map(member).collect(), warmup, blocks, application }
    }
}

/// Writes a codelet that only its owner may read or run: it holds the program's memory.
pub fn write(
    path: &Path,
    loader: &[u8],
    region: &str,
    warmup: Warmup,
    members: Vec<Member>,
    application: Option<Application>,
    store: &Store,
) -> Result<(), Error> {
    let needed: std::collections::BTreeSet<_> = members.iter().flat_map(|member| member.dump.blocks.clone()).collect();
    let mut unreadable = None;
    let written = write_atomically(path, 0o700, |file| {
        file.write_all(loader)?;
        let (mut blocks, mut end) = (BTreeMap::new(), loader.len() as u64);
        // The loader is listed as a block that no dump uses, for its checksum.
        blocks.insert(BlockId(blake3::hash(loader).into()), 0..end);
        for block in needed {
            let bytes = store.compressed(block).map_err(|error| {
                unreadable = Some(error);
                std::io::ErrorKind::InvalidData
            })?;
            file.write_all(&bytes)?;
            blocks.insert(block, end..end + bytes.len() as u64);
            end += bytes.len() as u64;
        }
        file.write_all(&Index { region: region.to_owned(), members, warmup, blocks, application }.seal())?;
        file.write_all(&end.to_le_bytes())?;
        file.write_all(TRAILER_MAGIC)
    });
    unreadable.map_or(written, Err)
}

pub struct Codelet {
    pub index: Index,
    path: PathBuf,
    bytes: memmap2::Mmap,
}

impl Codelet {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).in_file(path)?;
        // SAFETY: codelets are replaced by renaming and never changed in place, and every part read is checksummed.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.in_file(path)?;
        let index = || {
            let rest = bytes.strip_suffix(TRAILER_MAGIC).ok_or(Problem::Truncated)?;
            let (rest, start) = rest.split_last_chunk().ok_or(Problem::Truncated)?;
            Index::unseal(rest.get(u64::from_le_bytes(*start) as usize..).ok_or(Problem::Checksum)?)
        };
        let index = index().in_file(path)?;
        let is_damaged = |(id, range): (&BlockId, &Range<u64>)| {
            range.start == 0 && bytes.get(..range.end as usize).is_none_or(|loader| blake3::hash(loader) != id.0)
        };
        if index.blocks.iter().any(is_damaged) {
            return Err(Problem::Checksum).in_file(path);
        }
        Ok(Self { index, path: path.to_owned(), bytes })
    }

    /// The region's IR, and the address of each of its symbols. `None` if the application was built without.
    pub fn source(&self, dump: &Dump) -> Result<Option<(Source, Vec<Addr>)>, Error> {
        let words = |start: Addr, count: usize| {
            let bytes = self.read(dump, Span::at(start, 8 * count as u64))?;
            Ok(bytes.as_chunks().0.iter().map(|&word| Addr(u64::from_le_bytes(word))).collect::<Vec<_>>())
        };
        let thunk = dump.snapshot.entry.thunk;
        let [Addr(MARK), distance] = words(thunk - 16, 2)?[..] else { return Ok(None) };
        let table = Addr(thunk.0.wrapping_add(distance.0));
        let [start, length] = words(table, TABLE_HEADER)?[..] else { return Ok(None) };
        let source = Source::unseal(&self.read(dump, Span::at(start, length.0))?).in_file(&self.path)?;
        let addresses = words(table + 8 * TABLE_HEADER as u64, source.symbols.len())?;
        Ok((addresses.len() == source.symbols.len()).then_some((source, addresses)))
    }

    /// Empty unless the dump stores all of `span`.
    fn read(&self, dump: &Dump, span: Span) -> Result<Vec<u8>, Error> {
        let mut parts = BTreeMap::new();
        self.unpack(dump, span, |page, bytes| {
            let part = page.overlap(span).unwrap_or_default();
            parts.insert(part.start, bytes[(part.start - page.start) as usize..][..part.len() as usize].to_vec());
        })?;
        let bytes: Vec<_> = parts.into_values().flatten().collect();
        Ok(if bytes.len() as u64 == span.len() { bytes } else { Vec::new() })
    }

    /// Hands `place` each stored page of `dump` that meets `wanted`, with its address, expanding one block at a time.
    pub fn unpack(&self, dump: &Dump, wanted: Span, place: impl FnMut(Span, &[u8])) -> Result<(), Error> {
        let all = dump.pages.iter().zip(dump.snapshot.stored_pages());
        self.expand_pages(dump, all.filter(|(_, page)| page.overlap(wanted).is_some()).collect(), place)
    }

    /// The same for the pages that a team's call left.
    pub fn unpack_result(&self, dump: &Dump, place: impl FnMut(Span, &[u8])) -> Result<(), Error> {
        let result = dump.team.iter().flat_map(|team| team.result.iter()).flat_map(Span::pages);
        let stored = dump.pages.iter().skip(dump.snapshot.stored_pages().count());
        self.expand_pages(dump, stored.zip(result).collect(), place)
    }

    fn expand_pages(
        &self,
        dump: &Dump,
        mut pages: Vec<(&PageRef, Span)>,
        mut place: impl FnMut(Span, &[u8]),
    ) -> Result<(), Error> {
        pages.sort_by_key(|(at, _)| at.block);
        let mut expanded = Vec::new();
        let mut unpack_block = |pages: &[(&PageRef, Span)]| {
            let missing = || Problem::Malformed("a dump refers to a page that is not there".into());
            let block = *dump.blocks.get(pages[0].0.block as usize).ok_or_else(missing)?;
            let range = self.index.blocks.get(&block).ok_or_else(missing)?;
            expand(
                block,
                self.bytes.get(range.start as usize..range.end as usize).ok_or_else(missing)?,
                &mut expanded,
            )?;
            for (at, page) in pages {
                place(*page, expanded.chunks_exact(PAGE as usize).nth(at.slot.into()).ok_or_else(missing)?);
            }
            Ok::<_, Problem>(())
        };
        pages.chunk_by(|a, b| a.0.block == b.0.block).try_for_each(&mut unpack_block).in_file(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_of_version_1_opens() {
        #[derive(Serialize, Deserialize)]
        struct First(String, Vec<Member>, Warmup, BTreeMap<BlockId, Range<u64>>);
        crate::record!(First, b"CERECDLT", "codelet");
        let blocks = BTreeMap::from([(BlockId([7; 32]), 3..900)]);
        let index = Index::unseal(&First("r".into(), Vec::new(), Warmup::Evicted, blocks.clone()).seal()).unwrap();
        assert_eq!(
            (&*index.region, index.warmup, index.blocks, index.application),
            ("r", Warmup::Evicted, blocks, None)
        );
    }
}
