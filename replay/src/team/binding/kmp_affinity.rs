//! Reads `KMP_AFFINITY`, the OpenMP runtime's own way to bind threads, which overrides `OMP_PROC_BIND` and
//! `OMP_PLACES`.

use super::policy::{Policy, Request};
use super::topology::{self, Level, Place, Topology};

/// The order of the hardware threads goes by this many levels: sockets, cores and threads.
const DEPTH: usize = 3;
/// Linux cannot have a hardware thread with this number.
const MAX_CPU: u32 = 1 << 16;
/// These words, with or without `no` before them, do not change where threads go.
const IGNORED: [&str; 4] = ["verbose", "warnings", "respect", "reset"];

/// The parts of a value such as `granularity=fine,compact,1,0`.
struct Value {
    kind: String,
    granularity: Level,
    /// The numbers after the kind. Their meaning depends on the kind.
    numbers: Vec<usize>,
    /// What stands in the brackets of `proclist=[...]`.
    proclist: String,
}

pub fn parse(text: &str, allowed: &[u32], topology: Topology) -> Result<Request, String> {
    let setting = format!("KMP_AFFINITY or GOMP_CPU_AFFINITY asks for `{text}`");
    match Value::parse(&text.to_lowercase()).and_then(|value| value.resolve(allowed, topology)) {
        Some((policy, places)) => Ok(Request { policy, places, setting }),
        None => Err(format!("{setting}, which a replay cannot follow: use OMP_PROC_BIND and OMP_PLACES")),
    }
}

impl Value {
    fn parse(text: &str) -> Option<Self> {
        let (proclist, words) = match text.split_once("proclist=[") {
            Some((before, opened)) => {
                let (proclist, after) = opened.split_once(']')?;
                (proclist, format!("{before}{after}"))
            }
            None => ("", text.to_owned()),
        };
        let mut kind = None;
        let mut granularity = Level::Core;
        let mut numbers = Vec::new();
        for word in words.split([',', ' ']).filter(|word| !word.is_empty()) {
            if let Some(name) = word.strip_prefix("granularity=").or(word.strip_prefix("gran=")) {
                granularity = parse_granularity(name)?;
            } else if let Ok(number) = word.parse() {
                numbers.push(number);
            } else if kind.is_none() && !IGNORED.contains(&word.trim_start_matches("no")) {
                kind = Some(word.to_owned());
            }
        }
        Some(Self { kind: kind?, granularity, numbers, proclist: proclist.to_owned() })
    }

    /// Returns `None` if the kind or the list is not understood.
    fn resolve(&self, allowed: &[u32], topology: Topology) -> Option<(Policy, Vec<Place>)> {
        let number = |position: usize| self.numbers.get(position).copied().unwrap_or(0);
        let in_order = |inner_levels: usize, offset: usize| {
            let mut order = sorted(allowed, topology, inner_levels.min(DEPTH - 1));
            order.rotate_left(offset % allowed.len().max(1));
            order.into_iter().map(|cpu| vec![cpu]).collect()
        };
        let (policy, places): (Policy, Vec<Place>) = match self.kind.as_str() {
            "none" | "disabled" => (Policy::Unbound, Vec::new()),
            "compact" => (Policy::InTurn, in_order(number(0), number(1))),
            "scatter" => (Policy::InTurn, in_order((DEPTH - 1).saturating_sub(number(0)), number(1))),
            "logical" => (Policy::InTurn, in_order(0, number(0))),
            "physical" => (Policy::InTurn, in_order(1, number(0))),
            "balanced" => (Policy::Spread, in_order(0, 0)),
            "explicit" => (Policy::InTurn, parse_proclist(&self.proclist)?),
            _ => return None,
        };
        Some((policy, places.iter().map(|place| self.widen(place, allowed, topology)).collect()))
    }

    /// A thread may use every hardware thread that shares a group with its place, at the level of the granularity.
    fn widen(&self, place: &Place, allowed: &[u32], topology: Topology) -> Place {
        let groups: Vec<_> = place.iter().map(|&cpu| topology(self.granularity, cpu)).collect();
        allowed.iter().copied().filter(|&cpu| groups.contains(&topology(self.granularity, cpu))).collect()
    }
}

fn parse_granularity(name: &str) -> Option<Level> {
    match name {
        "fine" | "thread" => Some(Level::Thread),
        "core" => Some(Level::Core),
        "ll_cache" | "l3_cache" => Some(Level::LastLevelCache),
        "numa_domain" | "node" => Some(Level::NumaDomain),
        "socket" | "package" => Some(Level::Socket),
        _ => None,
    }
}

/// Sorts the hardware threads by socket, core and thread, except that the innermost `inner_levels` levels count first.
fn sorted(allowed: &[u32], topology: Topology, inner_levels: usize) -> Vec<u32> {
    let mut keyed = Vec::new();
    for (socket, in_socket) in topology::groups(Level::Socket, allowed, topology).iter().enumerate() {
        for (core, in_core) in topology::groups(Level::Core, in_socket, topology).iter().enumerate() {
            for (thread, &cpu) in in_core.iter().enumerate() {
                let mut key: [usize; DEPTH] = [socket, core, thread];
                key.rotate_right(inner_levels);
                key[..inner_levels].reverse();
                keyed.push((key, cpu));
            }
        }
    }
    keyed.sort();
    keyed.into_iter().map(|(_, cpu)| cpu).collect()
}

/// Parses a list such as `3,0-2,{4,5},8-14:2`. A set in braces is one place, and a range has a place for each number.
fn parse_proclist(text: &str) -> Option<Vec<Place>> {
    let mut places = Vec::new();
    for (position, part) in text.split(['{', '}']).enumerate() {
        let mut cpus = Vec::new();
        for range in part.split([',', ' ']).filter(|range| !range.is_empty()) {
            cpus.extend(parse_range(range)?);
        }
        let is_in_braces = position % 2 == 1;
        if is_in_braces {
            places.push(cpus);
        } else {
            places.extend(cpus.into_iter().map(|cpu| vec![cpu]));
        }
    }
    Some(places)
}

/// Parses `FIRST`, `FIRST-LAST` or `FIRST-LAST:STRIDE`.
fn parse_range(text: &str) -> Option<Vec<u32>> {
    let (bounds, stride) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let parse_cpu = |text: &str| text.parse().ok().filter(|&cpu| cpu < MAX_CPU);
    let stride = stride.parse().ok().filter(|&stride| stride > 0)?;
    Some((parse_cpu(first)?..=parse_cpu(last)?).step_by(stride).collect())
}
