//! `KMP_AFFINITY`, the OpenMP runtime's own way to bind threads, which overrides `OMP_PROC_BIND` and `OMP_PLACES`.

use super::places::{Place, Policy, Topology};

/// The levels of a machine that the order of its hardware threads goes by: sockets, cores and threads.
const DEPTH: usize = 3;
/// More cores than Linux can have.
const MAX_CORE: u32 = 1 << 16;

/// Takes a value such as `granularity=fine,compact,1,0`, in lower case. `None` if it is not understood.
pub fn parse(text: &str, allowed: &[u32], topology: Topology) -> Option<(Policy, Vec<Place>)> {
    let (list, rest) = match text.split_once("proclist=[") {
        Some((before, open)) => open.split_once(']').map(|(list, after)| (list, format!("{before}{after}")))?,
        None => ("", text.to_owned()),
    };
    let mut kind = None;
    let mut level = "cores";
    let mut numbers = Vec::new();
    for word in rest.split([',', ' ']).filter(|word| !word.is_empty()) {
        if let Some(granularity) = word.strip_prefix("granularity=").or(word.strip_prefix("gran=")) {
            level = level_of(granularity)?;
        } else if let Ok(number) = word.parse::<usize>() {
            numbers.push(number);
        } else if !["verbose", "warnings", "respect", "reset"].contains(&word.trim_start_matches("no")) {
            kind.get_or_insert(word);
        }
    }
    let number = |position: usize| numbers.get(position).copied().unwrap_or(0);
    let in_order = |inner_levels: usize, offset: usize| {
        let mut order = sorted(allowed, topology, inner_levels.min(DEPTH - 1));
        order.rotate_left(offset % allowed.len().max(1));
        order.into_iter().map(|core| vec![core]).collect()
    };
    let (policy, places): (_, Vec<Place>) = match kind? {
        "none" | "disabled" => (Policy::Unbound, Vec::new()),
        "compact" => (Policy::InTurn, in_order(number(0), number(1))),
        "scatter" => (Policy::InTurn, in_order((DEPTH - 1).saturating_sub(number(0)), number(1))),
        "logical" => (Policy::InTurn, in_order(0, number(0))),
        "physical" => (Policy::InTurn, in_order(1, number(0))),
        "balanced" => (Policy::Spread, in_order(0, 0)),
        "explicit" => (Policy::InTurn, listed(list)?),
        _ => return None,
    };
    // A thread may use every hardware thread of its granule.
    let widen = |place: Place| {
        let granules: Vec<_> = place.iter().map(|&core| topology(level, core)).collect();
        let is_inside =
            |core: &u32| place.contains(core) || (level != "threads" && granules.contains(&topology(level, *core)));
        allowed.iter().copied().filter(is_inside).collect()
    };
    Some((policy, places.into_iter().map(widen).collect()))
}

fn level_of(granularity: &str) -> Option<&'static str> {
    match granularity {
        "fine" | "thread" => Some("threads"),
        "core" => Some("cores"),
        "ll_cache" | "l3_cache" => Some("ll_caches"),
        "numa_domain" | "node" => Some("numa_domains"),
        "socket" | "package" => Some("sockets"),
        _ => None,
    }
}

/// Sorts the hardware threads by socket, core and thread, except that the innermost `inner_levels` levels count first.
fn sorted(allowed: &[u32], topology: Topology, inner_levels: usize) -> Vec<u32> {
    let mut sockets = Vec::<(String, Vec<(String, usize)>)>::new();
    let mut keyed = Vec::new();
    for &hardware_thread in allowed {
        let socket = position_of(&mut sockets, topology("sockets", hardware_thread));
        let cores = &mut sockets[socket].1;
        let core = position_of(cores, topology("cores", hardware_thread));
        let mut key = [socket, core, cores[core].1];
        cores[core].1 += 1;
        key.rotate_right(inner_levels);
        key[..inner_levels].reverse();
        keyed.push((key, hardware_thread));
    }
    keyed.sort();
    keyed.into_iter().map(|(_, hardware_thread)| hardware_thread).collect()
}

fn position_of<T: Default>(groups: &mut Vec<(String, T)>, name: String) -> usize {
    groups.iter().position(|group| group.0 == name).unwrap_or_else(|| {
        groups.push((name, T::default()));
        groups.len() - 1
    })
}

/// Such as `3,0-2,{4,5},8-14:2`. A set in braces is one place, and a range has a place for each core.
fn listed(text: &str) -> Option<Vec<Place>> {
    let mut places = Vec::new();
    for (position, part) in text.split(['{', '}']).enumerate() {
        let ranges = part.split([',', ' ']).filter(|range| !range.is_empty()).map(range);
        let cores = ranges.collect::<Option<Vec<_>>>()?.concat();
        if position % 2 == 1 {
            places.push(cores);
        } else {
            places.extend(cores.into_iter().map(|core| vec![core]));
        }
    }
    Some(places)
}

fn range(text: &str) -> Option<Vec<u32>> {
    let (bounds, stride) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let [first, last] = [first, last].map(|bound| bound.parse().ok().filter(|&core| core < MAX_CORE));
    let stride = stride.parse().ok().filter(|&stride| stride > 0)?;
    Some((first?..=last?).step_by(stride).collect())
}
