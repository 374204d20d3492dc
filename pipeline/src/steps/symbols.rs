//! Turns sampled addresses into regions, by the labels that the plugin has left in the debug information.

use cere_dumps_format::RegionId;
use cere_dumps_format::journal::LoadedObject;
use cere_process::Addr;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
pub struct Symbols {
    /// A file that cannot be read has `None`.
    files: HashMap<Vec<u8>, Option<File>>,
}

struct File {
    debug_information: addr2line::Loader,
    known: HashMap<u64, Vec<RegionId>>,
}

impl File {
    fn open(path: &[u8]) -> Option<Self> {
        let debug_information = addr2line::Loader::new(OsStr::from_bytes(path)).ok()?;
        Some(Self { debug_information, known: HashMap::new() })
    }
}

impl Symbols {
    /// The regions around the instruction at `address`, outermost first: its real function, and what that inlines.
    pub fn regions_at(&mut self, object: &LoadedObject, address: Addr) -> &[RegionId] {
        let Some(file) = self.files.entry(object.path.clone()).or_insert_with(|| File::open(&object.path)) else {
            return &[];
        };
        let offset = address - object.bias;
        file.known.entry(offset).or_insert_with(|| labels_at(&file.debug_information, offset))
    }
}

fn labels_at(debug_information: &addr2line::Loader, offset: u64) -> Vec<RegionId> {
    let mut regions = Vec::new();
    let Ok(mut frames) = debug_information.find_frames(offset) else { return regions };
    while let Ok(Some(frame)) = frames.next() {
        regions.extend(frame.function.and_then(|function| RegionId::from_label(&function.raw_name().ok()?)));
    }
    regions.reverse();
    regions
}
