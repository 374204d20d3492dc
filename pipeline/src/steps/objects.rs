//! Keeps the application's executable and libraries beside each dump. The next build replaces the originals, and
//! only they have the symbols and line tables of the captured code.

use crate::log;
use anyhow::{Context, Result};
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::extras::{Carried, MAX_FILE_BYTES};
use cere_dumps_format::plan::ATTACH;
use cere_dumps_format::region::digest;
use object::{Object, ObjectSymbol};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where the file that the process knew as `name` is kept, for the dump in the file `dump`.
pub fn path(dump: &Path, name: &[u8]) -> PathBuf {
    dump.with_file_name(format!("objects/{:016x}", digest(name)))
}

fn names(dump: &Dump) -> BTreeSet<&[u8]> {
    dump.snapshot.images().filter(|image| image.access.executable()).map(|image| &image.name[..]).collect()
}

/// Copies each file once for one run, whose dumps share the copy.
#[derive(Default)]
pub struct Keeper(BTreeMap<Vec<u8>, Option<PathBuf>>);

impl Keeper {
    /// Before the next build.
    pub fn keep(&mut self, dump: &Dump, dump_path: &Path) -> Result<()> {
        let _ = std::fs::remove_dir_all(dump_path.with_file_name("objects"));
        for name in names(dump) {
            let (original, copy) = (Path::new(OsStr::from_bytes(name)), path(dump_path, name));
            let source = self.0.entry(name.into()).or_insert_with(|| is_ours(original).then(|| original.into()));
            let Some(source) = source else { continue };
            std::fs::create_dir_all(copy.with_file_name(""))?;
            if source == original || std::fs::hard_link(&source, &copy).is_err() {
                write_atomically(&copy, 0o600, |file| {
                    std::io::copy(&mut std::fs::File::open(original)?, file).map(drop)
                })?;
            }
            *source = copy;
        }
        Ok(())
    }
}

/// Whether the wrappers compiled a part of it.
fn is_ours(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap_or_default();
    object::File::parse(&*bytes).is_ok_and(|file| file.dynamic_symbols().any(|symbol| symbol.name() == Ok(ATTACH)))
}

/// The kept files of some dumps, for a codelet to carry.
pub fn carried<'a>(dumps: impl IntoIterator<Item = (&'a Path, &'a Dump)>) -> Result<Vec<Carried>> {
    let (mut seen, mut all) = (BTreeSet::new(), Vec::<Carried>::new());
    for (name, path) in
        dumps.into_iter().flat_map(|(at, dump)| names(dump).into_iter().map(move |name| (name, path(at, name))))
    {
        let Some(file) = path.metadata().ok().filter(|file| seen.insert(file.ino())) else { continue };
        if file.len() > MAX_FILE_BYTES {
            let name = String::from_utf8_lossy(name);
            log::warn(
                "Export",
                format_args!("{name} is too large to carry: it has symbols only while it stays as it is"),
            );
            continue;
        }
        let one =
            Carried::new(name, &std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?)?;
        if all.iter().all(|known| (known.hash, &known.path) != (one.hash, &one.path)) {
            all.push(one);
        }
    }
    Ok(all)
}
