//! Where the report goes. That is settled when the program starts, before it can change its folder or its variables.

use crate::system::NoSignals;
use cere_count::numbers::Style;
use cere_count::report::Report;
use cere_count::tally::Tally;
use cere_count::{TALLY_EXTENSION, TALLY_FOLDER, text};
use cere_dumps_format::envelope::Record;
use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::fs::{File, Metadata};
use std::io::{BufWriter, Result, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::{ffi::OsStringExt, fs::MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

/// glibc's `wordexp_t`.
#[repr(C)]
struct Expansion {
    count: usize,
    words: *const *const c_char,
    reserved: usize,
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn wordexp(text: *const c_char, expansion: *mut Expansion, flags: c_int) -> c_int;
    fn wordfree(expansion: *mut Expansion);
}

#[derive(Default)]
struct Plan {
    /// Under `cere count`. Nothing else is written then.
    tally_folder: Option<PathBuf>,
    prefix: String,
    text_file: Option<PathBuf>,
    json_file: Option<PathBuf>,
    /// The standard output and error that the program was given.
    streams: Vec<(RawFd, FileId)>,
    warnings: Vec<String>,
}

static PLAN: OnceLock<Plan> = OnceLock::new();
static TALLY_FILE: Mutex<Option<PathBuf>> = Mutex::new(None);

type FileId = (u64, u64);

fn file_id(metadata: Result<Metadata>) -> Option<FileId> {
    metadata.ok().map(|file| (file.dev(), file.ino()))
}

fn stream(descriptor: RawFd) -> ManuallyDrop<File> {
    // SAFETY: it is never closed, and calls on one that is not open merely fail.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

/// A privileged program must not run commands or write files on its caller's word.
fn variable(name: &str) -> Option<OsString> {
    // SAFETY: it only reads the auxiliary vector.
    std::env::var_os(name).filter(|value| !value.is_empty() && unsafe { libc::getauxval(libc::AT_SECURE) } == 0)
}

/// The words that a shell would make of `text`, with one space between them.
fn expand(text: OsString) -> Option<OsString> {
    let text = CString::new(text.into_vec()).ok()?;
    let mut expansion = Expansion { count: 0, words: std::ptr::null(), reserved: 0 };
    // SAFETY: on success there are `count` C strings, which are copied before they are freed.
    unsafe {
        (wordexp(text.as_ptr(), &mut expansion, 0) == 0).then(|| {
            let words = (0..expansion.count).map(|word| CStr::from_ptr(*expansion.words.add(word)).to_bytes());
            let joined = words.collect::<Vec<_>>().join(&b' ');
            wordfree(&mut expansion);
            OsString::from_vec(joined)
        })
    }
}

impl Plan {
    fn expanded(&mut self, name: &str) -> Option<OsString> {
        let expanded = expand(variable(name)?);
        let advice = "close its quotes, and quote any of | & ; < > ( ) { }";
        self.warnings
            .extend(expanded.is_none().then(|| format!("{name} cannot be expanded, and is ignored: {advice}")));
        expanded.filter(|text| !text.is_empty())
    }

    /// Empties a file now, so that each process of this run can add its report.
    fn claim(&self, path: OsString) -> PathBuf {
        let path = std::path::absolute(&path).unwrap_or(path.into());
        let id = file_id(path.metadata());
        if path.is_file() && self.streams.iter().all(|stream| Some(stream.1) != id) {
            let _ = File::create(&path);
        }
        path
    }

    /// Not one that the program has closed: its number may be a file's by now.
    fn first_stream(&self, from: RawFd) -> Option<ManuallyDrop<File>> {
        let is_intact =
            |&&(number, id): &&(RawFd, FileId)| number >= from && file_id(stream(number).metadata()) == Some(id);
        self.streams.iter().find(is_intact).map(|found| stream(found.0))
    }

    fn complain(&self, path: &Path, written: Result<()>) {
        if let Some((error, mut stream)) = written.err().zip(self.first_stream(2)) {
            let _ = writeln!(stream, "BYFL_WARNING: cannot write {}: {error}", path.display());
        }
    }
}

pub fn prepare() {
    let streams = [1, 2].into_iter().filter_map(|number| Some((number, file_id(stream(number).metadata())?))).collect();
    let mut plan = Plan { tally_folder: variable(TALLY_FOLDER).map(PathBuf::from), streams, ..Plan::default() };
    if plan.tally_folder.is_none() {
        match plan.expanded("BF_PREFIX") {
            Some(path) if [&b"/"[..], b"./"].iter().any(|start| path.as_encoded_bytes().starts_with(start)) => {
                plan.text_file = Some(plan.claim(path))
            }
            Some(prefix) => plan.prefix = format!("{} ", prefix.display()),
            None => {}
        }
        plan.json_file = plan.expanded("BF_JSON").map(|path| plan.claim(path));
    }
    let _ = PLAN.set(plan);
    announce();
}

/// Tells `cere count` to expect a tally from this process.
pub fn announce() {
    if let Some((folder, mut file)) =
        PLAN.get().and_then(|plan| plan.tally_folder.as_ref()).zip(TALLY_FILE.try_lock().ok())
    {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let _ = File::create(file.insert(folder.join(format!("{now}-{}.{TALLY_EXTENSION}", std::process::id()))));
    }
}

/// Other processes may share the file. `fill` hands over a line at a time, so none is cut; and in a regular file a
/// report of ordinary size stays in one piece.
fn write_lines(file: &File, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut buffered =
        BufWriter::with_capacity(if file.metadata()?.is_file() { 16 << 20 } else { libc::PIPE_BUF }, file);
    fill(&mut buffered)?;
    buffered.flush()
}

fn append(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_lines(&File::options().append(true).create(true).open(path)?, fill)
}

pub fn report(mut tally: Tally) {
    let Some(plan) = PLAN.get() else { return };
    // SAFETY: the C library would do this next. It comes first so that the report follows the program's last line.
    unsafe { libc::fflush(stdout) };
    let signals = NoSignals::new();
    if let Some(path) = TALLY_FILE.try_lock().ok().and_then(|file| file.clone()) {
        plan.complain(&path, append(&path, |file| file.write_all(&tally.seal())));
    } else {
        tally.warnings.extend(plan.warnings.iter().cloned());
        let report = Report::of(tally);
        let as_text = |out: &mut dyn Write| text::write(&report, &plan.prefix, &Style::of_user(), out);
        if let Some(path) = &plan.json_file {
            let as_json = |out: &mut dyn Write| out.write_all((serde_json::to_string(&report)? + "\n").as_bytes());
            plan.complain(path, append(path, as_json));
        }
        match (&plan.text_file, plan.first_stream(1)) {
            (Some(path), _) => plan.complain(path, append(path, as_text)),
            (None, Some(stream)) => match write_lines(&stream, as_text) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
                written => plan.complain("the report".as_ref(), written),
            },
            (None, None) => {}
        }
    }
    signals.forget_write_signals();
}
