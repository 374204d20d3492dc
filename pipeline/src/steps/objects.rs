//! Keeps the application's executable and libraries beside each dump. The next build replaces the originals, and
//! only they have the symbols and line tables of the captured code.

use crate::store::DumpCompanion;
use crate::wrapper::stock::MARK_OF_LINK;
use anyhow::{Context, Result};
use cere_console::log;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::extras::{Carried, MAX_FILE_BYTES};
use cere_dumps_format::plan::ATTACH;
use object::{Object, ObjectSymbol};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where the file that the process knew as `name` is kept, for the dump in the file `dump`.
pub(super) fn path(dump: &Path, name: &[u8]) -> PathBuf {
    DumpCompanion::object(dump, name)
}

/// The files that the captured process had code from.
fn names(dump: &Dump) -> BTreeSet<&[u8]> {
    dump.snapshot.images().filter(|image| image.access.executable()).map(|image| &image.name[..]).collect()
}

/// Copies each file once for one run. The run's other dumps get hard links to that copy.
#[derive(Default)]
pub struct ObjectKeeper {
    is_ours: BTreeMap<PathBuf, bool>,
    latest_copies: BTreeMap<PathBuf, PathBuf>,
}

impl ObjectKeeper {
    /// Call it before the next build.
    pub fn keep(&mut self, dump: &Dump, dump_path: &Path) -> Result<()> {
        let folder = DumpCompanion::Objects.beside(dump_path);
        let _ = std::fs::remove_dir_all(&folder);
        for name in names(dump) {
            let original = Path::new(OsStr::from_bytes(name));
            if !*self.is_ours.entry(original.into()).or_insert_with(|| was_compiled_by_us(original)) {
                continue;
            }
            std::fs::create_dir_all(&folder)?;
            let copy = path(dump_path, name);
            let earlier = self.latest_copies.insert(original.into(), copy.clone());
            if earlier.is_none_or(|earlier| std::fs::hard_link(earlier, &copy).is_err()) {
                write_atomically(&copy, 0o600, |file| std::io::copy(&mut File::open(original)?, file).map(drop))?;
            }
        }
        Ok(())
    }
}

/// Whether the wrappers compiled a part of the file, or a stock compiler linked it in a build of ours.
pub(super) fn was_compiled_by_us(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else { return false };
    file.dynamic_symbols().any(|symbol| symbol.name() == Ok(ATTACH)) || file.symbol_by_name(MARK_OF_LINK).is_some()
}

/// The kept files of some dumps, each with its path, for a codelet to carry.
pub fn carried<'a>(dumps: impl IntoIterator<Item = (&'a Path, &'a Dump)>) -> Result<Vec<Carried>> {
    let mut seen_inodes = BTreeSet::new();
    let mut all = Vec::<Carried>::new();
    for (dump_path, dump) in dumps {
        for name in names(dump) {
            let path = path(dump_path, name);
            let Some(file) = path.metadata().ok().filter(|file| seen_inodes.insert(file.ino())) else { continue };
            if file.len() > MAX_FILE_BYTES {
                let name = String::from_utf8_lossy(name);
                log::warn(
                    "Export",
                    format_args!("{name} is too large to carry: it has symbols only while it stays as it is"),
                );
                continue;
            }
            let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let new = Carried::new(name, &bytes)?;
            if all.iter().all(|known| (known.hash, &known.path) != (new.hash, &new.path)) {
                all.push(new);
            }
        }
    }
    Ok(all)
}
