//! What the wrappers wrote in the last build. Without a clean command, removing that is what makes `make` compile again,
//! so it must be known after a kill, and after the project has moved.

use crate::project::{Project, remove_if_there};
use crate::stamps::Stamps;
use crate::{files, log, wrapper};
use anyhow::{Context, Result};
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Under `.cere`, while a build is under way or after one was cut off: the wrappers' list of their outputs.
const LIST: &str = "state/outputs";
/// Under `.cere`: all that the next build needs to know of the last.
pub const RECORDS: [&str; 3] = ["state/built", "state/home", LIST];

/// The working folder of the last build.
#[derive(Serialize, Deserialize)]
struct Home(OsString);
record!(Home, b"CEREHOME", "record of the working folder");

/// Where the project was at its last build, if that is not here.
pub fn moved_from(project: &Project) -> Result<Option<PathBuf>> {
    Ok(project.recall::<Home>("home")?.map(|home| PathBuf::from(home.0)).filter(|home| *home != project.folder))
}

/// Removes the last build's products: the `recorded` ones that are still as it left them, and those of one that was cut
/// off. In a copy of a project they are the copy's, and never the original's.
pub fn remove(project: &Project, recorded: &Stamps) -> Result<()> {
    let home = moved_from(project)?.unwrap_or(project.folder.clone());
    recorded.moved(&home, &project.folder).unchanged().try_for_each(remove_if_there)?;
    let here = |path: PathBuf| path.strip_prefix(&home).map_or(path.clone(), |rest| project.folder.join(rest));
    let listed = files::read_paths(&project.path(LIST)).into_iter().map(here);
    listed.filter(|path| path.is_file()).try_for_each(|path| remove_if_there(&path))
}

/// After cleaning: has the wrappers of the build in `scratch` list their outputs where a kill does not lose them.
pub fn start_list(project: &Project, scratch: &Path) -> Result<()> {
    let list = project.path(LIST);
    remove_if_there(&list)?;
    if let Some(home) = moved_from(project)? {
        log::info("Build", format_args!("The project was in {}, so everything is measured again", home.display()));
        project.forget("built")?;
    }
    project.remember("home", &Home(project.folder.clone().into()))?;
    std::os::unix::fs::symlink(list, scratch.join(wrapper::OUTPUTS)).context("cannot start the list of outputs")
}

/// Has the next build remove these products whatever their state, unless the list is closed first.
pub fn list(project: &Project, products: &[PathBuf]) -> Result<()> {
    let entry = |path: &PathBuf| [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
    let entries: Vec<_> = products.iter().flat_map(entry).collect();
    Ok(write_atomically(&project.path(LIST), 0o666, |file| file.write_all(&entries))?)
}

/// Once the products are recorded.
pub fn close_list(project: &Project) -> Result<()> {
    remove_if_there(&project.path(LIST))
}
