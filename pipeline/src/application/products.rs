//! Keeps track of the *products*: the files that the wrappers wrote in the last build.
//!
//! Without a clean command, removing those is what makes `make` compile again. So they must be known after a kill, and after
//! the project has moved. While a build is under way the wrappers append to a list in the store, which a record replaces
//! when the build has ended.

use crate::project::Project;
use crate::store::{RecordName, Slot, Store};
use crate::system::files;
use crate::system::stamps::Stamps;
use crate::wrapper;
use anyhow::{Context, Result};
use cere_console::log;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The project's folder at the time of the last build.
#[derive(Serialize, Deserialize)]
pub struct Home(OsString);
record!(Home, b"CEREHOME", "record of the working folder");

impl Home {
    fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Home)
    }
}

/// Where the project was at its last build, if that is not here.
pub(crate) fn moved_from(project: &Project) -> Result<Option<PathBuf>> {
    let home = Home::slot(&project.store).load()?;
    Ok(home.map(|home| PathBuf::from(home.0)).filter(|home| *home != project.folder))
}

/// Removes the last build's products: the `recorded` ones that are still as it left them, and those of one that was cut
/// off. In a copy of a project they are the copy's, and never the original's.
pub(super) fn remove(project: &Project, recorded: &Stamps) -> Result<()> {
    let home = moved_from(project)?.unwrap_or(project.folder.clone());
    for path in recorded.moved(&home, &project.folder).unchanged() {
        files::remove_if_there(path)?;
    }
    for listed in files::read_paths(&project.store.list_of_outputs()) {
        let path = listed.strip_prefix(&home).map_or(listed.clone(), |rest| project.folder.join(rest));
        if path.is_file() {
            files::remove_if_there(&path)?;
        }
    }
    Ok(())
}

/// Has the wrappers of the build in `scratch` list their outputs where a kill does not lose them. Call it after cleaning.
pub(super) fn start_list(project: &Project, scratch: &Path) -> Result<()> {
    let store = &project.store;
    close_list(project)?;
    if let Some(home) = moved_from(project)? {
        log::info("Build", format_args!("The project was in {}, so everything is measured again", home.display()));
        files::remove_if_there(&store.record_file(RecordName::LastBuild))?;
    }
    Home::slot(store).save(&Home(project.folder.clone().into()))?;
    std::os::unix::fs::symlink(store.list_of_outputs(), scratch.join(wrapper::OUTPUTS))
        .context("cannot start the list of outputs")
}

/// Has the next build remove these products whatever their state, unless the list is closed first.
pub fn list(project: &Project, products: &[PathBuf]) -> Result<()> {
    let entries: Vec<_> = products.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
    Ok(write_atomically(&project.store.list_of_outputs(), 0o666, |file| file.write_all(&entries))?)
}

/// Has the next build remove the `last` one's products, even if other files are put in their places meanwhile.
pub fn list_all(project: &Project, last: &Stamps) -> Result<()> {
    let mut products = BTreeSet::from_iter(files::read_paths(&project.store.list_of_outputs()));
    products.extend(last.unchanged().map(Path::to_owned));
    list(project, &Vec::from_iter(products))
}

/// Call it once the products are recorded.
pub fn close_list(project: &Project) -> Result<()> {
    files::remove_if_there(&project.store.list_of_outputs())
}
