//! The worker's side of watching: what a watched worker does beside, or in place of, what any worker does.

use super::library::TimingLibrary;
use super::task::{VARIABLE, Watch};
use super::{counters, debugger};
use crate::replay::Replay;
use crate::symbols::MappedObject;
use crate::variant::debugging;
use anyhow::{Context, Result};
use cere_process::{Access, ForeignMemory, Span, maps, sys};
use cere_replay_protocol::DEBUGGED_UNITS;

/// A copy of the stack that the kernel gave this process. The C library keeps pointers into it, such as to the
/// program's name, and a tool may follow them.
struct FirstStack {
    span: Span,
    bytes: Vec<u8>,
}

impl FirstStack {
    fn copy() -> Option<Self> {
        let span = maps::read().ok()?.into_iter().find(|area| area.name == b"[stack]")?.span;
        let mut bytes = vec![0; span.len() as usize];
        sys::peek(span.start, &mut bytes).ok()?;
        Some(Self { span, bytes })
    }

    /// Does nothing if the application's own stack now lies there.
    fn put_back(&self, memory: ForeignMemory) {
        if memory.occupy(self.span, Access::READ_WRITE).is_ok() {
            memory.write(self.span.start, &self.bytes);
        }
    }
}

pub struct Watcher {
    watch: Watch,
    first_stack: Option<FirstStack>,
    library: Option<TimingLibrary>,
}

impl Watcher {
    /// Returns `None` unless this worker is watched. If it is, its environment no longer depends on its first stack
    /// afterwards.
    pub fn from_environment() -> Option<Self> {
        let watch = match std::env::var_os(DEBUGGED_UNITS) {
            Some(file) => Watch::Units(file),
            None => serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()?,
        };
        move_environment_to_heap();
        Some(Self { watch, first_stack: FirstStack::copy(), library: None })
    }

    pub fn is_debugger(&self) -> bool {
        matches!(self.watch, Watch::Debugger | Watch::Units(_))
    }

    /// Sets the tool up. The application's memory must be restored, and the sandbox not yet up.
    pub fn prepare(&mut self, objects: &[MappedObject], memory: ForeignMemory) -> Result<()> {
        if let Some(stack) = &self.first_stack {
            stack.put_back(memory);
        }
        match &self.watch {
            Watch::Debugger | Watch::Units(_) => debugger::announce(objects)?,
            Watch::Library(path, _) => self.library = Some(TimingLibrary::start(path.as_ref())?),
            Watch::Counters(..) => {}
        }
        Ok(())
    }

    /// Makes the calls that the tool watches, after the first call has been verified. It returns only with an error.
    pub fn watch_and_exit(&self, replay: &mut Replay, region: &str) -> Result<()> {
        match &self.watch {
            Watch::Debugger => println!("{region}: verified. A call under a debugger is not timed"),
            Watch::Units(file) => debugging::run(replay, file.as_ref())?,
            Watch::Library(_, calls) => {
                let library = self.library.as_ref().context("the timing library is not loaded")?;
                library.watch(replay, region, *calls)?;
            }
            Watch::Counters(events, calls) => {
                let mut counts = Vec::new();
                for event in events {
                    counts.push(counters::count(replay, event, *calls)?);
                }
                println!("{}", serde_json::to_string(&counts)?);
            }
        }
        // Unlike other workers, this one has buffers to flush and exit handlers to run.
        std::process::exit(0)
    }
}

/// The kernel puts the variables on the first stack. Setting them again makes the C library copy them.
fn move_environment_to_heap() {
    // `set_var` refuses a name with `=` in it.
    let variables: Vec<_> = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().contains(&b'=')).collect();
    // SAFETY: This process has one thread, and holds no reference into the environment.
    unsafe {
        libc::clearenv();
        for (name, value) in variables {
            std::env::set_var(name, value);
        }
    }
}
