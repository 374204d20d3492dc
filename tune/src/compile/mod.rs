//! Compiles a region's IR with a row's flags.
//!
//! clang ignores most of its flags when it is given IR. So it compiles a small C function instead, and the plugin puts
//! the region's IR into that module. That takes one process. A back end at another level takes a second one, and a
//! pipeline of passes takes `opt` in between.

mod checkout;
mod compiled_unit;
mod stock;
mod unit;
mod workspace;

pub use checkout::Checkout;
pub use compiled_unit::CompiledUnit;
pub use unit::{Complaint, UnitJob, UnitSource};

use anyhow::{Result, bail};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::record;
use cere_dumps_format::source::{PROBE_SOURCE, RECIPE, Recipe, Source};
use cere_pipeline::payloads::{self, Library};
use cere_pipeline::system::files;
use cere_pipeline::system::machine::CPU;
use cere_pipeline::toolchain::{self, Driver};
use cere_search::flags::Flags;
use cere_search::fusion;
use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use workspace::Workspace;

/// These are the files of one compilation.
const RECIPE_FILE: &str = "recipe";
const PROBE_FILE: &str = "probe.c";
const BITCODE_FILE: &str = "region.bc";
const OUTPUT_FILE: &str = "made";

const MAX_COMPILERS: usize = 8;

/// Returns how many compilers may run side by side.
pub(crate) fn compilers_at_once() -> usize {
    crate::usable_cores().min(MAX_COMPILERS)
}

/// What to make of the IR.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product<'a> {
    Object,
    /// An object that reports its stores.
    Reporting,
    /// An object that a side tool's plugin has changed, as a variable of the compiler's environment tells it to.
    Instrumented {
        plugin: &'a Path,
        variable: &'a str,
        value: &'a str,
    },
    Assembly,
}

/// What the compiler made, or why it made nothing. Flags that do not compile are a finding, and no error of ours.
pub type Compiled = Result<Vec<u8>, String>;

#[derive(Serialize, Deserialize)]
struct Cached(Vec<u8>);
record!(Cached, b"CEREVOBJ", "compiled variant");

pub struct Compiler {
    clang: PathBuf,
    plugin: PathBuf,
    fusion_plugin: Option<PathBuf>,
    identity: String,
    /// Listing them takes a process, which most rows do not need.
    llvm_options: OnceLock<BTreeSet<String>>,
}

impl Compiler {
    /// A build with stock compilers needs no clang, so its absence is no error yet.
    pub fn find() -> Result<Self> {
        let clang = Driver::C.path().unwrap_or(Driver::C.package().into());
        let identity = format!("{clang:?} {:?} {} {}", files::modified(&clang), payloads::HASH, *CPU);
        let plugin = payloads::PLUGIN.unpack()?;
        Ok(Self { clang, plugin, fusion_plugin: None, identity, llvm_options: OnceLock::new() })
    }

    /// Lets rows ask for branch fusion, whose pass is in `plugin`.
    pub fn with_fusion(mut self, plugin: &Library) -> Result<Self> {
        self.identity += &format!(" {}", plugin.hash);
        self.fusion_plugin = Some(plugin.unpack()?);
        Ok(self)
    }

