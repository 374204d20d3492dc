//! Lists what a codelet holds, from its file alone. The codelet is never run, since it may be someone else's.

use anyhow::{Context, Result};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::{Dump, Role};
use cere_dumps_format::extras::Extras;
use cere_process::arch::Features;
use cere_process::{Addr, Span, exchanges};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The fields of these are those of the JSON.
#[derive(Default, Serialize)]
pub struct Contents {
    pub region: String,
    /// The executable that it was captured from.
    pub program: String,
    /// The region's percentage of that program's run, if the codelet stands for all of it.
    pub coverage: Option<f64>,
    pub file_bytes: u64,
    /// The extensions that the capturing processor had. The code needs these at most.
    pub processor_features: BTreeSet<&'static str>,
    pub features_missing_here: BTreeSet<&'static str>,
    pub invocations: Vec<HeldInvocation>,
    /// The files that it holds pages of, or a whole copy of.
    pub files: BTreeMap<String, HeldFile>,
    /// The most bytes that one invocation holds of each kind of memory that is no file, such as the heap.
    pub memory: BTreeMap<String, u64>,
    /// The most bytes that one invocation holds of each of the program's own variables.
    pub variables: BTreeMap<String, u64>,
    /// The environment's variables whose text it holds. It is null for a codelet that is too old to say.
    pub environment: Option<BTreeSet<String>>,
    /// Whether it holds the region as LLVM IR, which is close to its source.
    pub has_ir: bool,
}

#[derive(Serialize)]
pub struct HeldInvocation {
    pub invocation: Invocation,
    pub weight: f64,
    pub threads: u32,
    pub data_bytes: u64,
    /// The size of the record of what it reads and writes.
    pub io_bytes: u64,
}

#[derive(Default, Serialize)]
pub struct HeldFile {
    pub bytes: u64,
    /// Whether the whole file is there, with its symbols and its debug information.
    pub is_whole: bool,
}

fn raise(sizes: &mut BTreeMap<String, u64>, name: String, bytes: u64) {
    if bytes > 0 {
        let most = sizes.entry(name).or_default();
        *most = bytes.max(*most);
    }
}

fn held_bytes(dump: &Dump, span: Span) -> u64 {
    dump.snapshot.saved.within(span).map(Span::len).sum()
}

pub fn inspect(path: &Path) -> Result<Contents> {
    let codelet = Codelet::open(path).context("give a codelet as `cere export` wrote it")?;
    let index = &codelet.index;
    let mut contents = Contents {
        region: index.region.clone(),
        coverage: index.application.as_ref().map(|application| application.coverage()),
        file_bytes: path.metadata()?.len(),
        environment: Some(BTreeSet::new()),
        ..Contents::default()
    };
    for member in &index.members {
        let dump = &member.dump;
        let io = dump.exchanges.iter().filter(|exchange| !exchanges::is_clock(exchange.number));
        contents.invocations.push(HeldInvocation {
            invocation: member.invocation,
            weight: member.weight,
            threads: dump.team.as_ref().map_or(1, |team| team.threads),
            data_bytes: dump.snapshot.saved.bytes(),
            io_bytes: io.map(|exchange| exchange.bytes()).sum(),
        });
        contents.processor_features.extend(dump.snapshot.features.names());
        contents.features_missing_here.extend(dump.snapshot.features.beyond(Features::current()));
        contents.has_ir |= codelet.source(dump)?.is_some_and(|(source, _)| !source.ir.is_empty());
        contents.add_mappings(dump);
        contents.add_environment(&codelet, dump)?;
    }

    let extras = Extras::of(path)?;
    for carried in extras.objects.iter().chain(extras.stand_in.iter().flat_map(|stand_in| &stand_in.timing_library)) {
        let bytes = carried.expanded()?;
        contents.files.insert(
            String::from_utf8_lossy(&carried.path).into(),
            HeldFile { bytes: bytes.len() as u64, is_whole: true },
        );
        for member in &index.members {
            contents.add_variables(&member.dump, &carried.path, &bytes);
        }
    }
    Ok(contents)
}

impl Contents {
    fn add_mappings(&mut self, dump: &Dump) {
        let mut sizes = BTreeMap::<String, u64>::new();
        for mapping in dump.snapshot.mappings.iter().filter(|mapping| mapping.role != Role::Vdso) {
            let bytes = if mapping.role == Role::Data { held_bytes(dump, mapping.span) } else { mapping.span.len() };
            *sizes.entry(String::from_utf8_lossy(&mapping.name).into()).or_default() += bytes;
        }
        for (name, bytes) in sizes.into_iter().filter(|&(_, bytes)| bytes > 0) {
            if name.starts_with('/') {
                let file = self.files.entry(name).or_default();
                file.bytes = file.bytes.max(bytes);
            } else {
                raise(
                    &mut self.memory,
                    if name.is_empty() { "other".into() } else { name.replace(['[', ']'], "") },
                    bytes,
                );
            }
        }
        // The kernel puts the executable below the libraries.
        if let Some(first) = dump.snapshot.images().next() {
            self.program = String::from_utf8_lossy(&first.name).into();
        }
    }

    fn add_environment(&mut self, codelet: &Codelet, dump: &Dump) -> Result<()> {
        let Some((names, places)) = self.environment.as_mut().zip(dump.environment.as_ref()) else {
            self.environment = None;
            return Ok(());
        };
        for place in places.iter() {
            let text = codelet.read(dump, place)?;
            let name =
                |entry| cere_environment::name_in(entry).unwrap_or("(text that equals part of a variable)").to_owned();
            names.extend(text.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(name));
        }
        Ok(())
    }

    /// `bytes` are those of the file that the process knew as `name`.
    fn add_variables(&mut self, dump: &Dump, name: &[u8], bytes: &[u8]) -> Option<()> {
        let (_, start) = dump.snapshot.loaded_files().into_iter().find(|(loaded, _)| loaded == name)?;
        let file = object::File::parse(bytes).ok()?;
        let bias = start.wrapping_sub(file.segments().next()?.address());
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data) {
            // Names with two underscores are the compiler's, the linker's and our own.
            let Some(name) = symbol.name().ok().filter(|name| !name.starts_with("__") && !name.starts_with("cere."))
            else {
                continue;
            };
            let span = Span::at(Addr(bias.wrapping_add(symbol.address())), symbol.size());
            raise(&mut self.variables, cere_symbols::name_in_source(name), held_bytes(dump, span));
        }
        Some(())
    }
}
