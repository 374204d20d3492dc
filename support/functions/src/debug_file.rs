//! Finds the separate file that holds a stripped file's symbols and line tables, in the places where gdb looks.

use crate::Elf;
use object::Object;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub fn find(path: &Path, elf: &Elf) -> Option<PathBuf> {
    by_build_id(elf).or_else(|| by_link(path, elf))
}

fn by_build_id(elf: &Elf) -> Option<PathBuf> {
    let (first, rest) = elf.build_id().ok()??.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = PathBuf::from(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug"));
    path.is_file().then_some(path)
}

/// A link has the file's name, and a checksum that tells it from that of another build.
fn by_link(path: &Path, elf: &Elf) -> Option<PathBuf> {
    let (name, checksum) = elf.gnu_debuglink().ok()??;
    let folder = path.parent()?;
    let in_system = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").ok()?);
    let places = [folder.to_owned(), folder.join(".debug"), in_system].map(|place| place.join(OsStr::from_bytes(name)));
    places.into_iter().find(|place| std::fs::read(place).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum))
}
