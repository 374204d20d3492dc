//! Compiles CUDA with clang: the device's side through the plugin, and the host's against the stand-in runtime.

use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::kernel::{DeviceCode, Kernel, REQUEST_FILE, Request};
use cere_pipeline::toolchain::Driver;
use cere_pipeline::{files, payloads, shell};
use clap::Args;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const HEADERS: [(&str, &str); 4] = [
    ("cuda_runtime.h", include_str!("cuda/cuda_runtime.h")),
    ("cere_device.h", include_str!("cuda/cere_device.h")),
    ("cere_textures.h", include_str!("cuda/cere_textures.h")),
    ("vector_types.h", include_str!("cuda/vector_types.h")),
];
/// What these would declare is in `cuda_runtime.h`.
const ALIASES: [&str; 10] = [
    "builtin_types.h",
    "cuda.h",
    "cuda_profiler_api.h",
    "cuda_runtime_api.h",
    "device_atomic_functions.h",
    "device_functions.h",
    "device_launch_parameters.h",
    "driver_types.h",
    "math_functions.h",
    "vector_functions.h",
];
/// With no toolkit to go by, clang would assume a version of PTX that no recent GPU has.
const PTX: &str = if cere_pipeline::toolchain::IS_LLVM_19 { "+ptx85" } else { "+ptx88" };
/// Errors to clang, in code that nvcc and gcc have long accepted.
const TOLERATED: [&str; 7] = [
    "c++11-narrowing",
    "implicit-function-declaration",
    "implicit-int",
    "int-conversion",
    "register",
    "reserved-user-defined-literal",
    "return-mismatch",
];
const MESSAGE_LINES: usize = 30;

#[derive(Args)]
pub struct Flags {
    /// Look for headers here too
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<OsString>,
    /// Any other flag for clang, such as --clang-flag=-std=c++20
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    clang_flag: Vec<OsString>,
    /// The GPU to compile for, which sets __CUDA_ARCH__
    #[arg(long, default_value = "sm_75")]
    arch: String,
    /// The CUDA toolkit whose headers to use [default: CUDA_PATH, or one that clang finds]
    #[arg(long, value_name = "DIR")]
    cuda_path: Option<PathBuf>,
    /// Use cere's own CUDA headers even if there is a toolkit
    #[arg(long, conflicts_with = "cuda_path")]
    no_toolkit: bool,
}

pub struct Compiler<'a> {
    flags: &'a Flags,
    clang: PathBuf,
    toolkit: Option<PathBuf>,
    folder: tempfile::TempDir,
}

fn prefixed(prefix: &str, rest: impl AsRef<std::ffi::OsStr>) -> OsString {
    [prefix.as_ref(), rest.as_ref()].into_iter().collect()
}

fn has_extension(file: &Path, any_of: &[&str]) -> bool {
    file.extension().is_some_and(|extension| any_of.iter().any(|one| extension == *one))
}

pub fn is_cuda(file: &Path) -> bool {
    has_extension(file, &["cu", "CU"])
}

/// Editors that format CUDA as C++ write `kernel << <1, 32 >> >()`, which nvcc takes and clang does not.
fn with_launches_closed_up(mut source: Vec<u8>) -> Option<Vec<u8>> {
    let is_launch = |&at: &usize| !source[..at].trim_ascii_end().ends_with(b"operator");
    let starts: Vec<_> = memchr::memmem::find_iter(&source, "<< <").filter(is_launch).collect();
    for &start in &starts {
        source[start..start + 4].copy_from_slice(b"<<< ");
        let statement = source[start..].split_mut(|&byte| byte == b';').next()?;
        if let Some(end) = memchr::memmem::find(statement, b">> >") {
            statement[end..end + 4].copy_from_slice(b" >>>");
        }
    }
    (!starts.is_empty()).then_some(source)
}

