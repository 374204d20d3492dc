//! `bf2cgrind`: the Callgrind profile format.

use crate::profile::{Profile, add, describe};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::fmt::Write;

/// A name is numbered at every use, so that one that starts with a bracket is not taken for a number.
#[derive(Default)]
struct Names(BTreeMap<String, usize>);

impl Names {
    fn write(&mut self, name: &str) -> String {
        let next = self.0.len() + 1;
        format!("({}) {}", self.0.entry(name.into()).or_insert(next), name.replace(char::is_control, "?"))
    }
}

/// Leaves out the `excluded` columns.
pub fn write(profile: &Profile, command: &str, excluded: &[String]) -> Result<String> {
    let is_column = |name: &String| profile.columns.iter().any(|column| column.eq_ignore_ascii_case(name));
    let is_kept = |column: &usize| !excluded.iter().any(|name| name.eq_ignore_ascii_case(&profile.columns[*column]));
    let kept: Vec<_> = (0..profile.columns.len()).filter(is_kept).collect();
    ensure!(
        excluded.iter().all(is_column) && !kept.is_empty(),
        "--exclude takes some of {}",
        profile.columns.join(", ")
    );
    let invocations = profile.columns.iter().position(|column| column == "Invocations");

    // Readers take a called function's inclusive cost from its calls alone, so what a thread starts with needs one too.
    let (root, has_paths) = (String::from("(threads)"), profile.rows.keys().any(|path| path.len() > 1));
    let (mut own, mut calls, mut totals) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, (u64, _)>>::new(), Vec::new());
    for (path, values) in &profile.rows {
        add(own.entry(&path[path.len() - 1]).or_default(), values);
        add(&mut totals, values);
        let path: Vec<_> = has_paths.then_some(&root).into_iter().chain(path).collect();
        for (depth, pair) in path.windows(2).enumerate() {
            let (count, inclusive) = calls.entry(pair[0]).or_default().entry(pair[1]).or_default();
            *count += invocations.filter(|_| depth + 2 == path.len()).map_or(0, |column| values[column]);
            // In a recursion, a cost is under a call once however often the call is on the path.
            if !path.windows(2).take(depth).any(|earlier| earlier == pair) {
                add(inclusive, values);
            }
        }
    }

    let costs = |values: &[u64]| kept.iter().map(|&column| format!(" {}", values[column])).collect::<String>();
    let mut text = format!(
        "# callgrind format\nversion: 1\ncreator: bf2cgrind\ncmd: {}\n",
        command.replace(char::is_control, "?")
    );
    let events: Vec<_> = kept.iter().map(|&column| &profile.columns[column]).collect();
    events.iter().try_for_each(|event| writeln!(text, "event: {} : {}", event.to_lowercase(), describe(event)))?;
    writeln!(text, "events:{}", events.iter().map(|event| format!(" {}", event.to_lowercase())).collect::<String>())?;
    writeln!(text, "summary:{}", costs(&totals))?;
    let (mut files, mut functions) = (Names::default(), Names::default());
    // callgrind_annotate drops this folder from a caller's file and not from a callee's, and then sees two functions.
    let here = format!("{}/", std::env::current_dir()?.display());
    let mut names_of = |name: &String| {
        let function = profile.functions.get(name);
        let (file, line) = function.and_then(|one| one.place.as_ref()).map_or(("???", 0), |(file, line)| (file, *line));
        let file = files.write(file.strip_prefix(&here).unwrap_or(file));
        (file, functions.write(function.map_or(name, |one| &one.demangled)), line)
    };
    for name in profile.functions.keys().chain(has_paths.then_some(&root)) {
        let (file, function, line) = names_of(name);
        writeln!(text, "\nfl={file}\nfn={function}")?;
        own.get(name).iter().try_for_each(|values| writeln!(text, "{line}{}", costs(values)))?;
        for (callee, (count, inclusive)) in calls.get(name).into_iter().flatten() {
            let (file, function, target) = names_of(callee);
            // Readers take a cost after no calls for the caller's own.
            writeln!(text, "cfi={file}\ncfn={function}\ncalls={} {target}\n{line}{}", count.max(&1), costs(inclusive))?;
        }
    }
    Ok(text)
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
        let profile =
            Profile { columns: vec!["Flops".into(), "Invocations".into()], rows, functions: functions.into() };
        let text = write(&profile, "app", &["invocations".into()]).unwrap();
        for call in ["body\ncalls=2 0\n0 20\n", "body\ncalls=3 0\n0 300\n", "main\ncalls=1 0\n0 21\n"] {
            assert!(text.contains(call), "{call} in {text}");
        }
    }
}