    /// Returns a text that changes with the compiler, the plugins and, because of `-march=native`, the processor.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn parse(&self, cells: &Cells) -> Result<Flags, String> {
        Flags::parse(cells, &|name| self.llvm_options.get_or_init(|| self.list_llvm_options()).contains(name))
    }

    fn list_llvm_options(&self) -> BTreeSet<String> {
        let mut clang = Command::new(&self.clang);
        clang.args(["-cc1", "-mllvm", "--help-list-hidden"]).stdin(Stdio::null());
        clang.output().map(|help| option_names(&String::from_utf8_lossy(&help.stdout))).unwrap_or_default()
    }

    /// Works as [`Self::compile`] does, but takes the result from the folder `cache` if it is there.
    pub fn cached(&self, source: &Source, cells: &Cells, product: Product, cache: &Path) -> Result<Compiled> {
        let mut key = source.seal();
        key.extend(format!("{cells:?} {product:?} {}", self.identity).bytes());
        let path = cache.join(blake3::hash(&key).to_hex().as_str());
        if let Ok(Cached(bytes)) = Cached::load(&path) {
            return Ok(Ok(bytes));
        }
        let compiled = self.compile(source, cells, product)?;
        if let Ok(bytes) = &compiled {
            Cached(bytes.clone()).save(&path)?;
        }
        Ok(compiled)
    }

    pub fn compile(&self, source: &Source, cells: &Cells, product: Product) -> Result<Compiled> {
        let flags = match self.flags_of_variant(cells) {
            Ok(flags) => flags,
            Err(reason) => return Ok(Err(reason)),
        };
        let workspace = Workspace::new()?;
        recipe(source, &flags, product).save(&workspace.path(RECIPE_FILE))?;
        std::fs::write(workspace.path(PROBE_FILE), PROBE_SOURCE)?;

        for mut step in self.steps(source, &flags, product) {
            step.env(RECIPE, RECIPE_FILE);
            if let Product::Instrumented { variable, value, .. } = product {
                step.env(variable, value);
            }
            if let Err(reason) = workspace.run(&mut step)? {
                return Ok(Err(reason));
            }
        }
        let Ok(output) = std::fs::read(workspace.path(OUTPUT_FILE)) else {
            return Ok(Err("with these flags the compiler writes no code".into()));
        };
        if product != Product::Assembly && needs_support_library(&output, source) {
            return self.link_support_library(&workspace);
        }
        Ok(Ok(output))
    }

    /// Returns the region's IR as text.
    pub fn as_text(&self, source: &Source) -> Result<Vec<u8>> {
        let workspace = Workspace::new()?;
        std::fs::write(workspace.path(BITCODE_FILE), &source.ir)?;
        let mut clang = tool(&self.clang);
        clang.args(["-Xclang", "-disable-llvm-passes", "-fno-discard-value-names", "-emit-llvm", "-S", BITCODE_FILE]);
        if let Err(reason) = workspace.run(&mut clang)? {
            bail!("clang cannot read the region's IR: {reason}");
        }
        Ok(std::fs::read(workspace.path(BITCODE_FILE).with_extension("ll"))?)
    }

    fn flags_of_variant(&self, cells: &Cells) -> Result<Flags, String> {
        let flags = self.parse(cells)?;
        if let Some(flag) = flags.preprocessor.first() {
            return Err(format!("`{flag}` is for the preprocessor, and the region's saved IR is past that"));
        }
        if let Some(flag) = flags.changing_the_convention() {
            return Err(format!("`{flag}` changes the calling convention, so only a whole program can have it"));
        }
        if flags.fusion.is_some() && self.fusion_plugin.is_none() {
            return Err(format!("the pass for `{}` is not loaded: leave that flag out", fusion::FLAG));
        }
        Ok(flags)
    }

    /// Lists the commands that turn the recipe into the output file.
    fn steps(&self, source: &Source, flags: &Flags, product: Product) -> Vec<Command> {
        let mid_level = flags.mid_level.as_ref().or(source.flags.first()).map_or("-O2", String::as_str);
        let back_level = flags.back_level.as_deref().unwrap_or(mid_level);
        let kind_of_output = if product == Product::Assembly { "-S" } else { "-c" };
        let to_output = [kind_of_output, "-fno-verbose-asm", "-o", OUTPUT_FILE];

        let mut front_end = self.clang_at(mid_level, source, flags);
        for plugin in self.plugins(flags, product) {
            let mut flag = OsString::from("-fpass-plugin=");
            flag.push(plugin);
            front_end.arg(flag);
        }
        front_end.arg(PROBE_FILE);
        if let Some(technique) = flags.fusion {
            front_end.env(fusion::TECHNIQUE_VARIABLE, technique);
        }
        if flags.pipeline.is_none() && is_same_to_back_end(mid_level, back_level) {
            front_end.args(to_output);
            return vec![front_end];
        }

        front_end.args(["-Xclang", "-disable-O0-optnone", "-emit-llvm", "-c", "-o", BITCODE_FILE]);
        let mut steps = vec![front_end];
        if let Some(pipeline) = &flags.pipeline {
            let mut optimiser = self.opt();
            optimiser.arg(format!("-passes={pipeline}")).args(&flags.llvm);
            steps.push(optimiser);
            // clang has stopped before its own optimiser, at whose end it would have fused.
            if let (Some(technique), Some(plugin)) = (flags.fusion, &self.fusion_plugin) {
                let mut fuser = self.opt();
                fuser.arg("-load-pass-plugin").arg(plugin).arg(format!("-passes={}<{technique}>", fusion::PASS));
                steps.push(fuser);
            }
        }
        let mut back_end = self.clang_at(back_level, source, flags);
        back_end.args(["-Xclang", "-disable-llvm-passes", BITCODE_FILE]).args(to_output);
        steps.push(back_end);
        steps
    }

    /// Lists the plugins in the order in which they must be loaded.
    fn plugins<'a>(&'a self, flags: &Flags, product: Product<'a>) -> Vec<&'a Path> {
        let mut plugins = Vec::new();
        if flags.fusion.is_some() {
            plugins.extend(self.fusion_plugin.as_deref());
        }
        plugins.push(&self.plugin);
        if let Product::Instrumented { plugin, .. } = product {
            plugins.push(plugin);
        }
        plugins
    }

    fn clang_at(&self, level: &str, source: &Source, flags: &Flags) -> Command {
        let mut clang = tool(&self.clang);
        // The level goes first, in place of the application's: to clang 19 a later one takes back `-fno-vectorize`.
        clang.arg(level).args(source.flags.iter().skip(1));
        clang.args(flags.clang.iter().flat_map(|flag| toolchain::spelling(flag)));
        clang.args(flags.llvm.iter().flat_map(|option| ["-mllvm", option]));
        clang.args(["-fno-discard-value-names", "-fno-crash-diagnostics", "-Qunused-arguments"]);
        clang
    }

    /// Makes a command that changes the bitcode in place.
    fn opt(&self) -> Command {
        let mut opt = tool(&self.clang.with_file_name("opt"));
        opt.args([BITCODE_FILE, "-o", BITCODE_FILE]);
        opt
    }

    fn link_support_library(&self, workspace: &Workspace) -> Result<Compiled> {
        let mut linker = tool(&self.clang);
        linker.args(["-r", "-nostdlib", OUTPUT_FILE, "-lgcc", "-o", "linked"]);
        if let Err(reason) = workspace.run(&mut linker)? {
            return Ok(Err(reason));
        }
        Ok(Ok(std::fs::read(workspace.path("linked"))?))
    }
}

