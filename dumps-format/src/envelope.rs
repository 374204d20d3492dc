//! The header around every binary record, and how records are written to files and streams.
//!
//! A sealed record is its magic number (8 bytes), its version (4), the length of its body (8), the body's BLAKE3 hash
//! (32), and the body. Numbers are little-endian.

use crate::error::InFile;
use crate::{Error, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const MAX_BYTES: usize = 1 << 30;
const HEADER_BYTES: usize = 8 + 4 + 8 + 32;
/// A file's name starts with this while it is being written. Such a file stays behind if its writer is killed.
pub const UNFINISHED: &str = ".cere-unfinished-";

/// A type that is stored in an envelope.
pub trait Record: Serialize + DeserializeOwned {
    const MAGIC: [u8; 8];
    /// What messages call a record of this type.
    const NOUN: &'static str;
    const VERSION: u32 = 1;

    /// Reads a body that has an earlier version than [`Self::VERSION`].
    fn migrate(version: u32, _body: &[u8]) -> Result<Self, Problem> {
        Err(Problem::never_released(version))
    }

    /// Encodes the record, with its header.
    fn seal(&self) -> Vec<u8> {
        let body = bincode::serde::encode_to_vec(self, bincode::config::standard()).expect("records hold plain data");
        let length = (body.len() as u64).to_le_bytes();
        let checksum = blake3::hash(&body);
        [&Self::MAGIC[..], &Self::VERSION.to_le_bytes(), &length, checksum.as_bytes(), &body].concat()
    }

    /// Checks and decodes what [`Self::seal`] made, in this release or an earlier one.
    fn unseal(bytes: &[u8]) -> Result<Self, Problem> {
        let (header, body) = Header::split_off(bytes).ok_or(Problem::Truncated)?;
        if header.magic != Self::MAGIC {
            return Err(Problem::Magic(Self::NOUN));
        }
        if header.version > Self::VERSION {
            return Err(Problem::Version { found: header.version, known: Self::VERSION });
        }
        header.check(body)?;
        if header.version == Self::VERSION { decode(body) } else { Self::migrate(header.version, body) }
    }

    /// Returns the length of the record that `bytes` start with, if they start with a whole one of this type.
    fn length_at_start_of(bytes: &[u8]) -> Option<usize> {
        let (header, rest) = Header::split_off(bytes)?;
        let body = rest.get(..usize::try_from(header.length).ok()?)?;
        (header.magic == Self::MAGIC && header.check(body).is_ok()).then_some(HEADER_BYTES + body.len())
    }

    fn load(path: &Path) -> Result<Self, Error> {
        let metadata = path.metadata().in_file(path)?;
        check_size(metadata.len()).in_file(path)?;
        let sealed = std::fs::read(path).in_file(path)?;
        Self::unseal(&sealed).in_file(path)
    }

    /// Writes a file that only its owner can read, since a record may hold the program's memory.
    fn save(&self, path: &Path) -> Result<(), Error> {
        let sealed = self.seal();
        check_size(sealed.len() as u64).in_file(path)?;
        write_atomically(path, 0o600, |file| file.write_all(&sealed))
    }
}

struct Header {
    magic: [u8; 8],
    version: u32,
    length: u64,
    checksum: [u8; 32],
}

impl Header {
    /// Returns the header and the bytes after it, or `None` if there are too few for a header.
    fn split_off(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&magic, rest) = bytes.split_first_chunk()?;
        let (&version, rest) = rest.split_first_chunk()?;
        let (&length, rest) = rest.split_first_chunk()?;
        let (&checksum, body) = rest.split_first_chunk()?;
        Some((Self { magic, version: u32::from_le_bytes(version), length: u64::from_le_bytes(length), checksum }, body))
    }

    fn check(&self, body: &[u8]) -> Result<(), Problem> {
        if self.length > MAX_BYTES as u64 {
            return Err(Problem::TooLarge(self.length));
        }
        if (body.len() as u64) < self.length {
            return Err(Problem::Truncated);
        }
        if body.len() as u64 != self.length || blake3::hash(body) != self.checksum {
            return Err(Problem::Checksum);
        }
        Ok(())
    }
}

fn check_size(file_bytes: u64) -> Result<(), Problem> {
    if file_bytes > (HEADER_BYTES + MAX_BYTES) as u64 { Err(Problem::TooLarge(file_bytes)) } else { Ok(()) }
}

