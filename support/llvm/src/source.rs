//! Which source file a module was compiled from.

use crate::handles::Module;
use std::path::{Path, PathBuf};

/// The path without symbolic links. A file that does not exist only gets the working folder put before it.
pub fn absolute_path(path: &Path) -> String {
    let resolved = path.canonicalize().or_else(|_| std::path::absolute(path));
    resolved.as_deref().unwrap_or(path).to_string_lossy().into()
}

impl Module {
    /// The source file as the compiler's command line spelt it. `typed_sources` has that command's files, one a line.
    ///
    /// flang does not put the spelling into the module, so we look for the file that a function's debug information names.
    pub fn source_as_typed(self, typed_sources: &str) -> String {
        let own = self.source_file();
        if typed_sources.lines().any(|source| source == own) {
            return own;
        }
        let functions = self.definitions().into_iter();
        let files: Vec<PathBuf> = functions.filter_map(|function| Some(function.scope()?.file()?.path())).collect();
        let is_here = |source: &Path| {
            files
                .iter()
                .any(|file| file.file_name() == source.file_name() && absolute_path(file) == absolute_path(source))
        };
        typed_sources.lines().find(|source| is_here(Path::new(source))).map_or(own, str::to_owned)
    }
}
