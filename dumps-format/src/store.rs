//! Pages on disk: compressed blocks named by their content, shared between dumps.

use crate::dump::{BlockId, Capture, Dump, History, PageRef};
use crate::envelope::write_atomically;
use crate::error::InFile;
use crate::{Error, Problem};
use cere_process::{PAGE, Span};
use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

const PAGE_BYTES: usize = PAGE as usize;
const BLOCK_BYTES: usize = 256 * PAGE_BYTES;
const COMPRESSION_LEVEL: i32 = 1;

/// A folder of blocks.
pub struct Store(pub PathBuf);

impl Store {
    pub fn path(&self, block: BlockId) -> PathBuf {
        self.0.join(blake3::Hash::from(block.0).to_hex().as_str())
    }

    /// The block as stored, after checking it.
    pub fn compressed(&self, block: BlockId) -> Result<Vec<u8>, Error> {
        let path = self.path(block);
        let compressed = std::fs::read(&path).in_file(&path)?;
        expand(block, &compressed, &mut Vec::new()).in_file(&path)?;
        Ok(compressed)
    }

    fn put(&self, bytes: &[u8]) -> Result<BlockId, Error> {
        let block = BlockId(blake3::hash(bytes).into());
        // Checking what is there, and not only that it is there, lets a new capture mend a damaged block.
        if self.compressed(block).is_err() {
            let write =
                |file: &mut dyn std::io::Write| file.write_all(&zstd::bulk::compress(bytes, COMPRESSION_LEVEL)?);
            write_atomically(&self.path(block), 0o600, write)?;
        }
        Ok(block)
    }
}

pub(crate) fn expand(block: BlockId, compressed: &[u8], into: &mut Vec<u8>) -> Result<(), Problem> {
    into.clear();
    into.reserve(BLOCK_BYTES);
    let expanded = zstd::bulk::Decompressor::new()?.decompress_to_buffer(compressed, into);
    if expanded.is_ok() && blake3::hash(into) == block.0 { Ok(()) } else { Err(Problem::Checksum) }
}

/// A dump's list of blocks, and its references into that list.
fn refer_to(located: Vec<(BlockId, u16)>) -> (Vec<BlockId>, Vec<PageRef>) {
    let mut blocks = Vec::new();
    let mut positions = HashMap::new();
    let refer = |(id, slot)| {
        let block = *positions.entry(id).or_insert_with(|| {
            blocks.push(id);
            blocks.len() as u32 - 1
        });
        PageRef { block, slot }
    };
    let pages = located.into_iter().map(refer).collect();
    (blocks, pages)
}

/// Turns captures into dumps, storing each distinct page of a region once, and each image once.
pub struct Packer<'a> {
    store: &'a Store,
    /// Where each data page went: a position in `blocks`, and a slot.
    known_pages: HashMap<blake3::Hash, (usize, u16)>,
    blocks: Vec<BlockId>,
    images: HashMap<(PathBuf, u64, u64), Vec<BlockId>>,
}

impl<'a> Packer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, known_pages: HashMap::new(), blocks: Vec::new(), images: HashMap::new() }
    }

    /// Regions share no data blocks, so that a codelet carries no memory that only another region touched.
    pub fn next_region(&mut self) {
        self.known_pages.clear();
    }

    /// The two files hold the snapshot's saved pages and the result's, in order.
    pub fn pack(&mut self, capture: Capture, history: History, [saved, result]: [&Path; 2]) -> Result<Dump, Error> {
        let Capture { snapshot, team, answers, environment, .. } = capture;
        let mut located = self.pages_of_file(saved, snapshot.saved.bytes())?;
        for image in snapshot.images() {
            let blocks = self.image_blocks(image)?;
            let slots =
                blocks.iter().flat_map(|&block| (0..(BLOCK_BYTES / PAGE_BYTES) as u16).map(move |slot| (block, slot)));
            located.extend(slots.take((image.span.len() / PAGE) as usize));
        }
        if let Some(team) = &team {
            located.extend(self.pages_of_file(result, team.result.bytes())?);
        }
        let (blocks, pages) = refer_to(located);
        Ok(Dump { snapshot, history, blocks, pages, team, answers, environment: Some(environment) })
    }

    /// Stores `bytes` as the pages of `dump`, images included.
    pub fn repack(&mut self, dump: Dump, bytes: &[u8]) -> Result<Dump, Error> {
        let (blocks, pages) = refer_to(self.data_pages(bytes, &self.store.0, bytes.len() as u64)?);
        Ok(Dump { blocks, pages, ..dump })
    }

    fn pages_of_file(&mut self, path: &Path, bytes: u64) -> Result<Vec<(BlockId, u16)>, Error> {
        let file = std::io::BufReader::with_capacity(BLOCK_BYTES, std::fs::File::open(path).in_file(path)?);
        // After an error, some known pages are in a block that was never stored.
        self.data_pages(file, path, bytes).inspect_err(|_| self.known_pages.clear())
    }

    /// `path` names the source in messages.
    fn data_pages(&mut self, mut source: impl Read, path: &Path, bytes: u64) -> Result<Vec<(BlockId, u16)>, Error> {
        let (mut open_block, mut page, mut places) = (Vec::with_capacity(BLOCK_BYTES), [0; PAGE_BYTES], Vec::new());
        for left in (0..bytes / PAGE).rev() {
            source.read_exact(&mut page).in_file(path)?;
            places.push(*self.known_pages.entry(blake3::hash(&page)).or_insert_with(|| {
                open_block.extend_from_slice(&page);
                (self.blocks.len(), (open_block.len() / PAGE_BYTES - 1) as u16)
            }));
            if open_block.len() == BLOCK_BYTES || (left == 0 && !open_block.is_empty()) {
                self.blocks.push(self.store.put(&open_block)?);
                open_block.clear();
            }
        }
        Ok(places.into_iter().map(|(block, slot)| (self.blocks[block], slot)).collect())
    }

    fn image_blocks(&mut self, image: &crate::dump::Mapping) -> Result<Vec<BlockId>, Error> {
        use std::io::{Seek, SeekFrom};
        use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
        let crate::dump::Role::Image { offset, inode } = image.role else { return Ok(Vec::new()) };
        let path = Path::new(std::ffi::OsStr::from_bytes(&image.name));
        let key = (path.to_owned(), offset, image.span.len());
        if let Some(blocks) = self.images.get(&key) {
            return Ok(blocks.clone());
        }
        let mut file = std::fs::File::open(path).in_file(path)?;
        if file.metadata().in_file(path)?.ino() != inode {
            return Err(std::io::Error::other("it was replaced while the application ran")).in_file(path);
        }
        file.seek(SeekFrom::Start(offset)).in_file(path)?;
        let read_block = |piece: Span| {
            let mut bytes = Vec::with_capacity(BLOCK_BYTES);
            (&file).take(piece.len()).read_to_end(&mut bytes).in_file(path)?;
            bytes.resize(piece.len() as usize, 0);
            self.store.put(&bytes)
        };
        let blocks: Vec<_> = image.span.pieces(BLOCK_BYTES as u64).map(read_block).collect::<Result<_, _>>()?;
        self.images.insert(key, blocks.clone());
        Ok(blocks)
    }
}
