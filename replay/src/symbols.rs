//! Lets profilers and debuggers name the replayed code, which they can only do for code that comes from a file.
//!
//! Each loaded object's text is mapped again from a file that holds the very bytes of the dump: the original if it is
//! still there, or else the copy that the codelet carries.

use crate::extras;
use cere_dumps_format::dump::{Mapping, Role, Snapshot};
use cere_process::{Addr, ForeignMemory, PAGE, sys};
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A loaded object, and the file that it now comes from.
pub struct Object {
    pub file: PathBuf,
    /// Where its first byte is.
    pub start: Addr,
}

fn offset(image: &Mapping) -> u64 {
    match image.role {
        Role::Image { offset, .. } => offset,
        _ => 0,
    }
}

/// Objects without such a file stay as they are, and nameless.
pub fn map_from_files(snapshot: &Snapshot, memory: ForeignMemory) -> Vec<Object> {
    let of_object = |images: &[&Mapping]| {
        let name = &images[0].name;
        let carried = extras::own().objects.iter().filter(|one| one.path == *name);
        let original = PathBuf::from(OsStr::from_bytes(name));
        let mut candidates = [original].into_iter().chain(carried.filter_map(|one| extras::unpack(one).ok()));
        let file = candidates.find(|path| map(path, images, memory).is_some())?;
        Some(Object { file, start: images[0].span.start }).filter(|_| offset(images[0]) == 0)
    };
    let has_code = |images: &&[&Mapping]| images.iter().any(|image| image.access.executable());
    snapshot.objects().iter().map(Vec::as_slice).filter(has_code).filter_map(of_object).collect()
}

fn map(path: &Path, images: &[&Mapping], memory: ForeignMemory) -> Option<()> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    images.iter().all(|image| holds(&file, image, memory)).then_some(())?;
    for image in images.iter().filter(|image| image.access.executable()) {
        let flags = (libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_POPULATE) as u64;
        let (span, descriptor) = (image.span, file.as_raw_fd() as u64);
        // SAFETY: the addresses are the application's, and get the bytes that they have. A folder that allows no
        // execution is refused before anything is unmapped.
        unsafe {
            sys::call(
                libc::SYS_mmap,
                [span.start.0, span.len(), image.access.0.into(), flags, descriptor, offset(image)],
            )
        }
        .ok()?;
    }
    Some(())
}

fn holds(file: &File, image: &Mapping, memory: ForeignMemory) -> bool {
    let mut bytes = vec![0; 64 * PAGE as usize];
    image.span.pieces(bytes.len() as u64).all(|piece| {
        let bytes = &mut bytes[..piece.len() as usize];
        let length = file.read_at(bytes, offset(image) + (piece.start - image.span.start)).unwrap_or(0);
        bytes[length..].fill(0);
        length + PAGE as usize > bytes.len() && memory.to_vec(piece) == bytes
    })
}
