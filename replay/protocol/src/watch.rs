//! The processor's events that a codelet can count with `--counters`, and the report that it then prints.

use cere_dumps_format::Invocation;
use cere_dumps_format::replay::Report;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The events that `--counters` counts when it is given no list.
pub const USUAL_EVENTS: &str = "cycles,instructions,branches,branch-misses,cache-references,cache-misses,page-faults";

/// An event, with the two numbers by which `perf_event_open` knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    pub kind: u32,
    pub config: u64,
}

// These are the kernel's `PERF_TYPE_*` numbers.
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// A cache's event counts only the misses when it has this bit.
const MISS: u64 = 1 << 16;

/// Each event's name in `perf`, its kind and its configuration.
const EVENTS: [(&str, u32, u64); 18] = [
    ("cycles", HARDWARE, 0),
    ("instructions", HARDWARE, 1),
    ("cache-references", HARDWARE, 2),
    ("cache-misses", HARDWARE, 3),
    ("branches", HARDWARE, 4),
    ("branch-misses", HARDWARE, 5),
    ("stalled-cycles-frontend", HARDWARE, 7),
    ("stalled-cycles-backend", HARDWARE, 8),
    ("ref-cycles", HARDWARE, 9),
    ("L1-dcache-loads", CACHE, 0),
    ("L1-dcache-load-misses", CACHE, MISS),
    ("L1-icache-load-misses", CACHE, 1 | MISS),
    ("LLC-loads", CACHE, 2),
    ("LLC-load-misses", CACHE, 2 | MISS),
    ("dTLB-load-misses", CACHE, 3 | MISS),
    ("iTLB-load-misses", CACHE, 4 | MISS),
    ("task-clock", SOFTWARE, 1),
    ("page-faults", SOFTWARE, 2),
];

impl std::str::FromStr for Event {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        for (name, kind, config) in EVENTS {
            if name.eq_ignore_ascii_case(text) {
                return Ok(Self { name: name.into(), kind, config });
            }
        }
        if let Some(digits) = text.strip_prefix('r')
            && let Ok(config) = u64::from_str_radix(digits, 16)
        {
            return Ok(Self { name: text.into(), kind: RAW, config });
        }
        let names = EVENTS.map(|(name, ..)| name).join(", ");
        Err(format!("use {names}, or a raw code such as r01c2"))
    }
}

/// The JSON that a codelet prints: its report, and the counts if it was asked for any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counted {
    #[serde(flatten)]
    pub report: Report,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Counter>,
}

/// The counts of one event.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counter {
    pub event: String,
    /// Why the event was not counted. If there is a reason, `invocations` is empty.
    pub reason: Option<String>,
    pub invocations: Vec<Count>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Count {
    pub invocation: Invocation,
    /// The events in one call. It is the median over the repetitions.
    pub count: u64,
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.report)?;
        if self.counters.is_empty() {
            return Ok(());
        }
        write!(f, "\n\n{:<24}", "events in invocation")?;
        for replayed in &self.report.invocations {
            write!(f, " {:>14}", replayed.invocation)?;
        }
        for counter in &self.counters {
            write!(f, "\n{:<24}", counter.event)?;
            for invocation in &counter.invocations {
                write!(f, " {:>14}", invocation.count)?;
            }
            if let Some(reason) = &counter.reason {
                write!(f, " not counted: {reason}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_have_the_kernel_s_numbers() {
        let numbers = |text: &str| text.parse::<Event>().map(|event| (event.kind, event.config)).ok();
        assert_eq!(numbers(" Instructions"), Some((0, 1)));
        assert_eq!(numbers("llc-load-misses"), Some((3, 0x10002)));
        assert_eq!(numbers("r01c2"), Some((4, 0x1c2)));
        for text in ["r", "rain", ""] {
            assert_eq!(numbers(text), None);
        }
        assert!(USUAL_EVENTS.split(',').all(|name| numbers(name).is_some()));
    }
}
