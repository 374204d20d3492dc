//! The table of functions, with each one's place in the sources.

use crate::reports::Report;
use anyhow::{Context, Result, anyhow, ensure};
use object::{Object, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct Function {
    pub demangled: String,
    /// The file and the line, where the executable tells one and only one.
    pub place: Option<(String, u32)>,
}

pub struct Profile {
    pub columns: Vec<String>,
    /// By call path, the outermost caller first. Several reports are summed.
    pub rows: BTreeMap<Vec<String>, Vec<u64>>,
    pub functions: BTreeMap<String, Function>,
}

pub fn describe(column: &str) -> &str {
    match column {
        "LD_bytes" => "Bytes loaded",
        "ST_bytes" => "Bytes stored",
        "LD_ops" => "Loads",
        "ST_ops" => "Stores",
        "FP_bits" => "Flop bits",
        "Int_ops" => "All operations",
        "Int_op_bits" => "Operation bits",
        "Uniq_bytes" => "Unique bytes, counted for each function",
        "Cond_brs" => "Conditional or indirect branches",
        other => other,
    }
}

pub fn add(sums: &mut Vec<u64>, values: &[u64]) {
    sums.resize(values.len(), 0);
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
}

fn locate(executable: &Path, names: BTreeSet<&String>) -> Result<BTreeMap<String, Function>> {
    let bytes = std::fs::read(executable)?;
    let (file, lines) =
        (object::File::parse(&*bytes)?, addr2line::Loader::new(executable).map_err(|error| anyhow!("{error}"))?);
    let mut places = BTreeMap::<_, BTreeSet<_>>::new();
    for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition()) {
        let Some(&name) = symbol.name().ok().and_then(|name| names.get(&name.to_owned())) else { continue };
        // The last frame is the function itself; the others were inlined into it.
        let mut frames = lines.find_frames(symbol.address()).ok();
        let frames = std::iter::from_fn(|| frames.as_mut()?.next().ok()?);
        let place = frames
            .last()
            .and_then(|frame| frame.location)
            .and_then(|at| Some((at.file?.to_owned(), at.line.unwrap_or(0))));
        places.entry(name).or_default().insert(place);
    }
    let function = |name: &String| {
        let symbol = cpp_demangle::Symbol::new(name.as_bytes()).ok().filter(|_| name.starts_with("_Z"));
        let demangled = symbol.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| name.clone());
        let place = places.get(name).filter(|all| all.len() == 1).and_then(|all| all.first()?.clone());
        (name.clone(), Function { demangled, place })
    };
    Ok(names.iter().copied().map(function).collect())
}

impl Profile {
    pub fn of(executable: &Path, reports: &[Report]) -> Result<Self> {
        let (mut columns, mut rows) = (Vec::<String>::new(), BTreeMap::new());
        for (report, line) in reports.iter().flat_map(|report| report.lines.iter().map(move |line| (report, line))) {
            let words: Vec<_> = line.rest.split_whitespace().collect();
            if line.tag == "BYFL_FUNC_HEADER" {
                let own: Vec<_> =
                    words.iter().take_while(|word| **word != "Function").map(|word| word.to_string()).collect();
                ensure!(
                    columns.is_empty() || columns == own,
                    "{}: the columns differ from the first table's",
                    report.place_of(line)
                );
                columns = own;
            } else if line.tag == "BYFL_FUNC" {
                let parts =
                    words.split_at_checked(columns.len()).filter(|parts| !parts.0.is_empty() && !parts.1.is_empty());
                let row = parts.and_then(|(values, path)| {
                    Some((values.iter().map(|value| value.parse().ok()).collect::<Option<Vec<u64>>>()?, path))
                });
                let (values, path) = row.with_context(|| {
                    format!("{}: this does not fit a BYFL_FUNC_HEADER before it", report.place_of(line))
                })?;
                add(
                    rows.entry(path.iter().rev().map(|name| name.to_string()).collect::<Vec<_>>()).or_default(),
                    &values,
                );
            }
        }
        ensure!(!rows.is_empty(), "found no BYFL_FUNC lines: compile with -bf-by-func, and give the program's output");
        let functions = locate(executable, rows.keys().flatten().collect())
            .with_context(|| format!("cannot read {} as an executable", executable.display()))?;
        Ok(Self { columns, rows, functions })
    }
}
