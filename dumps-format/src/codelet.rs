//! The file of an exported codelet.
//!
//! It starts with the loader's executable, so the kernel can run it. Then come the compressed blocks of pages, perhaps
//! the [extras](crate::extras), the [`Index`], and a trailer that says where the index starts.

use crate::dump::{BlockId, Dump, DumpVersion2, PageRef};
use crate::envelope::{Record, decode, write_atomically};
use crate::error::InFile;
use crate::replay::{Application, Warmup};
use crate::source::{MARK, Source, TABLE_HEADER};
use crate::store::{Store, expand};
use crate::trailer::Trailer;
use crate::{Error, Invocation, Problem};
use cere_process::{Addr, PAGE, Span};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

const TRAILER_MAGIC: [u8; 8] = *b"CERETAIL";

/// One of the invocations that a codelet replays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub invocation: Invocation,
    /// The invocations that this member stands for take this many times its cycles.
    pub weight: f64,
    pub dump: Dump,
}

/// Everything in a codelet but the loader and the pages' bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Index {
    pub region: String,
    pub members: Vec<Member>,
    /// The state in which the replay matched the application.
    pub warmup: Warmup,
    /// Where in the file each block is. The loader is listed too, as a block that no dump uses, so that it has a
    /// checksum.
    blocks: BTreeMap<BlockId, Range<u64>>,
    /// This is `None` if the members do not stand for the whole region.
    pub application: Option<Application>,
}

/// An index of version 3 differs from today's only in its dumps.
#[derive(Deserialize)]
struct IndexVersion3 {
    region: String,
    members: Vec<MemberVersion3>,
    warmup: Warmup,
    blocks: BTreeMap<BlockId, Range<u64>>,
    application: Option<Application>,
}

#[derive(Deserialize)]
struct MemberVersion3 {
    invocation: Invocation,
    weight: f64,
    dump: DumpVersion2,
}

impl From<MemberVersion3> for Member {
    fn from(old: MemberVersion3) -> Self {
        Self { invocation: old.invocation, weight: old.weight, dump: old.dump.into() }
    }
}

impl Record for Index {
    const MAGIC: [u8; 8] = *b"CERECDLT";
    const NOUN: &'static str = "codelet";
    const VERSION: u32 = 4;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        if version != 3 {
            return Err(Problem::never_released(version));
        }
        let IndexVersion3 { region, members, warmup, blocks, application } = decode(body)?;
        let members = members.into_iter().map(Member::from).collect();
        Ok(Self { region, members, warmup, blocks, application })
    }
}

/// Writes a codelet. Only its owner may read or run it, since it holds the program's memory.
pub fn write(
    path: &Path,
    loader: &[u8],
    region: &str,
    warmup: Warmup,
    members: Vec<Member>,
    application: Option<Application>,
    store: &Store,
) -> Result<(), Error> {
    let needed: BTreeSet<_> = members.iter().flat_map(|member| &member.dump.blocks).copied().collect();
    // An error in a block must name the block's file, and `write_atomically` would name the codelet.
    let mut block_error = None;
    let written = write_atomically(path, 0o700, |file| {
        file.write_all(loader)?;
        let mut end = loader.len() as u64;
        let mut blocks = BTreeMap::from([(BlockId::of(loader), 0..end)]);
        for block in needed {
            let bytes = match store.compressed(block) {
                Ok(bytes) => bytes,
                Err(error) => {
                    block_error = Some(error);
                    return Err(std::io::ErrorKind::InvalidData.into());
                }
            };
            file.write_all(&bytes)?;
            let start = end;
            end += bytes.len() as u64;
            blocks.insert(block, start..end);
        }
        let index = Index { region: region.to_owned(), members, warmup, blocks, application };
        file.write_all(&index.seal())?;
        file.write_all(&Trailer { record_start: end, magic: TRAILER_MAGIC }.to_bytes())
    });
    match block_error {
        Some(error) => Err(error),
        None => written,
    }
}

/// A codelet's file, opened for reading.
pub struct Codelet {
    pub index: Index,
    path: PathBuf,
    bytes: memmap2::Mmap,
}

/// A page of a dump, and where its bytes are.
#[derive(Clone, Copy)]
struct StoredPage {
    page: Span,
    source: PageRef,
}

fn read_index(file: &[u8]) -> Result<Index, Problem> {
    let (before, &trailer) = file.split_last_chunk().ok_or(Problem::Truncated)?;
    let trailer = Trailer::from_bytes(trailer);
    if trailer.magic != TRAILER_MAGIC {
        return Err(Problem::Truncated);
    }
    Index::unseal(before.get(trailer.record_start as usize..).ok_or(Problem::Checksum)?)
}

