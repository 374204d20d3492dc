//! Writes the report. Where it goes is settled when the program starts, before the program can change its folder or
//! its variables.

use crate::files::{self, Files};
use crate::guards::BlockedSignals;
use cere_count::numbers::Style;
use cere_count::report::Report;
use cere_count::tally::Tally;
use cere_count::{TALLY_EXTENSION, TALLY_FOLDER, text};
use cere_dumps_format::envelope::Record;
use libc::{STDERR_FILENO, STDOUT_FILENO};
use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::fs::{File, Metadata};
use std::io::{BufWriter, ErrorKind, Result, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::{ffi::OsStringExt, fs::MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

/// A report up to this size reaches a regular file in one write.
const FILE_BUFFER_BYTES: usize = 16 << 20;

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
struct Destinations {
    /// This is set under `cere count`, and nothing else is written then.
    tally_folder: Option<PathBuf>,
    prefix: String,
    text_file: Option<PathBuf>,
    json_file: Option<PathBuf>,
    /// A privileged program writes none of these.
    files: Option<Files>,
    /// The standard output and the standard error that the program was given.
    streams: Vec<Stream>,
    warnings: Vec<String>,
}

static DESTINATIONS: OnceLock<Destinations> = OnceLock::new();
/// This process's file in the tally folder. A child of `fork` gets another.
static TALLY_FILE: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Reads the environment when the program starts.
pub fn prepare() {
    let _ = DESTINATIONS.set(Destinations::from_environment());
    announce();
}

/// Tells `cere count` to expect a tally from this process, by creating its file.
pub fn announce() {
    let Some(folder) = DESTINATIONS.get().and_then(|destinations| destinations.tally_folder.as_ref()) else { return };
    let Ok(mut tally_file) = TALLY_FILE.try_lock() else { return };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let path = folder.join(format!("{now}-{}.{TALLY_EXTENSION}", std::process::id()));
    let _ = File::create(&path);
    *tally_file = Some(path);
}

pub fn report(tally: Tally) {
    let Some(destinations) = DESTINATIONS.get() else { return };
    // SAFETY: the C library would do this next. We do it first so that the report follows the program's last line.
    unsafe { libc::fflush(stdout) };
    let signals = BlockedSignals::new();
    let tally_file = TALLY_FILE.try_lock().ok().and_then(|path| path.clone());
    match tally_file {
        Some(path) => destinations.append_or_warn(&path, |file| file.write_all(&tally.seal())),
        None => destinations.write_report(tally),
    }
    signals.discard_write_signals();
}

impl Destinations {
    fn from_environment() -> Self {
        let mut destinations = Self {
            tally_folder: trusted_variable(TALLY_FOLDER).map(PathBuf::from),
            streams: [STDOUT_FILENO, STDERR_FILENO].into_iter().filter_map(Stream::if_open).collect(),
            ..Self::default()
        };
        if destinations.tally_folder.is_some() {
            return destinations;
        }
        if let Some(prefix) = destinations.expanded_variable("BF_PREFIX") {
            let bytes = prefix.as_encoded_bytes();
            if bytes.starts_with(b"/") || bytes.starts_with(b"./") {
                destinations.text_file = Some(destinations.start_file(prefix));
            } else {
                destinations.prefix = format!("{} ", prefix.display());
            }
        }
        if let Some(path) = destinations.expanded_variable("BF_JSON") {
            destinations.json_file = Some(destinations.start_file(path));
        }
        if !is_privileged() {
            let binary = match std::env::var_os("BF_BINOUT") {
                // A name that expands is the user's own way to keep the ranks apart.
                Some(given) => destinations
                    .expanded_variable("BF_BINOUT")
                    .map(|name| if name == given { files::of_this_rank(name.as_ref()).into() } else { name }),
                None => Some(files::usual_binary_name()),
            };
            destinations.files = Some(Files::prepare(binary));
        }
        destinations
    }

    fn expanded_variable(&mut self, name: &str) -> Option<OsString> {
        let Some(expanded) = expand_as_shell(trusted_variable(name)?) else {
            let advice = "close its quotes, and quote any of | & ; < > ( ) { }";
            self.warnings.push(format!("{name} cannot be expanded, and is ignored: {advice}"));
            return None;
        };
        (!expanded.is_empty()).then_some(expanded)
    }

    /// Empties a file now, so that each process of this run can append its report. The file that the program's own
    /// output goes to is left as it is.
    fn start_file(&self, path: OsString) -> PathBuf {
        let path = std::path::absolute(&path).unwrap_or(path.into());
        let id = FileId::of(path.metadata());
        if path.is_file() && self.streams.iter().all(|stream| Some(stream.id) != id) {
            let _ = File::create(&path);
        }
        path
    }

    fn write_report(&self, mut tally: Tally) {
        tally.warnings.extend(self.warnings.iter().cloned());
        let report = Report::of(tally);
        if let Some(path) = &self.json_file {
            self.append_or_warn(path, |out| out.write_all((serde_json::to_string(&report)? + "\n").as_bytes()));
        }
        let binary = self.write_files(&report);
        let write_text =
            |out: &mut dyn Write| text::write(&report, binary.as_deref(), &self.prefix, &Style::of_user(), out);
        if let Some(path) = &self.text_file {
            self.append_or_warn(path, write_text);
        } else if let Some(stream) = self.first_intact_stream(STDOUT_FILENO)
            && let Err(error) = write_whole_lines(&stream, write_text)
            && error.kind() != ErrorKind::BrokenPipe
        {
            self.warn("the report", error);
        }
    }

    /// Returns the path of the binary output, if that has been written.
    fn write_files(&self, report: &Report) -> Option<PathBuf> {
        let files = self.files.as_ref()?;
        let check = |(path, outcome): (PathBuf, Result<()>)| {
            outcome.map_err(|error| self.warn(path.display(), error)).ok().map(|()| path)
        };
        if let Some((caches, shape)) = report.caches.as_ref().zip(report.features.cache) {
            for (name, hits) in caches.named() {
                check(files.write_dump(name, hits, shape));
            }
        }
        files.write_binary(report).and_then(check)
    }

    fn append_or_warn(&self, path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) {
        let file = File::options().append(true).create(true).open(path);
        if let Err(error) = file.and_then(|file| write_whole_lines(&file, fill)) {
            self.warn(path.display(), error);
        }
    }

    fn warn(&self, what: impl std::fmt::Display, error: std::io::Error) {
        if let Some(mut stream) = self.first_intact_stream(STDERR_FILENO) {
            let _ = writeln!(stream, "BYFL_WARNING: cannot write {what}: {error}");
        }
    }

    /// Passes over a stream that the program has closed, since its number may belong to another file by now.
    fn first_intact_stream(&self, lowest: RawFd) -> Option<ManuallyDrop<File>> {
        let is_intact = |stream: &Stream| Stream::if_open(stream.descriptor).is_some_and(|now| now.id == stream.id);
        let stream = self.streams.iter().find(|stream| stream.descriptor >= lowest && is_intact(stream))?;
        Some(borrow_descriptor(stream.descriptor))
    }
}

#[derive(Clone, Copy, PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(metadata: Result<Metadata>) -> Option<Self> {
        metadata.ok().map(|file| Self { device: file.dev(), inode: file.ino() })
    }
}

