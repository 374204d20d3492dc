//! Reads the table of functions from reports or from the binary output. Only the latter has each function's place in the sources,
//! which we otherwise find from the executable.

use crate::reports::Report;
use anyhow::{Context, Result, anyhow, ensure};
use cere_count::binary::{Kind, Table, event_name};
use object::{Object, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct Profile {
    pub columns: Vec<Column>,
    /// The values of each call path, summed over the reports. A path's symbols start with the outermost caller.
    pub rows: BTreeMap<Vec<String>, Vec<u64>>,
    /// Every function on any path, by its symbol.
    pub functions: BTreeMap<String, Function>,
}

pub struct Column {
    /// This is one word.
    pub name: String,
    /// A viewer shows this.
    pub description: String,
}

impl Column {
    /// Takes a heading of the text's table.
    pub fn of_text(name: &str) -> Self {
        Self { name: name.into(), description: describe_column(name).into() }
    }
}

pub struct Function {
    pub demangled: String,
    /// This is known if the executable tells one place for the symbol, and only one.
    pub place: Option<Place>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl Profile {
    pub fn of(executable: &Path, reports: &[Report]) -> Result<Self> {
        let mut columns = Vec::new();
        let mut rows = BTreeMap::new();
        for report in reports {
            for line in &report.lines {
                if line.tag == "BYFL_FUNC_HEADER" {
                    let headings = line.rest.split_whitespace().take_while(|&word| word != "Function");
                    let headings: Vec<_> = headings.map(str::to_owned).collect();
                    ensure!(
                        columns.is_empty() || columns == headings,
                        "{}: the columns differ from the first table's. Give reports that were made with the same options",
                        report.place_of(line)
                    );
                    columns = headings;
                } else if line.tag == "BYFL_FUNC" {
                    let (path, values) = parse_row(&line.rest, columns.len()).with_context(|| {
                        format!("{}: this does not fit a BYFL_FUNC_HEADER before it", report.place_of(line))
                    })?;
                    add_values(rows.entry(path).or_default(), &values);
                }
            }
        }
        ensure!(!rows.is_empty(), "found no BYFL_FUNC lines: compile with -bf-by-func, and give the program's output");
        let symbols = rows.keys().flatten().map(String::as_str).collect();
        let functions = look_up(executable, &symbols)
            .with_context(|| format!("cannot read {} as an executable", executable.display()))?;
        Ok(Self { columns: columns.iter().map(|name| Column::of_text(name)).collect(), rows, functions })
    }

    pub fn of_tables(tables: &[Table]) -> Result<Self> {
        let table = tables.iter().find(|table| table.name == "Functions");
        let table = table.context("it has no table of functions: compile with -bf-by-func or -bf-call-stack")?;
        let position = |names: [&str; 2]| {
            let found = table.columns.iter().position(|(name, _)| names.contains(&&**name));
            found.with_context(|| format!("its table of functions has no column {:?}", names[0]))
        };
        let symbols = position(["Mangled function name", "Mangled call stack"])?;
        let file = position(["File name", "Leaf file name"])?;
        let line = position(["Line number", "Leaf line number"])?;
        let counters: Vec<_> = (0..table.columns.len())
            .filter(|&column| table.columns[column].1 == Kind::Number && column != line)
            .collect();

        let mut rows = BTreeMap::new();
        let mut places = BTreeMap::<String, BTreeSet<Place>>::new();
        for row in table.rows() {
            let path: Vec<_> = row[symbols].text().split_whitespace().rev().map(str::to_owned).collect();
            let leaf = path.last().context("a function has no name")?;
            let place = Place { file: row[file].text().into(), line: row[line].number() as u32 };
            places.entry(leaf.clone()).or_default().extend(Some(place).filter(|place| !place.file.is_empty()));
            let values: Vec<_> = counters.iter().map(|&column| row[column].number()).collect();
            add_values(rows.entry(path).or_default(), &values);
        }
        ensure!(!rows.is_empty(), "no function with counters has run");
        let function = |symbol: &String| {
            let place = places.get(symbol).filter(|all| all.len() == 1).and_then(|all| all.first().cloned());
            (symbol.clone(), Function { demangled: cere_symbols::full_name(symbol), place })
        };
        let functions = rows.keys().flatten().map(function).collect();
        let column = |&column: &usize| {
            let heading = &table.columns[column].0;
            Column { name: event_name(heading), description: heading.replace(char::is_control, "?") }
        };
        Ok(Self { columns: counters.iter().map(column).collect(), rows, functions })
    }
}

/// Returns the name that a viewer shows for one of Byfl's columns.
fn describe_column(column: &str) -> &str {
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

/// Adds a row's values to the sums, column by column. Empty sums count as zeros.
pub fn add_values(sums: &mut Vec<u64>, values: &[u64]) {
    sums.resize(values.len(), 0);
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum = sum.saturating_add(value);
    }
}

/// Returns a row's call path, with the outermost caller first, and its values.
fn parse_row(text: &str, columns: usize) -> Option<(Vec<String>, Vec<u64>)> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (values, symbols) = words.split_at_checked(columns)?;
    if values.is_empty() || symbols.is_empty() {
        return None;
    }
    let values = values.iter().map(|value| value.parse().ok()).collect::<Option<_>>()?;
    let path = symbols.iter().rev().map(|&symbol| symbol.to_owned()).collect();
    Some((path, values))
}

fn look_up(executable: &Path, symbols: &BTreeSet<&str>) -> Result<BTreeMap<String, Function>> {
    let bytes = std::fs::read(executable)?;
    let file = object::File::parse(&*bytes)?;
    let debug_info = addr2line::Loader::new(executable).map_err(|error| anyhow!("{error}"))?;
    // Private functions of several files can have one symbol.
    let mut places = BTreeMap::<&str, BTreeSet<Option<Place>>>::new();
    for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition()) {
        if let Ok(name) = symbol.name()
            && symbols.contains(name)
        {
            places.entry(name).or_default().insert(place_of_function(&debug_info, symbol.address()));
        }
    }
    let mut functions = BTreeMap::new();
    for &symbol in symbols {
        let place = match places.remove(symbol) {
            Some(mut candidates) if candidates.len() == 1 => candidates.pop_first().flatten(),
            _ => None,
        };
        functions.insert(symbol.to_owned(), Function { demangled: cere_symbols::full_name(symbol), place });
    }
    Ok(functions)
}

fn place_of_function(debug_info: &addr2line::Loader, address: u64) -> Option<Place> {
    // The last frame is the function itself, and the others were inlined into it.
    let mut frames = debug_info.find_frames(address).ok()?;
    let mut location = None;
    while let Ok(Some(frame)) = frames.next() {
        location = frame.location;
    }
    let location = location?;
    Some(Place { file: location.file?.to_owned(), line: location.line.unwrap_or(0) })
}
