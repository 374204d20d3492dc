//! What the user's own build already does for its hot files.

use super::features::Features;
use anyhow::{Result, ensure};
use cere_dumps_format::unit::Command;
use cere_pipeline::Context;
use cere_pipeline::steps::findings;
use cere_pipeline::system::files;
use cere_pipeline::toolchain::{Driver, Family};
use cere_pipeline::wrapper::arguments::Call;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The calls of a compiler that a build has made, for each source. The paths are absolute, and have no symbolic links.
pub struct Calls(BTreeMap<PathBuf, Vec<Call>>);

impl Calls {
    pub fn of(commands: &[Command]) -> Self {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for command in commands {
            let call = || Call::parse(&command.arguments);
            for source in call().sources().flat_map(|source| Path::new(&command.folder).join(source).canonicalize()) {
                calls.entry(source).or_default().push(call());
            }
        }
        Self(calls)
    }

    pub fn of_source(&self, source: &Path) -> &[Call] {
        self.0.get(source).map_or(&[], Vec::as_slice)
    }
}

/// Returns the end of the source's path, by which a shipped file finds it in any checkout.
pub fn shipped_name(project_folder: &Path, source: &Path) -> PathBuf {
    let source = project_folder.join(source);
    let shared = project_folder.iter().zip(&source).take_while(|(one, other)| one == other).count();
    source.iter().skip(shared).collect()
}

/// Lists the sources in which the profile has seen time. The paths are absolute, and have no symbolic links.
pub fn hot_sources(context: &Context) -> Result<BTreeSet<PathBuf>> {
    let stacks = findings::kept_profile(context)?.map(|profile| profile.value.stacks).unwrap_or_default();
    let regions: BTreeSet<_> = stacks.iter().flat_map(|stack| &stack.regions).collect();
    let units = regions.iter().flat_map(|&&region| Path::new(&context.catalogue[region].unit).canonicalize());
    // A library's function has that library in the place of a source.
    Ok(units.filter(|unit| !files::is_machine_code(unit)).collect())
}

pub struct OwnBuild {
    calls: Calls,
    pub hot_sources: BTreeSet<PathBuf>,
    /// This compiles a hot file. Behind a wrapper it is clang.
    pub compiler: PathBuf,
}

impl OwnBuild {
    pub fn of(hot_sources: BTreeSet<PathBuf>, commands: &[Command]) -> Result<Self> {
        ensure!(!hot_sources.is_empty(), "the run spends no time in code that the build compiles with gcc or clang");
        let is_hot = |command: &&Command| {
            Calls::of(std::slice::from_ref(command)).0.keys().any(|source| hot_sources.contains(source))
        };
        let compilers: BTreeSet<_> = commands.iter().filter(is_hot).filter_map(Command::stock_compiler).collect();
        let families: BTreeSet<_> = commands.iter().filter_map(Command::stock_compiler).map(Family::of).collect();
        ensure!(
            families.len() <= 1,
            "the build calls both gcc and clang, and no flags suit both: build with one of them"
        );
        let compiler = compilers.first().map_or_else(|| Driver::C.path(), |&compiler| Ok(compiler.into()))?;
        let own = Self { calls: Calls::of(commands), hot_sources, compiler };
        own.ensure_compiles_hot_sources(&own.calls)?;
        Ok(own)
    }

    /// What the hot files may ask of the processor.
    pub fn features_of_hot_files(&self) -> Result<Features> {
        Features::of_calls(&self.compiler, self.hot_calls())
    }

    /// What any file may ask of it.
    pub fn features(&self) -> Result<Features> {
        Features::of_calls(&self.compiler, self.calls.0.values().flatten())
    }

    /// An object that is left over from another build would make the times those of neither.
    pub fn ensure_compiles_hot_sources(&self, calls: &Calls) -> Result<()> {
        for source in &self.hot_sources {
            ensure!(
                !calls.of_source(source).is_empty(),
                "the build did not compile {} again: give a --clean-cmd that removes all that the build makes",
                source.display()
            );
        }
        Ok(())
    }

    fn hot_calls(&self) -> impl Iterator<Item = &Call> {
        self.hot_sources.iter().flat_map(|source| self.calls.of_source(source))
    }

    /// Whether `-O3` would change a hot file, and take nothing away.
    pub fn has_lower_level(&self) -> bool {
        let levels: Vec<_> = self.hot_calls().map(|call| call.last_flag(|flag| flag.starts_with("-O"))).collect();
        !levels.contains(&Some("-Ofast")) && levels.iter().any(|&level| level != Some("-O3"))
    }

    pub fn has_flag_like(&self, start: &str) -> bool {
        self.hot_calls().any(|call| call.last_flag(|flag| flag.starts_with(start)).is_some())
    }

    /// Whether the user lets the compiler reorder sums, so that any change to its vectors can round differently.
    pub fn may_reorder_sums(&self) -> bool {
        let flags = [
            "-Ofast",
            "-ffast-math",
            "-funsafe-math-optimizations",
            "-fassociative-math",
            "-ffp-model=fast",
            "-ffp-model=aggressive",
        ];
        flags.into_iter().any(|flag| self.has_flag_like(flag))
    }

    pub fn has_fortran(&self) -> bool {
        self.calls.0.values().flatten().any(Call::has_fortran)
    }

    /// Whether another compiler could take this source alone. It must be C, and must not bring a second OpenMP runtime.
    pub fn can_change_compiler_of(&self, project_folder: &Path, source: &Path) -> bool {
        let is_bound = |call: &Call| {
            call.links() || call.flags().any(|flag| flag.starts_with("-fopenmp") || flag.starts_with("-flto"))
        };
        source.extension() == Some("c".as_ref())
            && self.why_not_alone(project_folder, source).is_none()
            && !self.calls.of_source(source).iter().any(is_bound)
    }

    /// Says why a shipped file could not give flags to this source alone.
    pub fn why_not_alone(&self, project_folder: &Path, source: &Path) -> Option<String> {
        if self.calls.of_source(source).iter().any(|call| call.sources().count() > 1) {
            return Some("one command compiles it together with other files".into());
        }
        let name = shipped_name(project_folder, source);
        let namesake = self.calls.0.keys().find(|other| *other != source && other.ends_with(&name))?;
        Some(format!("the path of {} ends in the same way", namesake.display()))
    }
}
