//! Compiles a region's IR with a row's flags.
//!
//! clang compiles a small C function, into whose module the plugin puts the IR. That is one process. A back end at
//! another level takes a second, and a pipeline of passes takes `opt` in between.

use crate::machine::CPU;
use crate::payloads;
use crate::toolchain::{Driver, LLVM_MAJOR};
use anyhow::{Context, Result, bail};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{BUILD_FOLDER, Cells};
use cere_dumps_format::record;
use cere_dumps_format::source::{PROBE_SOURCE, RECIPE, Recipe, Source};
use cere_tune::flags::Flags;
use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const MAX_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product<'a> {
    Object,
    /// An object that reports its stores.
    Reporting,
    /// An object with Byfl's counters, under these options, one a line.
    Counting(&'a str),
    Assembly,
}

/// What the compiler made, or why it made nothing.
pub type Compiled = Result<Vec<u8>, String>;

#[derive(Serialize, Deserialize)]
struct Cached(Vec<u8>);
record!(Cached, b"CEREVOBJ", "compiled variant");

pub struct Compiler {
    clang: PathBuf,
    plugin: PathBuf,
    /// Changes with the compiler, the plugin and, for `-march=native`, the processor.
    pub identity: String,
    llvm_options: OnceLock<BTreeSet<String>>,
}

impl Compiler {
    pub fn find() -> Result<Self> {
        let clang = Driver::C.path()?;
        let identity = format!("{clang:?} {:?} {} {}", clang.metadata()?.modified()?, payloads::HASH, *CPU);
        Ok(Self { clang, plugin: payloads::PLUGIN.unpack()?, identity, llvm_options: OnceLock::new() })
    }

    pub fn parse(&self, cells: &Cells) -> Result<Flags, String> {
        let list = || {
            let help =
                Command::new(&self.clang).args(["-cc1", "-mllvm", "--help-list-hidden"]).stdin(Stdio::null()).output();
            let help = help.map(|help| String::from_utf8_lossy(&help.stdout).into_owned()).unwrap_or_default();
            let name = |line: &str| {
                Some(line.strip_prefix("  -")?.trim_start_matches('-').split([' ', '=', '[']).next()?.into())
            };
            help.lines()
                .filter_map(name)
                .filter(|name: &String| {
                    !name.starts_with("help") && !["version", "ffast-math"].contains(&name.as_str())
                })
                .collect()
        };
        Flags::parse(cells, &|name| self.llvm_options.get_or_init(list).contains(name))
    }

    /// As [`Self::compile`], from `cache` if it is there.
    pub fn cached(&self, source: &Source, cells: &Cells, product: Product, cache: &Path) -> Result<Compiled> {
        let key = [source.seal(), format!("{cells:?} {product:?} {}", self.identity).into_bytes()].concat();
        let path = cache.join(blake3::hash(&key).to_hex().as_str());
        if let Ok(Cached(bytes)) = Cached::load(&path) {
            return Ok(Ok(bytes));
        }
        let compiled = self.compile(source, cells, product)?;
        compiled.iter().try_for_each(|bytes| Cached(bytes.clone()).save(&path))?;
        Ok(compiled)
    }

