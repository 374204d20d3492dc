//! Writes a profile in Callgrind's format, for `bf2cgrind`.

use crate::profile::{Column, Profile, add_values};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::fmt::Write;

/// Readers take a called function's inclusive cost from its calls alone. So the functions that threads start with need
/// a caller too, and this is its name.
const ROOT: &str = "(threads)";

/// Returns the text of the profile, without the `excluded` columns. `command` is the program's name.
pub fn write(profile: &Profile, command: &str, excluded: &[String]) -> Result<String> {
    let columns = kept_columns(profile, excluded)?;
    let graph = CallGraph::of(profile);
    let costs = |values: &[u64]| columns.iter().map(|&column| format!(" {}", values[column])).collect::<String>();

    let mut text = String::from("# callgrind format\nversion: 1\ncreator: bf2cgrind\n");
    writeln!(text, "cmd: {}", command.replace(char::is_control, "?"))?;
    let mut events = String::new();
    for &column in &columns {
        let Column { name, description } = &profile.columns[column];
        writeln!(text, "event: {} : {description}", name.to_lowercase())?;
        write!(events, " {}", name.to_lowercase())?;
    }
    writeln!(text, "events:{events}")?;
    writeln!(text, "summary:{}", costs(&graph.totals))?;

    let mut names = Names::new(profile)?;
    let mut symbols: Vec<_> = profile.functions.keys().map(String::as_str).collect();
    if graph.has_root {
        symbols.push(ROOT);
    }
    for symbol in symbols {
        let caller = names.mention(symbol);
        writeln!(text, "\nfl={}\nfn={}", caller.file, caller.function)?;
        if let Some(values) = graph.own_costs.get(symbol) {
            writeln!(text, "{}{}", caller.line, costs(values))?;
        }
        for (callee, calls) in graph.calls.get(symbol).into_iter().flatten() {
            let callee = names.mention(callee);
            writeln!(text, "cfi={}\ncfn={}", callee.file, callee.function)?;
            // After `calls=0`, readers would take the cost for the caller's own.
            writeln!(text, "calls={} {}", calls.count.max(1), callee.line)?;
            writeln!(text, "{}{}", caller.line, costs(&calls.inclusive_costs))?;
        }
    }
    Ok(text)
}

/// Returns the positions of the columns that are not excluded.
fn kept_columns(profile: &Profile, excluded: &[String]) -> Result<Vec<usize>> {
    let is_in = |names: &[String], name: &str| names.iter().any(|other| other.eq_ignore_ascii_case(name));
    let columns: &[String] = &Vec::from_iter(profile.columns.iter().map(|column| column.name.clone()));
    let kept: Vec<_> = (0..columns.len()).filter(|&column| !is_in(excluded, &columns[column])).collect();
    let are_all_known = excluded.iter().all(|name| is_in(columns, name));
    ensure!(are_all_known && !kept.is_empty(), "--exclude takes some of {}", columns.join(", "));
    Ok(kept)
}

/// All the calls from one function to another.
#[derive(Default)]
struct Calls {
    count: u64,
    inclusive_costs: Vec<u64>,
}

/// The profile's call paths, folded into costs for each function and for each pair of caller and callee.
#[derive(Default)]
struct CallGraph<'a> {
    has_root: bool,
    totals: Vec<u64>,
    own_costs: BTreeMap<&'a str, Vec<u64>>,
    /// The keys are the caller, and then the callee.
    calls: BTreeMap<&'a str, BTreeMap<&'a str, Calls>>,
}

impl<'a> CallGraph<'a> {
    fn of(profile: &'a Profile) -> Self {
        let invocations_column = profile.columns.iter().position(|column| column.name == "Invocations");
        let mut graph = Self { has_root: profile.rows.keys().any(|path| path.len() > 1), ..Self::default() };
        for (path, values) in &profile.rows {
            let mut path: Vec<_> = path.iter().map(String::as_str).collect();
            if graph.has_root {
                path.insert(0, ROOT);
            }
            graph.add_path(&path, values, invocations_column.map_or(0, |column| values[column]));
        }
        graph
    }

    fn add_path(&mut self, path: &[&'a str], values: &[u64], invocations: u64) {
        add_values(self.own_costs.entry(path[path.len() - 1]).or_default(), values);
        add_values(&mut self.totals, values);
        let pairs: Vec<_> = path.windows(2).collect();
        for (depth, pair) in pairs.iter().enumerate() {
            let calls = self.calls.entry(pair[0]).or_default().entry(pair[1]).or_default();
            if depth + 1 == pairs.len() {
                calls.count += invocations;
            }
            // In a recursion, a cost goes under a call once, however often that call is on the path.
            if !pairs[..depth].contains(pair) {
                add_values(&mut calls.inclusive_costs, values);
            }
        }
    }
}

/// How the text refers to one function.
struct Mention {
    file: String,
    function: String,
    line: u32,
}

/// Numbers the files and the functions as they are first mentioned.
struct Names<'a> {
    profile: &'a Profile,
    working_folder: String,
    files: BTreeMap<String, usize>,
    functions: BTreeMap<String, usize>,
}

impl<'a> Names<'a> {
    fn new(profile: &'a Profile) -> Result<Self> {
        let working_folder = format!("{}/", std::env::current_dir()?.display());
        Ok(Self { profile, working_folder, files: BTreeMap::new(), functions: BTreeMap::new() })
    }

    fn mention(&mut self, symbol: &str) -> Mention {
        let function = self.profile.functions.get(symbol);
        let (file, line) = match function.and_then(|function| function.place.as_ref()) {
            Some(place) => (place.file.as_str(), place.line),
            None => ("???", 0),
        };
        // callgrind_annotate drops the working folder from a caller's file but not from a callee's, and would then see
        // two functions.
        let file = file.strip_prefix(&self.working_folder).unwrap_or(file);
        let name = function.map_or(symbol, |function| &function.demangled);
        Mention { file: numbered(&mut self.files, file), function: numbered(&mut self.functions, name), line }
    }
}

/// A name gets its number at every use, so that a name that starts with a bracket is not taken for a number.
fn numbered(numbers: &mut BTreeMap<String, usize>, name: &str) -> String {
    let next = numbers.len() + 1;
    let number = numbers.entry(name.into()).or_insert(next);
    format!("({number}) {}", name.replace(char::is_control, "?"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Function;

    #[test]
    fn a_function_that_is_called_and_also_starts_a_thread_has_a_call_for_each() {
        let rows = [("main", [1, 1]), ("main body", [20, 2]), ("body", [300, 3])];
        let rows = rows.map(|(path, values)| (path.split(' ').map(str::to_owned).collect(), values.into())).into();
        let functions = ["main", "body"].map(|name| (name.into(), Function { demangled: name.into(), place: None }));
        let profile = Profile {
            columns: ["Flops", "Invocations"].map(Column::of_text).into(),
            rows,
            functions: functions.into(),
        };
        let text = write(&profile, "app", &["invocations".into()]).unwrap();
        for call in ["body\ncalls=2 0\n0 20\n", "body\ncalls=3 0\n0 300\n", "main\ncalls=1 0\n0 21\n"] {
            assert!(text.contains(call), "{call} in {text}");
        }
    }
}
