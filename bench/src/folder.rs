//! A folder in which shell commands run, with `cere` and its wrappers on `PATH`.

use anyhow::{Context, Result, ensure};
use cere_turns::{Scripts, Timing};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    tools: PathBuf,
}

impl Folder {
    pub fn root(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path)?;
        let root = Self { path: path.canonicalize()?, tools: path.canonicalize()?.join("tools") };
        root.run("rm -rf tools && mkdir tools")?;
        std::fs::copy(std::env::current_exe()?.with_file_name("cere"), root.tools.join("cere"))
            .context("build cere first")?;
        root.run("cere wrappers tools")?;
        Ok(root)
    }

    pub fn child(&self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(std::fs::write(self.path.join(name), bytes)?)
    }

    fn prepare(&self, shell: &mut Command) {
        let search_path = format!("{}:{}", self.tools.display(), std::env::var("PATH").unwrap_or_default());
        shell.current_dir(&self.path).env("PATH", search_path);
    }

    /// The standard output.
    pub fn run(&self, script: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        self.prepare(&mut shell);
        let output = shell.args(["-c", script]).stdin(Stdio::null()).output()?;
        ensure!(
            output.status.success(),
            "`{script}` failed in {}:\n{}",
            self.path.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub fn seconds(&self, script: &str) -> Result<f64> {
        let started = Instant::now();
        self.run(script).map(|_| started.elapsed().as_secs_f64())
    }

    /// A fresh copy beside this folder, whose name ends in `ending`.
    pub fn copy(&self, ending: &str) -> Result<Self> {
        let copy = Self { path: format!("{}-{ending}", self.path.display()).into(), ..self.clone() };
        self.run(&format!(r#"rm -rf "$PWD-{ending}" && cp -a "$PWD" "$PWD-{ending}""#))?;
        Ok(copy)
    }

    /// Makes `run` the run command, in a form that notes how long it takes.
    pub fn configure(&self, build: &str, clean: &str, run: &str) -> Result<()> {
        let timed = format!("started=$(date +%s%N) && ({run}) && echo $(($(date +%s%N) - started)) > nanoseconds");
        self.configure_untimed(build, clean, &timed)
    }

    pub fn configure_untimed(&self, build: &str, clean: &str, run: &str) -> Result<()> {
        self.write(
            "cere.json",
            serde_json::json!({ "build_cmd": build, "clean_cmd": clean, "run_cmd": run }).to_string(),
        )
    }

    /// How long the application ran in the last run that `cere` made.
    pub fn last_run_seconds(&self) -> Result<f64> {
        Ok(self.run("cat nanoseconds")?.trim().parse::<f64>()? / 1e9)
    }
}

/// Times scripts in turns, each in a folder of its own. The first is the baseline.
pub fn in_turns(scripts: &[(&Folder, &str)], rounds: u32) -> Result<Timing> {
    let prepared = scripts.iter().map(|&(folder, script)| {
        let prepare = |shell: &mut Command| folder.prepare(shell.stderr(Stdio::null()));
        (script, prepare)
    });
    let timing = Scripts::new(prepared).compare(rounds as usize)?;
    if let Some(reason) = &timing.why_no_turns {
        eprintln!("  Whole runs alternated, because {reason}.");
    }
    for (&(folder, script), speedup) in scripts.iter().zip(&timing.speedups).filter(|(_, speedup)| speedup.is_rough()) {
        let [low, high] = speedup.interval();
        eprintln!("  The speed-up of `{script}` in {} is rough: {low:.3} to {high:.3}.", folder.path.display());
    }
    Ok(timing)
}

/// How many times as long as the baseline each of the other scripts takes.
pub fn slowdowns(timing: &Timing) -> Vec<f64> {
    timing.speedups[1..].iter().map(|speedup| 1.0 / speedup.value()).collect()
}
