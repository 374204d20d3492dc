//! A folder with a project and a `cere`, in which shell commands run without root.

use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;

pub struct Sandbox {
    root: tempfile::TempDir,
    pub deny_userfaultfd: bool,
}

#[derive(Debug)]
pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn program(name: &str) -> String {
    std::fs::read_to_string(repository().join("tests/programs").join(name)).unwrap()
}

/// Each line with a `REGION` marker: its number, and the words after the marker.
pub fn markers(source: &str) -> Vec<(usize, &str)> {
    source.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once(" REGION")?.1.trim()))).collect()
}

/// The line whose marker is followed by `name`.
#[track_caller]
pub fn marked(source: &str, name: &str) -> usize {
    markers(source).into_iter().find(|marker| marker.1 == name).expect(name).0
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { root: tempfile::tempdir().unwrap(), deny_userfaultfd: false };
        // The build folder may be out of `nobody`'s reach. A copy made by this process could still be open for writing
        // in another test's child when it is run, so `cp` makes it.
        let script = r#"mkdir bin project && { cp -l "$0" bin/cere || cp "$0" bin/cere; } 2>/dev/null &&
                        if [ "$(id -u)" = 0 ]; then chown 65534 . project; fi"#;
        let status = Command::new("sh")
            .args(["-c", script, env!("CARGO_BIN_EXE_cere")])
            .current_dir(sandbox.root.path())
            .status();
        assert!(status.unwrap().success());
        sandbox
    }

    /// Holds `name` from `tests/programs`, and is configured to build and run it.
    pub fn with_program(name: &str, arguments: &str) -> Self {
        let (sandbox, source) = (Self::new(), program(name));
        sandbox.write(name, &source);
        let wrapper = if name.ends_with(".cpp") { "cerec++" } else { "cerec" };
        let flags = source.lines().find_map(|line| line.strip_prefix("// FLAGS ")).unwrap_or_default();
        sandbox.configure(&format!("{wrapper} -O2 {name} -o app {flags}"), &format!("./app {arguments}"));
        sandbox
    }

    /// Counts the builds in `../builds`, and keeps each run's output in `../runs`.
    pub fn configure(&self, build: &str, run: &str) {
        let (build, run) = (format!("echo >> ../builds; {build}"), format!("({run}) > \"$(mktemp -p ../runs)\""));
        let words = ["cere", "configure", "--build-cmd", &build, "--run-cmd", &run];
        self.ok(&format!("mkdir -p ../runs && touch ../builds && {}", shlex::try_join(words).unwrap()));
    }

    pub fn builds(&self) -> usize {
        self.read("../builds").len()
    }

    pub fn outputs(&self) -> Vec<String> {
        let runs = std::fs::read_dir(self.path("../runs")).unwrap();
        runs.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
    }

    /// Builds and runs by hand, and requires that every run under `cere` printed the same.
    pub fn assert_output_unchanged(&self) {
        let config: Value = serde_json::from_str(&self.read("cere.json")).unwrap();
        let [build, run] = ["build_cmd", "run_cmd"].map(|key| config[key].as_str().unwrap().to_owned());
        self.ok(&format!("cere wrappers ../plain && PATH=\"$HOME/plain:$PATH\" && ({build}) && {run}"));
        let outputs = self.outputs();
        assert!(
            outputs.len() > 1 && !outputs[0].is_empty() && outputs.iter().all(|one| *one == outputs[0]),
            "{outputs:#?}"
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("project").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, text: &str) {
        let words = [name, text].map(|word| shlex::try_quote(word).unwrap());
        self.ok(&format!("mkdir -p \"$(dirname {0})\" && printf %s {1} > {0}", words[0], words[1]));
    }

    pub fn run(&self, script: &str) -> Done {
        let (root, mut command) = (self.root.path(), Command::new("timeout"));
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

    #[track_caller]
    pub fn ok(&self, script: &str) -> Done {
        let done = self.run(script);
        assert_eq!(done.code, Some(0), "`{script}`\n{}{}", done.stdout, done.stderr);
        done
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script).stdout).unwrap()
    }

    /// Requires that exit code, and each of `words` in the message.
    #[track_caller]
    pub fn fails(&self, script: &str, code: i32, words: &[&str]) {
        let done = self.run(script);
        let said = done.stdout + &done.stderr;
        assert!(
            done.code == Some(code) && words.iter().all(|word| said.contains(word)),
            "`{script}` gave {:?}:\n{said}",
            done.code
        );
    }
}

/// As Docker's default seccomp profile does.
fn deny_userfaultfd() -> std::io::Result<()> {
    let rule = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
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

/// The one region of a JSON result that starts at that line.
#[track_caller]
pub fn region_at(result: &Value, line: usize) -> &Value {
    let found: Vec<_> = result["regions"].as_array().unwrap().iter().filter(|region| region["line"] == line).collect();
    assert_eq!(found.len(), 1, "line {line} in {result:#}");
    found[0]
}
