//! Turns sampled addresses into regions, by the labels that the plugin has left in the debug information. In code that the
//! wrappers have not compiled, the regions are whole functions, whose addresses are known.

use crate::records::SampledFunction;
use cere_dumps_format::RegionId;
use cere_dumps_format::journal::LoadedObject;
use cere_process::Addr;
use cere_process::arch::{DIRECT_CALL_BYTES, direct_call_target};
use object::{Object, ObjectSegment, ReadCache};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const MAX_PROLOGUE_BYTES: u64 = 256;

#[derive(Default)]
pub struct Symbols {
    /// A file that cannot be read has `None`.
    files: HashMap<Vec<u8>, Option<File>>,
    /// The functions of each file, by their starts. A file that the wrappers have compiled has none.
    functions: HashMap<Vec<u8>, FunctionsByStart>,
    /// The patched calls that start parallel regions, by their files and their last bytes.
    parallel_calls: HashMap<Vec<u8>, BTreeMap<u64, RegionId>>,
}

/// Each function comes with its end.
type FunctionsByStart = BTreeMap<u64, (u64, RegionId)>;

/// Addresses here are those that the file gives its code.
struct File {
    debug_information: addr2line::Loader,
    content: ReadCache<std::fs::File>,
    functions: FunctionsByStart,
    regions: HashMap<u64, Vec<RegionId>>,
    lines: HashMap<u64, Vec<(String, u32)>>,
    /// These are known by the address that each call returns to.
    callees: HashMap<u64, Option<RegionId>>,
}

impl File {
    fn open(path: &[u8], functions: FunctionsByStart) -> Option<Self> {
        let path = OsStr::from_bytes(path);
        Some(Self {
            debug_information: addr2line::Loader::new(path).ok()?,
            content: ReadCache::new(std::fs::File::open(path).ok()?),
            functions,
            regions: HashMap::new(),
            lines: HashMap::new(),
            callees: HashMap::new(),
        })
    }

    fn regions_at(&mut self, address: u64) -> &[RegionId] {
        self.regions.entry(address).or_insert_with(|| match self.functions.range(..=address).next_back() {
            Some((_, &(end, function))) if address < end => vec![function],
            _ => labels_at(&self.debug_information, address),
        })
    }

    fn callee(&mut self, return_address: u64) -> Option<RegionId> {
        if let Some(&known) = self.callees.get(&return_address) {
            return known;
        }
        let callee = self.call_target(return_address).and_then(|entry| self.function_that_starts_at(entry));
        self.callees.insert(return_address, callee);
        callee
    }

    fn call_target(&self, return_address: u64) -> Option<u64> {
        let start = return_address.checked_sub(DIRECT_CALL_BYTES)?;
        let parsed = object::File::parse(&self.content).ok()?;
        let code = parsed.segments().find_map(|segment| segment.data_range(start, DIRECT_CALL_BYTES).ok()?)?;
        Some(direct_call_target(code, Addr(return_address))?.0)
    }

    /// A function's prologue has no label, so this looks for the first instruction that has one.
    fn function_that_starts_at(&self, entry: u64) -> Option<RegionId> {
        if let Some(&(_, function)) = self.functions.get(&entry) {
            return Some(function);
        }
        let debug_information = &self.debug_information;
        let is_inside = |&address: &u64| {
            debug_information.find_symbol_info(address).is_some_and(|symbol| symbol.address() == entry)
        };
        let mut addresses = (entry..entry + MAX_PROLOGUE_BYTES).take_while(is_inside);
        addresses.find_map(|address| labels_at(debug_information, address).first().copied())
    }
}

impl Symbols {
    pub fn new(sampled: &BTreeMap<RegionId, SampledFunction>) -> Self {
        let mut functions = HashMap::<_, FunctionsByStart>::new();
        let mut parallel_calls = HashMap::<_, BTreeMap<_, _>>::new();
        for (&region, SampledFunction { file, code, patch, .. }) in sampled {
            if patch.as_ref().is_some_and(|patch| patch.is_call) {
                parallel_calls.entry(file.clone()).or_default().insert(code.end - 1, region);
            } else {
                functions.entry(file.clone()).or_default().insert(code.start, (code.end, region));
            }
        }
        Self { files: HashMap::new(), functions, parallel_calls }
    }

    fn file(&mut self, object: &LoadedObject) -> Option<&mut File> {
        let open = || File::open(&object.path, self.functions.remove(&object.path).unwrap_or_default());
        self.files.entry(object.path.clone()).or_insert_with(open).as_mut()
    }

    /// The regions around the instruction at `address`, outermost first: its real function, and what that inlines.
    pub fn regions_at(&mut self, object: &LoadedObject, address: Addr) -> &[RegionId] {
        self.file(object).map_or(&[], |file| file.regions_at(address - object.bias))
    }

    /// The lines of the instruction at `address`, outermost first: those of the calls that were inlined, and then its own.
    pub fn lines_at(&mut self, object: &LoadedObject, address: Addr) -> &[(String, u32)] {
        let Some(file) = self.file(object) else { return &[] };
        let offset = address - object.bias;
        // Code in no region is not the application's.
        if file.regions_at(offset).is_empty() {
            return &[];
        }
        file.lines.entry(offset).or_insert_with(|| real_lines_at(&file.debug_information, offset))
    }

    /// The function or the parallel region that a call names, given the address of that call's last byte.
    pub fn callee_at(&mut self, object: &LoadedObject, address: Addr) -> Option<RegionId> {
        let offset = address - object.bias;
        let parallel = self.parallel_calls.get(&object.path).and_then(|calls| calls.get(&offset)).copied();
        parallel.or_else(|| self.file(object)?.callee(offset + 1))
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

/// The frame of a label has a made-up line, and so has the frame around it.
fn real_lines_at(debug_information: &addr2line::Loader, offset: u64) -> Vec<(String, u32)> {
    let mut lines = Vec::new();
    let Ok(mut frames) = debug_information.find_frames(offset) else { return lines };
    let mut follows_label = false;
    while let Ok(Some(frame)) = frames.next() {
        let is_label = frame
            .function
            .is_some_and(|function| function.raw_name().is_ok_and(|name| RegionId::from_label(&name).is_some()));
        let location = frame.location.filter(|_| !is_label && !follows_label);
        lines.extend(location.and_then(|at| Some((at.file?.to_owned(), at.line.filter(|&line| line > 0)?))));
        follows_label = is_label;
    }
    lines.reverse();
    lines
}