/// Returns what it said on standard error.
fn finish(command: &mut Command, doing: &str) -> Result<String> {
    let output = shell::finish(command.stdout(Stdio::null()).stderr(Stdio::piped()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let start: String = said.lines().take(MESSAGE_LINES).map(|line| format!("\n    {line}")).collect();
    ensure!(output.status.success(), "clang could not {doing}:{start}");
    Ok(said.into())
}

impl<'a> Compiler<'a> {
    pub fn new(flags: &'a Flags) -> Result<Self> {
        let (clang, folder) = (Driver::Cxx.path()?, tempfile::tempdir().context("cannot create a temporary folder")?);
        let mut toolkit = None;
        if !flags.no_toolkit {
            let from_variable = || std::env::var_os("CUDA_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
            let named = flags.cuda_path.clone().or_else(from_variable);
            let option = named.iter().map(|path| prefixed("--cuda-path=", path));
            let said = finish(Command::new(&clang).args(["-v", "-nocudalib"]).args(option), "start")?;
            let found =
                said.lines().find_map(|line| line.strip_prefix("Found CUDA installation: ")?.rsplit_once(", version"));
            toolkit = found.map(|(path, _)| PathBuf::from(path));
            if let Some(named) = named.filter(|_| toolkit.is_none()) {
                anyhow::bail!(
                    "{} is no CUDA toolkit: name another with --cuda-path, or add --no-toolkit",
                    named.display()
                );
            }
        }
        let compiler = Self { flags, clang, toolkit, folder };
        for (name, text) in HEADERS.into_iter().chain(ALIASES.map(|name| (name, "#include <cuda_runtime.h>\n"))) {
            files::write_text(&compiler.path("include").join(name), text)?;
        }
        Ok(compiler)
    }

    /// In a folder that is removed with this.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.clang);
        command.args(["-w", "-ferror-limit=5"]).args(TOLERATED.map(|error| format!("-Wno-{error}")));
        command.args(self.flags.include.iter().map(|folder| prefixed("-I", folder)));
        command.args(self.flags.define.iter().map(|definition| prefixed("-D", definition)));
        command.arg("-isystem").arg(self.toolkit.as_deref().unwrap_or(self.folder.path()).join("include"));
        command
    }

    fn cuda_command(&self, side: &str, file: &Path) -> Result<Command> {
        let mut command = self.command();
        command.args(["-x", "cuda", side, "-nocudalib"]).arg(format!("--cuda-gpu-arch={}", self.flags.arch));
        match &self.toolkit {
            Some(toolkit) => command.arg(prefixed("--cuda-path=", toolkit)),
            None => command
                .args(["-nocudainc", "--cuda-path=/nonexistent", "-include", "cere_device.h"])
                .arg(format!("--cuda-feature={PTX}")),
        };
        // Without the toolkit's library clang does not pass on its version, which selects how kernels are launched.
        command.args(["-Xclang", "-target-sdk-version=12.0"]).args(&self.flags.clang_flag);
        if let Some(mended) = with_launches_closed_up(std::fs::read(file)?) {
            std::fs::write(self.path("mended.cu"), mended)?;
            let pair =
                [Path::new(".").join(file), self.path("mended.cu")].map(PathBuf::into_os_string).join(";".as_ref());
            command.args(["-Xclang", "-remap-file", "-Xclang"]).arg(pair);
        }
        Ok(command)
    }

    /// The kernels in a file, and the IR whose blocks they describe.
    pub fn kernels(&self, file: &Path) -> Result<(Vec<Kernel>, String)> {
        let (request, output, ir) = (self.path("request"), self.path("kernels"), self.path("device.ll"));
        let resources = self.clang.canonicalize()?.ancestors().nth(2).map(|llvm| llvm.join("lib/clang"));
        let headers = self.toolkit.iter().map(|toolkit| toolkit.join("include"));
        let libraries = ["/usr/include", "/usr/lib"].map(PathBuf::from).into_iter().chain(resources).chain(headers);
        let library_folders = libraries.filter_map(|folder| folder.canonicalize().ok()).collect();
        Request { output: output.clone(), library_folders }.save(&request)?;

        let mut command = self.cuda_command("--cuda-device-only", file)?;
        if has_extension(file, &["ll", "bc"]) {
            command = Command::new(&self.clang);
            command.args(["-w", "-x", "ir", "--target=nvptx64-nvidia-cuda", "-nogpulib"]).args([
                "-Xclang",
                "-target-feature",
                "-Xclang",
                PTX,
            ]);
        }
        command
            .args(["-O0", "-g", "-fstandalone-debug", "-fno-discard-value-names", "-S", "-emit-llvm", "-o"])
            .arg(&ir);
        command.arg(prefixed("-fpass-plugin=", payloads::PLUGIN.unpack()?)).arg(Path::new(".").join(file));
        // Our headers pass for the system's, in this run and when the IR is read again.
        command.arg(
            [prefixed("-fdebug-prefix-map=", self.path("include")), "/usr/include/cere".into()].join("=".as_ref()),
        );
        command.env(REQUEST_FILE, request).env_remove(cere_dumps_format::plan::BUILD_FOLDER);
        finish(&mut command, &format!("compile {}", file.display()))?;
        Ok((DeviceCode::load(&output)?.kernels, files::read_text(&ir)?))
    }

    /// Builds the program. Each CUDA file registers its kernels with its position in `sources` for device code.
    pub fn host_program(&self, sources: &[PathBuf]) -> Result<PathBuf> {
        let (program, runtime) = (self.path("program"), self.path("stand_in.cpp"));
        files::write_text(&runtime, include_str!("cuda/stand_in.cpp"))?;
        let mut link = self.command();
        for (source, number) in sources.iter().zip(0..) {
            let (object, marker) = (self.path(&format!("{number}.o")), self.path(&format!("{number}.unit")));
            let mut command = self.command();
            if is_cuda(source) {
                files::write_text(&marker, &format!("{number}\0"))?;
                command = self.cuda_command("--cuda-host-only", source)?;
                command.args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"]).arg(marker);
            } else if has_extension(source, &["o", "a", "so"]) {
                link.arg(Path::new(".").join(source));
                continue;
            } else if has_extension(source, &["c"]) {
                let flags = self.flags.clang_flag.iter().filter(|flag| !flag.to_string_lossy().contains("++"));
                command.args(["-x", "c"]).args(flags);
            } else {
                command.args(&self.flags.clang_flag);
            }
            // Programs written for nvcc often have a function that forgets its `return`.
            command.args(["-O1", "-fno-strict-return", "-c", "-o"]).arg(&object).arg(Path::new(".").join(source));
            finish(&mut command, &format!("compile {} for the host", source.display()))?;
            link.arg(object);
        }
        finish(
            link.arg(runtime).args(&self.flags.clang_flag).args(["-pthread", "-o"]).arg(&program),
            "link the program",
        )?;
        Ok(program)
    }
}
