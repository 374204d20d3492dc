//! A sandbox is a temporary folder in which a test runs shell commands without root.
//!
//! The folder is the commands' `$HOME`. It holds `bin/cere`, and `project/`, where the commands start. A test keeps its
//! own bookkeeping in `../`, so that those files are no part of the project.
//!
//! A test's program marks a loop with a comment such as `// REGION inner`, and the test finds the line by that word.

use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;

/// Every table of cycles that CERE writes starts with this line.
pub const CYCLES_HEADER: &str = "Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE\n";

pub struct Sandbox {
    root: tempfile::TempDir,
    /// If this is set, captures have to track pages with `mprotect`.
    pub deny_userfaultfd: bool,
}

/// What a finished shell command left behind.
#[derive(Debug)]
pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Reads a file of `tests/programs`.
pub fn program(name: &str) -> String {
    std::fs::read_to_string(repository().join("tests/programs").join(name)).unwrap()
}

/// Returns the number of each line that has a `REGION` marker, with the words after the marker.
pub fn markers(source: &str) -> Vec<(usize, &str)> {
    source.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once(" REGION")?.1.trim()))).collect()
}

/// Returns the line whose marker is followed by `name`.
#[track_caller]
pub fn marked(source: &str, name: &str) -> usize {
    let (line, _) = markers(source).into_iter().find(|(_, words)| *words == name).expect(name);
    line
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { root: tempfile::tempdir().unwrap(), deny_userfaultfd: false };
        // The build folder may be out of `nobody`'s reach. A copy made by this process could still be open for writing
        // in another test's child when it is run, so `cp` makes it.
        let script = r#"mkdir bin project && { cp -l "$0" bin/cere || cp "$0" bin/cere; } 2>/dev/null &&
                        if [ "$(id -u)" = 0 ]; then chown 65534 . bin project; fi"#;
        let status = Command::new("sh")
            .args(["-c", script, env!("CARGO_BIN_EXE_cere")])
            .current_dir(sandbox.root.path())
            .status();
        assert!(status.unwrap().success());
        sandbox
    }

    /// Makes a sandbox that holds `name` from `tests/programs`, and is configured to build and run it.
    pub fn with_program(name: &str, arguments: &str) -> Self {
        let sandbox = Self::new();
        let source = program(name);
        sandbox.write(name, &source);
        let wrapper = if name.ends_with(".cpp") { "cerec++" } else { "cerec" };
        let flags = source.lines().find_map(|line| line.strip_prefix("// FLAGS ")).unwrap_or_default();
        sandbox.configure(&format!("{wrapper} -O2 {name} -o app {flags}"), &format!("./app {arguments}"));
        sandbox
    }

    /// Makes a sandbox that holds `source` as `main.c`, and is configured to build it with `-O2` and run it.
    pub fn with_main(source: &str) -> Self {
        Self::with_file("main.c", source, "cerec -O2 main.c -o app", "./app")
    }

    /// Makes a sandbox that holds `name` from `tests/programs/parallel`, and is configured with these commands.
    pub fn with_parallel_program(name: &str, build: &str, run: &str) -> Self {
        Self::with_file(name, &program(&format!("parallel/{name}")), build, run)
    }

    /// Makes a sandbox that holds one file, and is configured with these commands.
    pub fn with_file(name: &str, source: &str, build: &str, run: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write(name, source);
        sandbox.configure(build, run);
        sandbox
    }

    /// Runs `cere configure`, with commands that also count the builds in `../builds` and keep each run's output in
    /// `../runs`.
    pub fn configure(&self, build: &str, run: &str) {
        let build = format!("echo >> ../builds; {build}");
        let run = format!("({run}) > \"$(mktemp -p ../runs)\"");
        let words = ["cere", "configure", "--build-cmd", &build, "--run-cmd", &run];
        self.ok(&format!("mkdir -p ../runs && touch ../builds && {}", shlex::try_join(words).unwrap()));
    }

    pub fn builds(&self) -> usize {
        self.read("../builds").len()
    }

    pub fn runs(&self) -> usize {
        self.outputs().len()
    }

    /// Returns what each run of the application has printed, in no particular order.
    pub fn outputs(&self) -> Vec<String> {
        let runs = std::fs::read_dir(self.path("../runs")).unwrap();
        runs.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
    }

    /// Builds and runs by hand, and requires that every run under `cere` printed the same.
    pub fn assert_output_unchanged(&self) {
        let config: Value = serde_json::from_str(&self.read("cere.json")).unwrap();
        let build = config["build_cmd"].as_str().unwrap();
        let run = config["run_cmd"].as_str().unwrap();
        self.ok(&format!("cere wrappers ../plain && PATH=\"$HOME/plain:$PATH\" && ({build}) && {run}"));
        let outputs = self.outputs();
        assert!(outputs.len() > 1, "there is no run to compare with");
        assert_ne!(outputs[0], "", "the program prints nothing to compare");
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{outputs:#?}");
    }

    /// Returns the number of the line of `file` that has this marker.
    #[track_caller]
    pub fn line(&self, file: &str, marker: &str) -> usize {
        marked(&self.read(file), marker)
    }

    /// Returns `FILE:LINE` for the line that has this marker, as `--region` takes it.
    #[track_caller]
    pub fn place(&self, file: &str, marker: &str) -> String {
        format!("{file}:{}", self.line(file, marker))
    }

    /// Returns the places of several markers as one value for `--region`. The shell needs quotes around it.
    #[track_caller]
    pub fn places(&self, file: &str, markers: &[&str]) -> String {
        let places: Vec<_> = markers.iter().map(|marker| self.place(file, marker)).collect();
        places.join(";")
    }

    /// Runs `cere check-matching`, and returns its verdict on each of the marked regions.
    #[track_caller]
    pub fn verdicts<const N: usize>(&self, file: &str, markers: [&str; N]) -> [Value; N] {
        self.verdicts_after("", file, markers)
    }

    /// Does what `verdicts` does, with the shell text `setup` in front of the command.
    #[track_caller]
    pub fn verdicts_after<const N: usize>(&self, setup: &str, file: &str, markers: [&str; N]) -> [Value; N] {
        let places = self.places(file, &markers);
        let result = self.json(&format!("{setup} cere check-matching --json --warmup WORKLOAD --region '{places}'"));
        markers.map(|marker| region_at(&result, self.line(file, marker)).clone())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("project").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, text: &str) {
        // The shell writes the file, so that it belongs to the user that the commands run as.
        let name = shlex::try_quote(name).unwrap();
        let text = shlex::try_quote(text).unwrap();
        self.ok(&format!("mkdir -p \"$(dirname {name})\" && printf %s {text} > {name}"));
    }

    /// Runs a shell script in the project's folder. A script that hangs is ended after five minutes.
    pub fn run(&self, script: &str) -> Done {
        let root = self.root.path();
        let mut command = Command::new("timeout");
        command.args(["300", "sh", "-c", script]).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("HOME", root).env("PATH", format!("{}/bin:/usr/bin:/bin", root.display()));
        // Tests run side by side, and so spoil each other's times.
        command.env("CERE_ALLOW_BUSY", "1");
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        if self.deny_userfaultfd {
            // SAFETY: the closure makes two system calls and allocates nothing.
            unsafe { command.pre_exec(deny_userfaultfd) };
        }
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Done { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> Done {
        let done = self.run(script);
        assert_eq!(done.code, Some(0), "`{script}`\n{}{}", done.stdout, done.stderr);
        done
    }

    /// Runs a script that must succeed and print one JSON value.
    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        self.ok(script).json()
    }

    /// Runs a script that must exit with `code`, and print each of `words` on either stream.
    #[track_caller]
    pub fn fails(&self, script: &str, code: i32, words: &[&str]) {
        let done = self.run(script);
        let said = done.stdout + &done.stderr;
        assert_eq!(done.code, Some(code), "`{script}`\n{said}");
        for word in words {
            assert!(said.contains(word), "`{script}` did not say {word:?}:\n{said}");
        }
    }
}

/// Makes `userfaultfd` fail with `EPERM`, as Docker's default seccomp profile does.
fn deny_userfaultfd() -> std::io::Result<()> {
    let rule = |code: u32, skip_if_false, operand| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: operand,
    };
    let mut rules = [
        rule(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        rule(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_userfaultfd as u32),
        rule(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        rule(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    // SAFETY: the kernel only reads the filter.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) != 0
    };
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns the one region of a JSON result that starts at that line.
#[track_caller]
pub fn region_at(result: &Value, line: usize) -> &Value {
    let found: Vec<_> = result["regions"].as_array().unwrap().iter().filter(|region| region["line"] == line).collect();
    assert_eq!(found.len(), 1, "line {line} in {result:#}");
    found[0]
}
