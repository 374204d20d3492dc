//! The files that the run command names. They count as inputs even if a program that we cannot watch is what reads them.

use crate::project::Project;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The files that any word of the run command could mean, once `~`, variables and wildcards are expanded: in the run's
/// folder, and in each folder that the command names, since it may `cd` there.
pub fn named_files(project: &Project) -> Vec<PathBuf> {
    let words = possible_names(&project.config.run_cmd, &project.run_folder);
    let named_folders = words.iter().map(|word| project.run_folder.join(word)).filter(|path| path.is_dir());
    let mut files = Vec::new();
    for folder in named_folders.chain([project.run_folder.clone()]) {
        let literal_folder = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
        for word in &words {
            let matches = glob::glob(&literal_folder.join(word).to_string_lossy());
            files.extend(matches.into_iter().flatten().flatten());
            files.push(folder.join(word));
        }
    }
    files.retain(|path| path.is_file() && *path != project.folder.join("cere.log"));
    files
}

/// The command's words, whole and cut at the signs that can stand before a file's name, with `~` and variables expanded.
fn possible_names(command: &str, folder: &Path) -> BTreeSet<String> {
    const SIGNS: [char; 10] = [' ', '=', '<', '>', '|', ';', '&', '(', ')', ','];
    let variable =
        |name: &str| if name == "PWD" { folder.to_str().map(str::to_owned) } else { std::env::var(name).ok() };
    let mut names = BTreeSet::new();
    for word in shlex::split(command).unwrap_or_else(|| vec![command.to_owned()]) {
        for part in word.split(SIGNS).chain([word.as_str()]).filter(|part| !part.is_empty()) {
            names.insert(shellexpand::full_with_context_no_errors(part, || variable("HOME"), variable).into_owned());
        }
    }
    names
}