/// Decodes a record's body. A [`Record::migrate`] calls this with the type that the earlier version had.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let config = bincode::config::standard().with_limit::<MAX_BYTES>();
    match bincode::serde::decode_from_slice(body, config) {
        Ok((record, _)) => Ok(record),
        Err(error) => Err(Problem::Malformed(error.to_string())),
    }
}

/// Declares a [`Record`] at version 1.
#[macro_export]
macro_rules! record {
    ($type:ty, $magic:literal, $noun:literal) => {
        impl $crate::envelope::Record for $type {
            const MAGIC: [u8; 8] = *$magic;
            const NOUN: &'static str = $noun;
        }
    };
}

/// Writes a sealed record after its length, so that several can follow each other in one file or stream.
pub fn write_framed(stream: &mut impl Write, record: &impl Record) -> std::io::Result<()> {
    let sealed = record.seal();
    let length = (sealed.len() as u32).to_ne_bytes();
    stream.write_all(&[&length[..], &sealed].concat())
}

/// Reads the next record that [`write_framed`] wrote. Returns `None` at the end, or if that record is cut short or
/// damaged.
pub fn read_framed<T: Record>(stream: &mut impl Read) -> Option<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut sealed = vec![0; u32::from_ne_bytes(length) as usize];
    stream.read_exact(&mut sealed).ok()?;
    T::unseal(&sealed).ok()
}

/// Writes a file so that it is either whole or as it was before. Its folder is created, and the umask narrows `mode`.
pub fn write_atomically(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<(), Error> {
    write_and_rename(path, mode, fill).in_file(path)
}

fn write_and_rename(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let permissions = PermissionsExt::from_mode(mode);
    let unfinished = tempfile::Builder::new().prefix(UNFINISHED).permissions(permissions).tempfile_in(folder)?;
    let (file, temporary_name) = unfinished.into_parts();
    let mut buffered = std::io::BufWriter::with_capacity(1 << 16, file);
    fill(&mut buffered)?;
    // The file is closed before it gets its name, because the kernel runs no file that is open for writing.
    drop(buffered.into_inner()?);
    temporary_name.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Note(Vec<u64>);
    record!(Note, b"TESTNOTE", "note");

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = Note(vec![1, 1 << 40, 3]).seal();
        assert_eq!(Note::unseal(&sealed).unwrap(), Note(vec![1, 1 << 40, 3]));
        for bit in 0..sealed.len() * 8 {
            let mut flipped = sealed.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Note::unseal(&flipped).is_err(), "bit {bit}");
            assert!(matches!(Note::unseal(&sealed[..bit / 8]), Err(Problem::Truncated)));
        }
    }

    #[test]
    fn each_fault_of_the_header_has_its_own_error() {
        let with = |at: usize, byte: u8| {
            let mut sealed = Note(vec![5]).seal();
            sealed[at] = byte;
            Note::unseal(&sealed).unwrap_err()
        };
        assert!(matches!(with(0, b'x'), Problem::Magic("note")));
        assert!(matches!(with(8, 2), Problem::Version { found: 2, known: 1 }));
        assert!(matches!(with(8, 0), Problem::Malformed(_)));
        assert!(matches!(with(17, 1), Problem::TooLarge(_)));
        assert!(matches!(with(HEADER_BYTES + 1, 6), Problem::Checksum));
    }

    #[test]
    fn framed_records_are_read_up_to_one_that_is_cut_short() {
        let mut stream = Vec::new();
        for number in 1..=3 {
            write_framed(&mut stream, &Note(vec![number])).unwrap();
        }
        let mut cut = &stream[..stream.len() - 1];
        let notes: Vec<Note> = std::iter::from_fn(|| read_framed(&mut cut)).collect();
        assert_eq!(notes, [Note(vec![1]), Note(vec![2])]);
    }

    #[test]
    fn a_file_past_the_limit_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 36).unwrap();
        assert!(matches!(Note::load(file.path()).unwrap_err().problem, Problem::TooLarge(_)));
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("note");
        Note(vec![1]).save(&path).unwrap();
        let failed =
            write_atomically(&path, 0o600, |file| file.write_all(b"x").and(Err(std::io::Error::other("full"))));
        assert!(failed.is_err());
        assert_eq!(Note::load(&path).unwrap(), Note(vec![1]));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
