//! Lets profilers and debuggers name the replayed code, which they can only do for code that is mapped from a file.
//!
//! Each loaded object's code is mapped again from a file that holds the very bytes of the dump. That is the original
//! file if it is still there, and otherwise the copy that the codelet carries.

use crate::own_file;
use cere_dumps_format::dump::{Mapping, Role, Snapshot};
use cere_process::{Addr, ForeignMemory, PAGE, sys};
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A file is compared with an image in pieces of this size.
const PIECE_BYTES: u64 = 64 * PAGE;

/// A loaded object whose code now comes from a file.
pub struct MappedObject {
    pub file: PathBuf,
    /// Where the file's first byte is.
    pub start: Addr,
}

fn offset_in_file(image: &Mapping) -> u64 {
    match image.role {
        Role::Image { offset, .. } => offset,
        _ => 0,
    }
}

/// An object for which no such file is found stays as it is, and has no names.
pub fn map_from_files(snapshot: &Snapshot, memory: ForeignMemory) -> Vec<MappedObject> {
    let mut mapped = Vec::new();
    for images in snapshot.objects() {
        let has_code = images.iter().any(|image| image.access.executable());
        if has_code
            && let Some(file) = map_from_any_file(&images, memory)
            && offset_in_file(images[0]) == 0
        {
            mapped.push(MappedObject { file, start: images[0].span.start });
        }
    }
    mapped
}

/// Returns the file that the object's code has been mapped from. A carried copy is unpacked only if the original will
/// not do.
fn map_from_any_file(images: &[&Mapping], memory: ForeignMemory) -> Option<PathBuf> {
    let name = &images[0].name;
    let original = PathBuf::from(OsStr::from_bytes(name));
    if map_from(&original, images, memory) {
        return Some(original);
    }
    let carried = own_file::extras().objects.iter().filter(|carried| carried.path == *name);
    carried.filter_map(|carried| own_file::unpack(carried).ok()).find(|copy| map_from(copy, images, memory))
}

/// Returns false if the file differs from the images, or cannot be mapped.
fn map_from(path: &Path, images: &[&Mapping], memory: ForeignMemory) -> bool {
    // Opening a named pipe would wait for ever.
    if !path.is_file() {
        return false;
    }
    let Ok(file) = File::open(path) else { return false };
    if !images.iter().all(|image| is_in_file(image, &file, memory)) {
        return false;
    }
    for image in images.iter().filter(|image| image.access.executable()) {
        let flags = (libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_POPULATE) as u64;
        let descriptor = file.as_raw_fd() as u64;
        let arguments =
            [image.span.start.0, image.span.len(), image.access.0.into(), flags, descriptor, offset_in_file(image)];
        // SAFETY: The addresses are the application's, and they get the bytes that they already have. A file system
        // that allows no execution is refused before anything is unmapped.
        if unsafe { sys::call(libc::SYS_mmap, arguments) }.is_err() {
            return false;
        }
    }
    true
}

fn is_in_file(image: &Mapping, file: &File, memory: ForeignMemory) -> bool {
    let mut buffer = vec![0; PIECE_BYTES as usize];
    image.span.pieces(PIECE_BYTES).all(|piece| {
        let bytes = &mut buffer[..piece.len() as usize];
        let length = file.read_at(bytes, offset_in_file(image) + (piece.start - image.span.start)).unwrap_or(0);
        // The file may end within the last page, whose rest then reads as zeros. A page wholly past its end would
        // fault.
        bytes[length..].fill(0);
        let reaches_last_page = length + PAGE as usize > bytes.len();
        reaches_last_page && memory.holds(piece.start, bytes)
    })
}