    pub fn compile(&self, source: &Source, cells: &Cells, product: Product) -> Result<Compiled> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let flags = match self.parse(cells) {
            Ok(flags) => flags,
            Err(reason) => return Ok(Err(reason)),
        };
        if let Some(flag) = flags.changing_the_convention() {
            return Ok(Err(format!("`{flag}` changes the calling convention, so only a whole program can have it")));
        }
        let recipe = Recipe {
            ir: source.ir.clone(),
            sets_processor: flags.has("-march="),
            sets_tuning: flags.has("-mtune="),
            restores_exact_math: flags.restores_exact_math(),
            reports_stores: product == Product::Reporting,
            stop_at: flags.pipeline.as_ref().map(|_| "region.bc".into()),
        };
        recipe.save(&folder.path().join("recipe"))?;
        std::fs::write(folder.path().join("probe.c"), PROBE_SOURCE)?;
        for mut step in self.steps(source, &flags, product) {
            if let Product::Counting(options) = product {
                step.env(cere_count::PLUGIN_OPTIONS, options);
            }
            if let Some(reason) = complaint(step.env(RECIPE, "recipe"), folder.path())? {
                return Ok(Err(reason));
            }
        }
        let Ok(made) = std::fs::read(folder.path().join("made")) else {
            return Ok(Err("with these flags the compiler writes no code".into()));
        };
        if product == Product::Assembly || !needs_support_library(&made, source) {
            return Ok(Ok(made));
        }
        let linked =
            complaint(self.command().args(["-r", "-nostdlib", "made", "-lgcc", "-o", "linked"]), folder.path())?;
        Ok(if let Some(reason) = linked { Err(reason) } else { Ok(std::fs::read(folder.path().join("linked"))?) })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.clang);
        // A hybrid build's own settings are not for its regions.
        command.env_remove(BUILD_FOLDER).env_remove("CCC_OVERRIDE_OPTIONS").env_remove(cere_count::PLUGIN_OPTIONS);
        cere_fuse::VARIABLES.into_iter().for_each(|name| _ = command.env_remove(name));
        command
    }

    fn steps(&self, source: &Source, flags: &Flags, product: Product) -> Vec<Command> {
        let mid_level = flags.mid_level.as_ref().or(source.flags.first()).map_or("-O2", String::as_str);
        let back_level = flags.back_level.as_deref().unwrap_or(mid_level);
        let clang = |level: &str| {
            let mut command = self.command();
            // The level goes first, in place of the application's: to clang 19 a later one takes back `-fno-vectorize`.
            command
                .arg(level)
                .args(source.flags.iter().skip(1))
                .args(flags.clang.iter().flat_map(|flag| crate::toolchain::spelling(flag)))
                .args(flags.llvm.iter().flat_map(|option| ["-mllvm", option]));
            command.args(["-fno-discard-value-names", "-fno-crash-diagnostics", "-Qunused-arguments"]);
            command
        };
        let last = [if product == Product::Assembly { "-S" } else { "-c" }, "-fno-verbose-asm", "-o", "made"];

        let mut front = clang(mid_level);
        let mut plugin = std::ffi::OsString::from("-fpass-plugin=");
        plugin.push(&self.plugin);
        front.arg(plugin).arg("probe.c").envs(flags.fusion.map(|one| (cere_fuse::TECHNIQUE, one.name())));
        // The back end knows no levels for size.
        if flags.pipeline.is_none() && mid_level.replace(['s', 'z'], "2") == back_level.replace(['s', 'z'], "2") {
            front.args(last);
            return vec![front];
        }
        front.args(["-Xclang", "-disable-O0-optnone", "-emit-llvm", "-c", "-o", "region.bc"]);
        let optimiser = flags.pipeline.as_ref().map(|pipeline| {
            let mut opt = Command::new(self.clang.with_file_name("opt"));
            opt.arg(format!("-passes={pipeline}")).args(&flags.llvm).args(["region.bc", "-o", "region.bc"]);
            opt
        });
        let fuser = flags.fusion.filter(|_| optimiser.is_some()).map(|technique| {
            let mut opt = Command::new(self.clang.with_file_name("opt"));
            opt.arg("-load-pass-plugin").arg(&self.plugin).args(["region.bc", "-o", "region.bc"]);
            opt.arg(format!("-passes={}<{}>", cere_fuse::PASS, technique.name()));
            opt
        });
        let mut back = clang(back_level);
        back.args(["-Xclang", "-disable-llvm-passes", "region.bc"]).args(last);
        [Some(front), optimiser, fuser, Some(back)].into_iter().flatten().collect()
    }

    pub fn as_text(&self, source: &Source) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("region.bc"), &source.ir)?;
        let flags = ["-Xclang", "-disable-llvm-passes", "-fno-discard-value-names", "-emit-llvm", "-S", "region.bc"];
        if let Some(reason) = complaint(self.command().args(flags), folder.path())? {
            bail!("clang cannot read the region's IR: {reason}");
        }
        Ok(std::fs::read(folder.path().join("region.ll"))?)
    }
}

/// Whether the back end has called for a helper of its own, such as `__powidf2`, which no shared library need have.
fn needs_support_library(object: &[u8], source: &Source) -> bool {
    let is_helper = |name: &str| {
        let is_known = source.symbols.iter().any(|symbol| symbol.name == name);
        name.starts_with("__")
            && !["__stack_chk", "__cere_", "__start_", "__stop_"].iter().any(|own| name.starts_with(own))
            && !is_known
    };
    let file = object::File::parse(object);
    file.is_ok_and(|file| file.symbols().any(|symbol| symbol.is_undefined() && symbol.name().is_ok_and(is_helper)))
}

/// Runs one step. If it fails: the line of its output that says why.
fn complaint(step: &mut Command, folder: &Path) -> Result<Option<String>> {
    let log = std::fs::File::create(folder.join("log"))?;
    crate::guard::tie(step);
    let mut child = match step.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn() {
        Ok(child) => child,
        Err(error) => {
            let tool = step.get_program().display();
            return Ok(Some(format!("cannot run {tool} ({error}): install llvm-{LLVM_MAJOR} and clang-{LLVM_MAJOR}")));
        }
    };
    let started = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        } else if started.elapsed() > MAX_TIME {
            child.kill().and_then(|()| child.wait())?;
            return Ok(Some(format!("the compiler did not finish in {} s", MAX_TIME.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    // Ctrl-C reaches the compiler too, and is no verdict on the flags.
    if std::os::unix::process::ExitStatusExt::signal(&status).is_some_and(|signal| [2, 9, 15].contains(&signal)) {
        bail!("the compiler was stopped ({status})");
    }
    let said = String::from_utf8_lossy(&std::fs::read(folder.join("log"))?).into_owned();
    let mut lines = said.lines().filter(|line| {
        !line.trim().is_empty() && !["warning:", "PLEASE submit"].iter().any(|noise| line.contains(noise))
    });
    let reason =
        lines.next().map_or_else(|| format!("the compiler failed ({status})"), |line| line.chars().take(300).collect());
    Ok((!status.success()).then_some(reason))
}
