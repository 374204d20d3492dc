//! An exported codelet: the loader's executable, then compressed blocks, an index, and a trailer that finds the index.

use crate::dump::{BlockId, Dump};
use crate::envelope::{Record, write_atomically};
use crate::error::InFile;
use crate::replay::Warmup;
use crate::store::{Store, expand};
use crate::{Error, Invocation, Problem};
use cere_process::{PAGE, Span};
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
}
crate::record!(Index, b"CERECDLT", "codelet");

/// Writes a codelet that only its owner may read or run: it holds the program's memory.
pub fn write(
    path: &Path,
    loader: &[u8],
    region: &str,
    warmup: Warmup,
    members: Vec<Member>,
    store: &Store,
) -> Result<(), Error> {
    let needed: std::collections::BTreeSet<_> = members.iter().flat_map(|member| member.dump.blocks.clone()).collect();
    let mut unreadable = None;
    let written = write_atomically(path, 0o700, |file| {
        file.write_all(loader)?;
        let (mut blocks, mut end) = (BTreeMap::new(), loader.len() as u64);
        for block in needed {
            let bytes = store.compressed(block).map_err(|error| {
                unreadable = Some(error);
                std::io::ErrorKind::InvalidData
            })?;
            file.write_all(&bytes)?;
            blocks.insert(block, end..end + bytes.len() as u64);
            end += bytes.len() as u64;
        }
        file.write_all(&Index { region: region.to_owned(), members, warmup, blocks }.seal())?;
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
        Ok(Self { index: index().in_file(path)?, path: path.to_owned(), bytes })
    }

    /// Hands `place` each stored page of `dump` with its address, expanding one block at a time.
    pub fn unpack(&self, dump: &Dump, mut place: impl FnMut(Span, &[u8])) -> Result<(), Error> {
        let mut pages: Vec<_> = dump.pages.iter().zip(dump.snapshot.stored_pages()).collect();
        pages.sort_by_key(|(at, _)| at.block);
        let mut expanded = Vec::new();
        let mut unpack_block = |pages: &[(&crate::dump::PageRef, Span)]| {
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