/// The other blocks are checked when they are expanded.
fn check_loader(file: &[u8], index: &Index) -> Result<(), Problem> {
    for (&id, range) in &index.blocks {
        if range.start == 0 && file.get(..range.end as usize).map(BlockId::of) != Some(id) {
            return Err(Problem::Checksum);
        }
    }
    Ok(())
}

impl Codelet {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).in_file(path)?;
        // SAFETY: Codelets are replaced by renaming and never changed in place, and every part that is read has a
        // checksum.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.in_file(path)?;
        let index = read_index(&bytes).in_file(path)?;
        check_loader(&bytes, &index).in_file(path)?;
        Ok(Self { index, path: path.to_owned(), bytes })
    }

    /// Returns the region's IR, and the address of each of its symbols. There is none if the application was built
    /// without. [`crate::source`] describes how the IR is found.
    pub fn source(&self, dump: &Dump) -> Result<Option<(Source, Vec<Addr>)>, Error> {
        let thunk = dump.snapshot.entry.thunk;
        let [MARK, distance] = self.read_words(dump, thunk - 16, 2)?[..] else { return Ok(None) };
        let table = Addr(thunk.0.wrapping_add(distance));
        let [start, length] = self.read_words(dump, table, TABLE_HEADER)?[..] else { return Ok(None) };
        let sealed = self.read(dump, Span::at(Addr(start), length))?;
        let source = Source::unseal(&sealed).in_file(&self.path)?;
        let addresses = self.read_words(dump, table + 8 * TABLE_HEADER as u64, source.symbols.len())?;
        if addresses.len() != source.symbols.len() {
            return Ok(None);
        }
        Ok(Some((source, addresses.into_iter().map(Addr).collect())))
    }

    /// Returns no words unless the dump stores all of them.
    fn read_words(&self, dump: &Dump, start: Addr, count: usize) -> Result<Vec<u64>, Error> {
        let bytes = self.read(dump, Span::at(start, 8 * count as u64))?;
        let (words, _) = bytes.as_chunks();
        Ok(words.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Returns no bytes unless the dump stores all of `span`.
    pub fn read(&self, dump: &Dump, span: Span) -> Result<Vec<u8>, Error> {
        // The pages arrive in the order of their blocks.
        let mut parts = BTreeMap::new();
        self.unpack(dump, span, |page, bytes| {
            let part = page.overlap(span).unwrap_or_default();
            let offset = (part.start - page.start) as usize;
            parts.insert(part.start, bytes[offset..][..part.len() as usize].to_vec());
        })?;
        let bytes: Vec<_> = parts.into_values().flatten().collect();
        Ok(if bytes.len() as u64 == span.len() { bytes } else { Vec::new() })
    }

    /// Calls `place` with the address and the bytes of each stored page of `dump` that overlaps `wanted`.
    pub fn unpack(&self, dump: &Dump, wanted: Span, place: impl FnMut(Span, &[u8])) -> Result<(), Error> {
        let all = dump.snapshot.stored_pages().zip(&dump.pages).map(|(page, &source)| StoredPage { page, source });
        let pages = all.filter(|stored| stored.page.overlap(wanted).is_some()).collect();
        self.expand_pages(dump, pages, place).in_file(&self.path)
    }

    /// Like [`Self::unpack`], for the pages that a team's call left.
    pub fn unpack_result(&self, dump: &Dump, place: impl FnMut(Span, &[u8])) -> Result<(), Error> {
        let Some(team) = &dump.team else { return Ok(()) };
        let sources = dump.pages.iter().skip(dump.snapshot.stored_pages().count());
        let result = team.result.iter().flat_map(Span::pages);
        let pages = result.zip(sources).map(|(page, &source)| StoredPage { page, source }).collect();
        self.expand_pages(dump, pages, place).in_file(&self.path)
    }

    /// Expands each block once, and holds only one in memory at a time.
    fn expand_pages(
        &self,
        dump: &Dump,
        mut pages: Vec<StoredPage>,
        mut place: impl FnMut(Span, &[u8]),
    ) -> Result<(), Problem> {
        let missing = || Problem::Malformed("a dump refers to a page that is not there".into());
        pages.sort_by_key(|stored| stored.source.block);
        let mut expanded = Vec::new();
        for in_one_block in pages.chunk_by(|one, next| one.source.block == next.source.block) {
            let block = *dump.blocks.get(in_one_block[0].source.block as usize).ok_or_else(missing)?;
            let range = self.index.blocks.get(&block).ok_or_else(missing)?;
            let compressed = self.bytes.get(range.start as usize..range.end as usize).ok_or_else(missing)?;
            expand(block, compressed, &mut expanded)?;
            for stored in in_one_block {
                let bytes = expanded.chunks_exact(PAGE as usize).nth(stored.source.slot.into()).ok_or_else(missing)?;
                place(stored.page, bytes);
            }
        }
        Ok(())
    }
}
