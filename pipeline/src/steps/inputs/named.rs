//! The files that the run command names. They count as inputs even if a program that we cannot watch is what reads them.

use crate::project::Project;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The files that any word of the run command could mean, once `~`, variables and wildcards are expanded: in the run's
/// folder, and in each folder that the command names, since it may `cd` there.
pub fn named_files(project: &Project) -> Vec<PathBuf> {
    let (command, folder) = (&project.config.run_cmd, &project.run_folder);
    let words = shlex::split(command).unwrap_or_else(|| vec![command.clone()]);
    let parts = words
        .iter()
        .flat_map(|word| word.split([' ', '=', '<', '>', '|', ';', '&', '(', ')', ',']).chain([word.as_str()]));
    let variable =
        |name: &str| if name == "PWD" { folder.to_str().map(str::to_owned) } else { std::env::var(name).ok() };
    let expand =
        |part: &str| shellexpand::full_with_context_no_errors(part, || variable("HOME"), variable).into_owned();
    let parts: BTreeSet<_> = parts.filter(|part| !part.is_empty()).map(expand).collect();

    let folders = parts.iter().map(|part| folder.join(part)).filter(|path| path.is_dir()).chain([folder.clone()]);
    let matches = |(folder, part): (PathBuf, &String)| {
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(part);
        glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().chain([folder.join(part)])
    };
    let candidates = folders.flat_map(|folder| parts.iter().map(move |part| (folder.clone(), part))).flat_map(matches);
    candidates.filter(|path| path.is_file() && *path != project.folder.join("cere.log")).collect()
}
