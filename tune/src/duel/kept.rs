//! Keeps the programs of a build, so that they can be run again without building again.

use super::builds::is_static_program;
use anyhow::{Context, Result};
use cere_pipeline::application::build::LastBuild;
use cere_pipeline::application::products;
use cere_pipeline::project::Project;
use cere_pipeline::system::files;
use object::{Object, ObjectKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use tempfile::TempDir;

#[derive(Clone)]
pub struct KeptBuild {
    /// The copy of each path is named by that path's position.
    folder: Rc<TempDir>,
    /// These are the executables and the shared libraries.
    pub(super) paths: Vec<PathBuf>,
    /// Two builds with the same hash are the same program.
    pub(super) code: blake3::Hash,
    pub(super) has_static_program: bool,
    pub(super) library: Option<PathBuf>,
}

impl KeptBuild {
    /// `made` has the files that the build has just written.
    pub(super) fn of(project: &Project, made: &[PathBuf]) -> Result<Self> {
        let folder = project.store.scratch()?;
        let mut paths = Vec::new();
        let mut code = blake3::Hasher::new();
        for path in made.iter().filter(|path| files::is_machine_code(path)) {
            let bytes = std::fs::read(path)?;
            if object::File::parse(&*bytes).is_ok_and(|file| file.kind() != ObjectKind::Relocatable) {
                let copied = std::fs::copy(path, folder.path().join(paths.len().to_string()));
                copied.with_context(|| format!("cannot keep a copy of {}", path.display()))?;
                code.update(&bytes);
                paths.push(path.clone());
            }
        }
        let has_static_program = paths.iter().any(|path| is_static_program(path));
        Ok(Self { folder: folder.into(), paths, code: code.finalize(), has_static_program, library: None })
    }

    /// Returns the same program with another `library` before its own. It can only be a challenger.
    pub fn with_library(&self, library: &Path) -> Self {
        let code = blake3::hash(format!("{} {library:?}", self.code).as_bytes());
        Self { code, library: Some(library.into()), ..self.clone() }
    }

    pub fn is_same_program(&self, other: &Self) -> bool {
        self.code == other.code
    }

    /// The objects stay those of the last build, so the next one is told to remove everything.
    pub(super) fn put_in_place(&self, project: &Project) -> Result<()> {
        products::list_all(project, &LastBuild::products(&project.store)?)?;
        for (position, path) in self.paths.iter().enumerate() {
            files::remove_if_there(path)?;
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let copied = std::fs::copy(self.folder.path().join(position.to_string()), path);
            copied.with_context(|| format!("cannot put {} back", path.display()))?;
        }
        Ok(())
    }
}
