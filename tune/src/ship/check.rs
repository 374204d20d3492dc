//! Builds the application from the shipped files, by the user's own build command.
//!
//! That command may call make and cmake in any way. make is told of the fragment by its environment. cmake has no such variable, so
//! a script stands in for it.

use super::make;
use super::shipment::{MAKE_FILE, Shipment};
use crate::duel::{Arena, KeptBuild};
use crate::stages::own_build::{Calls, OwnBuild};
use crate::stages::{Tuning, settings};
use anyhow::Result;
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::application::build::compiler_watcher;
use cere_pipeline::toolchain::Family;
use cere_pipeline::{Application, payloads};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// make looks in its own folder first, where an earlier shipment may lie. So the fragment is checked under another name.
const FRAGMENT_UNDER_CHECK: &str = "tuning-under-check.mk";
/// The user's build folder must not remember the file, which is gone after the check.
const INCLUDE_ONCE: &str = "include(\"${CMAKE_CURRENT_LIST_DIR}/tuning.cmake\")\nunset(CMAKE_PROJECT_INCLUDE CACHE)\n";

pub struct Check<'a> {
    pub arena: &'a mut Arena,
    pub own: &'a OwnBuild,
    pub tuning: &'a Tuning,
    /// This holds the shipped files.
    pub folder: &'a Path,
}

impl Check<'_> {
    /// Gives the fragment more variables if the usual ones do not reach every command. The inner error names a hot source that
    /// still lacks its flags, or whose command undoes one of them.
    pub fn build(&mut self, application: &mut Application, shipment: &Shipment) -> Result<Result<KeptBuild, PathBuf>> {
        let usual = self.build_once(application, &make::fragment(shipment, make::USUAL));
        if matches!(usual, Ok(Ok(_))) {
            return usual;
        }
        let fragment = make::fragment(shipment, make::WITH_COMPILERS);
        let build = match self.build_once(application, &fragment) {
            // The makefile's own compiler may be a wrapper with flags of its own, as MPI's is.
            Err(_) if shipment.other_compiler.is_some() => {
                Err(self.own.hot_sources.first().cloned().unwrap_or_default())
            }
            build => build?,
        };
        if build.is_ok() {
            std::fs::write(self.folder.join(MAKE_FILE), fragment)?;
        }
        Ok(build)
    }

    fn build_once(&mut self, application: &mut Application, fragment: &str) -> Result<Result<KeptBuild, PathBuf>> {
        std::fs::write(self.folder.join(FRAGMENT_UNDER_CHECK), fragment)?;
        let project = &application.context().project;
        // The user's sources stay as they are, so the compiler is told to read patched copies.
        let patches = Tuning { patches: self.tuning.patches.clone(), ..Tuning::default() }.for_build(project)?;
        let expected = Tuning { flags: self.tuning.flags.clone(), ..Tuning::default() }.for_build(project)?;
        let variables = self.variables()?;
        let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_os_str())).collect();
        let (build, commands) =
            self.arena.build(application, &patches, "Building from the shipped files", &variables)?;

        let calls = Calls::of(&commands);
        self.own.ensure_compiles_hot_sources(&calls)?;
        let lacks_flags = |source: &&PathBuf| {
            calls.of_source(source).iter().any(|call| {
                let words = Vec::from_iter(call.words_without(&[]).iter().map(|word| word.to_string_lossy().into()));
                let flags = expected.of_command(call.has_fortran(), std::slice::from_ref(source));
                settings::first_lost(&flags, &words).is_some()
            })
        };
        let lacks_compiler = |source: &&PathBuf| {
            let Some(other) = expected.compiler_of(false, std::slice::from_ref(source)) else { return false };
            let by_other =
                commands.iter().filter(|command| command.stock_compiler().map(Family::of) == Some(Family::of(other)));
            Calls::of(&Vec::from_iter(by_other.cloned())).of_source(source).is_empty()
        };
        Ok(self
            .own
            .hot_sources
            .iter()
            .find(|source| lacks_flags(source) || lacks_compiler(source))
            .map_or(Ok(build), |source| Err(source.clone())))
    }

    fn variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        let inherited = |name| std::env::var(name).unwrap_or_default();
        let folder = self.folder.to_string_lossy().replace('\\', r"\\").replace(' ', r"\ ").replace('$', "$$");
        let mut variables = vec![
            ("MAKEFILES", format!("{} {FRAGMENT_UNDER_CHECK}", inherited("MAKEFILES")).into()),
            ("MAKEFLAGS", format!("-I{folder} {}", inherited("MAKEFLAGS")).into()),
        ];
        if self.tuning.flags.other_compiler.is_some() {
            variables.push(compiler_watcher()?);
        }
        if let Ok(cmake) = which::which("cmake") {
            let programs = self.folder.join("programs");
            write_atomically(&programs.join("cmake"), 0o700, |file| file.write_all(include_bytes!("stand_in.sh")))?;
            std::fs::write(self.folder.join("once.cmake"), INCLUDE_ONCE)?;
            let mut search_path = vec![programs, payloads::wrappers_folder()?];
            search_path.extend(std::env::split_paths(&inherited("PATH")));
            variables.push(("PATH", std::env::join_paths(search_path)?));
            variables.push(("CERE_SHIP_FOLDER", self.folder.into()));
            variables.push(("CERE_SHIP_CMAKE", cmake.into()));
        }
        Ok(variables)
    }
}
