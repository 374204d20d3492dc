//! Turns sampled addresses into regions, by the labels that the plugin left in the debug information.

use cere_dumps_format::RegionId;
use cere_dumps_format::journal::LoadedObject;
use cere_process::Addr;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
pub struct Symbols {
    files: HashMap<Vec<u8>, Option<File>>,
}

struct File {
    debug_information: addr2line::Loader,
    known: HashMap<u64, Vec<RegionId>>,
}

impl Symbols {
    /// The regions around the instruction at `address`, outermost first: its real function, and what that inlines.
    pub fn regions_at(&mut self, object: &LoadedObject, address: Addr) -> &[RegionId] {
        let open = || {
            addr2line::Loader::new(OsStr::from_bytes(&object.path))
                .ok()
                .map(|debug_information| File { debug_information, known: HashMap::new() })
        };
        let Some(File { debug_information, known }) = self.files.entry(object.path.clone()).or_insert_with(open) else {
            return &[];
        };
        known.entry(address - object.bias).or_insert_with_key(|&address| {
            let mut regions = Vec::new();
            let mut frames = debug_information.find_frames(address).ok();
            while let Some(Ok(Some(frame))) = frames.as_mut().map(|frames| frames.next()) {
                regions.extend(frame.function.and_then(|function| RegionId::from_label(&function.raw_name().ok()?)));
            }
            regions.reverse();
            regions
        })
    }
}