/// A descriptor, with the file that it stood for at one time.
struct Stream {
    descriptor: RawFd,
    id: FileId,
}

impl Stream {
    fn if_open(descriptor: RawFd) -> Option<Self> {
        Some(Self { descriptor, id: FileId::of(borrow_descriptor(descriptor).metadata())? })
    }
}

fn borrow_descriptor(descriptor: RawFd) -> ManuallyDrop<File> {
    // SAFETY: we never close it, and calls on a descriptor that is not open merely fail.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

/// Such a program must not run commands or write files on its caller's word.
fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

fn trusted_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && !is_privileged())
}

/// Returns the words that a shell would make of `text`, with one space between them.
fn expand_as_shell(text: OsString) -> Option<OsString> {
    let text = CString::new(text.into_vec()).ok()?;
    let mut expansion = Expansion { count: 0, words: std::ptr::null(), reserved: 0 };
    // SAFETY: on success there are `count` C strings, which are copied before they are freed.
    unsafe {
        if wordexp(text.as_ptr(), &mut expansion, 0) != 0 {
            return None;
        }
        let words: Vec<_> =
            (0..expansion.count).map(|index| CStr::from_ptr(*expansion.words.add(index)).to_bytes()).collect();
        let joined = words.join(&b' ');
        wordfree(&mut expansion);
        Some(OsString::from_vec(joined))
    }
}

/// Writes to a file that other processes may share. `fill` must hand over one line at a time, so that no line is cut.
fn write_whole_lines(file: &File, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let capacity = if file.metadata()?.is_file() { FILE_BUFFER_BYTES } else { libc::PIPE_BUF };
    let mut buffered = BufWriter::with_capacity(capacity, file);
    fill(&mut buffered)?;
    buffered.flush()
}