/// Makes a command that inherits no orders for the compiler or its plugins. A hybrid build compiles its regions from
/// inside the application's own compiler, whose settings are not meant for them.
fn tool(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("CCC_OVERRIDE_OPTIONS");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CERE_") {
            command.env_remove(name);
        }
    }
    command
}

fn recipe(source: &Source, flags: &Flags, product: Product) -> Recipe {
    Recipe {
        ir: source.ir.clone(),
        sets_processor: flags.has("-march="),
        sets_tuning: flags.has("-mtune="),
        restores_exact_math: flags.restores_exact_math(),
        reports_stores: product == Product::Reporting,
        stop_at: flags.pipeline.is_some().then(|| BITCODE_FILE.into()),
    }
}

/// The back end knows no levels for size, and takes them for `-O2`.
fn is_same_to_back_end(level: &str, other: &str) -> bool {
    level.replace(['s', 'z'], "2") == other.replace(['s', 'z'], "2")
}

/// Reads the options that a row may give to LLVM from its help text.
fn option_names(help: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for option in help.lines().filter_map(|line| line.strip_prefix("  -")) {
        let name = option.trim_start_matches('-').split([' ', '=', '[']).next().unwrap_or_default();
        // These would end the compiler without any code, or are meant for clang.
        if !name.starts_with("help") && !["version", "ffast-math"].contains(&name) {
            names.insert(name.to_owned());
        }
    }
    names
}

/// Tells whether the back end has called for a helper of its own, such as `__powidf2`, which no shared library need have.
fn needs_support_library(object: &[u8], source: &Source) -> bool {
    let Ok(file) = object::File::parse(object) else { return false };
    let is_helper = |name: &str| {
        name.starts_with("__")
            && !["__stack_chk", "__cere_", "__start_", "__stop_"].iter().any(|prefix| name.starts_with(prefix))
            && !source.symbols.iter().any(|symbol| symbol.name == name)
    };
    file.symbols().any(|symbol| symbol.is_undefined() && symbol.name().is_ok_and(is_helper))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn llvms_options_are_read_from_its_help_without_those_that_compile_nothing() {
        let help = "OPTIONS:\n  --misched=<value>  - A scheduler\n    =ilpmax  - A value\n  -x[=<n>]\n  --help-list\n  --version\n";
        assert_eq!(Vec::from_iter(option_names(help)), ["misched", "x"]);
    }
}
