//! One call of a compiler, from the arguments that a wrapper was given to the command that it runs.

use super::arguments::Call;
use super::planned::{self, plugin_flag};
use super::{fortran, stock};
use crate::payloads::Library;
use crate::toolchain::{self, Driver};
use anyhow::Result;
use cere_dumps_format::plan::BUILD_FOLDER;
use cere_footprint::COMPILER_WATCHER_VARIABLE;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What a side tool adds to the wrapper. It may take its own flags off the command line, and add flags and variables.
pub type Extension = fn(&mut Compilation) -> Result<()>;

/// Whether `cere` has started this build, and so has a plan for it.
pub fn is_in_planned_build() -> bool {
    std::env::var_os(BUILD_FOLDER).is_some()
}

/// A call of a compiler that can still be changed.
#[derive(Clone, Debug)]
pub struct Compilation {
    pub driver: Driver,
    pub arguments: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    /// Whether a build's plan may have the compiler load the main plugin.
    allows_main_plugin: bool,
}

impl Compilation {
    pub fn new(driver: Driver, arguments: Vec<OsString>) -> Self {
        Self { driver, arguments, variables: Vec::new(), allows_main_plugin: true }
    }

    /// Parses the arguments as they are now.
    pub fn call(&self) -> Call {
        Call::parse(&self.arguments)
    }

    /// Adds flags at the end, where they win over the user's and follow the objects. They go before a `--`, since
    /// everything after that is a file.
    pub fn add_flags(&mut self, flags: impl IntoIterator<Item = impl Into<OsString>>) {
        let end = self.arguments.iter().position(|word| word == "--").unwrap_or(self.arguments.len());
        self.arguments.splice(end..end, flags.into_iter().map(Into::into));
    }

    /// Sets a variable in the compiler's environment, which is where the plugin takes its options from.
    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    /// Has the compiler load a side tool's plugin. Plugins run in the order of these calls, and the main one runs last.
    pub fn load_plugin(&mut self, plugin: &Library) -> Result<()> {
        self.add_flags([plugin_flag(&plugin.unpack()?)]);
        Ok(())
    }

    /// Keeps the main plugin out of this compilation, for a side tool that measures the code as the user's build makes it.
    pub fn leave_out_main_plugin(&mut self) {
        self.allows_main_plugin = false;
    }

    pub fn extend(&mut self, extensions: &[Extension]) -> Result<()> {
        for extension in extensions {
            extension(self)?;
        }
        Ok(())
    }

    /// Returns the compiler's command, which follows the plan of the build that `cere` has started, if there is one.
    pub fn into_command(self) -> Result<Command> {
        let plan_folder = std::env::var_os(BUILD_FOLDER).map(PathBuf::from);
        self.into_command_with_plan(plan_folder.as_deref())
    }

    /// Returns the compiler's command, which follows the plan in `plan_folder`.
    pub fn into_command_with_plan(mut self, plan_folder: Option<&Path>) -> Result<Command> {
        let call = self.call();
        // CERE's makefiles compile Fortran with `cerec` too.
        let driver = if self.driver == Driver::C && call.has_fortran() { Driver::Fortran } else { self.driver };
        let compiler = driver.path()?;
        let mut command = Command::new(&compiler);
        command.envs(self.variables.drain(..)).env_remove(COMPILER_WATCHER_VARIABLE);

        let mut added = Vec::new();
        let mut removed = Vec::new();
        if call.links() && (driver == Driver::Fortran || fortran::needs_runtime(&call)) {
            if driver != Driver::Fortran {
                added.extend(toolchain::fortran_runtime(&compiler));
            }
            if fortran::asks_for_absent_gnu_runtime(&call, &compiler) {
                removed.push(fortran::GNU_RUNTIME);
            }
        }
        if let Some(folder) = plan_folder {
            let changes = planned::follow_plan(driver, &call, folder, self.allows_main_plugin, &mut command)?;
            added.extend(changes.added);
            removed.extend(changes.removed);
            if let Some(other) = changes.compiler {
                command = stock::unwatched(&other, Vec::new());
            }
        }

        // Removing a flag expands the response files, which are otherwise passed on as they are.
        if !removed.is_empty() {
            self.arguments = call.words_without(&removed);
        }
        self.add_flags(added);
        command.args(self.arguments);
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_add_their_flags_in_turn_and_before_the_files() {
        let mut compilation = Compilation::new(Driver::C, vec!["-g0".into(), "--".into(), "a.c".into()]);
        let first: Extension = |compilation| {
            compilation.add_flags(["-g"]);
            Ok(())
        };
        let second: Extension = |compilation| {
            compilation.add_flags(["-O2"]);
            Ok(())
        };
        compilation.extend(&[first, second]).unwrap();
        assert_eq!(compilation.arguments, ["-g0", "-g", "-O2", "--", "a.c"]);
    }
}
