//! Messages and progress, on standard error and in `cere.log`, in CERE's format.

use indicatif::{ProgressBar, ProgressStyle};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

static FILE: OnceLock<File> = OnceLock::new();
static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn also_to(file: File) {
    let _ = FILE.set(file);
}

fn write(level: &str, module: &str, message: impl Display) {
    let line = format!("{level} {} {module} : {message}\n", chrono::Local::now().format("%m/%d/%Y %H:%M:%S"));
    let print = || {
        // A closed pipe or a full disk must not hide the command's own outcome.
        let _ = std::io::stderr().write_all(line.as_bytes());
        let _ = FILE.get().map(|mut file| file.write_all(line.as_bytes()));
    };
    match SPINNER.lock().ok().and_then(|spinner| spinner.clone()) {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}

pub fn info(module: &str, message: impl Display) {
    write("INFO", module, message);
}

pub fn warn(module: &str, message: impl Display) {
    write("WARNING", module, message);
}

pub fn warn_once(module: &str, message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.clone())) {
        warn(module, message);
    }
}

pub fn error(module: &str, message: impl Display) {
    write("ERROR", module, message);
}

/// Logs the start of a long step. On a terminal, a clock runs for as long as this lives.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(module: &str, what: impl Display) -> Self {
        info(module, &what);
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("the template is valid");
        let spinner = ProgressBar::new_spinner().with_style(style).with_message(what.to_string());
        spinner.enable_steady_tick(Duration::from_millis(250));
        let _ = SPINNER.lock().map(|mut current| *current = Some(spinner.clone()));
        Self(spinner)
    }

    pub fn say(&self, what: String) {
        self.0.set_message(what);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// "1 region", "2 regions".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
