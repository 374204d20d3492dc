//! Reads `OMP_PROC_BIND` and `OMP_PLACES`, by the rules of the OpenMP standard.

use super::policy::{Policy, Request};
use super::topology::{self, Level, Place, Topology};
use std::collections::BTreeSet;

/// An interval such as `0:4` may be at most this long.
const MAX_COUNT: i16 = 1024;

pub fn parse(
    proc_bind: Option<&str>,
    places: Option<&str>,
    allowed: &[u32],
    topology: Topology,
) -> Result<Request, String> {
    let proc_bind = tidy(proc_bind);
    let places = tidy(places);
    // Later entries of the list are for nested regions.
    let outermost = proc_bind.as_deref().and_then(|list| list.split(',').next());
    let policy = match outermost {
        Some("false") => Policy::Unbound,
        None if places.is_none() => Policy::Unbound,
        None | Some("true" | "spread") => Policy::Spread,
        Some("close") => Policy::Close,
        Some("primary" | "master") => Policy::Primary,
        Some(other) => return Err(format!("OMP_PROC_BIND is `{other}`: give false, true, primary, close or spread")),
    };
    let text = match &places {
        Some(text) if policy != Policy::Unbound => text,
        _ => "cores",
    };
    let setting = format!("OMP_PLACES is `{text}`");
    match parse_abstract_name(text, allowed, topology).or_else(|| parse_list(text)) {
        Some(places) => Ok(Request { policy, places, setting }),
        None => Err(format!(
            "{setting}: give threads, cores, ll_caches, numa_domains, sockets, or a list such as {{0,1}},{{2:2}}"
        )),
    }
}

/// Spaces and case do not matter, and an empty variable counts as unset.
fn tidy(text: Option<&str>) -> Option<String> {
    let text = text?.replace(' ', "").to_lowercase();
    (!text.is_empty()).then_some(text)
}

/// Parses a name such as `cores` or `sockets(2)`.
fn parse_abstract_name(text: &str, allowed: &[u32], topology: Topology) -> Option<Vec<Place>> {
    let (name, max_places) = match text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        Some((name, count)) => (name, count.parse().ok()?),
        None => (text, usize::MAX),
    };
    let level = match name {
        "threads" => Level::Thread,
        "cores" => Level::Core,
        "ll_caches" => Level::LastLevelCache,
        "numa_domains" => Level::NumaDomain,
        "sockets" => Level::Socket,
        _ => return None,
    };
    let mut places = topology::groups(level, allowed, topology);
    places.truncate(max_places);
    Some(places)
}

/// Parses a list such as `{0,1},{2:2}` or `{0:2}:4:2`. A `!` takes a place out of the list.
fn parse_list(mut text: &str) -> Option<Vec<Place>> {
    let mut places: Vec<Place> = Vec::new();
    let mut excluded: Vec<Place> = Vec::new();
    while !text.is_empty() {
        let list = match text.strip_prefix('!') {
            Some(rest) => {
                text = rest;
                &mut excluded
            }
            None => &mut places,
        };
        let (inside_braces, rest) = match text.strip_prefix('{') {
            Some(opened) => opened.split_once('}')?,
            None => text.split_at(text.find([',', ':']).unwrap_or(text.len())),
        };
        let (interval, rest) = rest.split_once(',').unwrap_or((rest, ""));
        let place = parse_place(inside_braces)?;
        for shift in parse_interval(interval)? {
            let shifted = place.iter().map(|cpu| cpu.checked_add_signed(shift));
            list.push(shifted.collect::<Option<_>>()?);
        }
        text = rest;
    }
    let as_set = |place: &Place| BTreeSet::from_iter(place.iter().copied());
    places.retain(|place| excluded.iter().all(|other| as_set(other) != as_set(place)));
    Some(places)
}

/// Parses what stands between a place's braces, such as `0:4,!2`. A `!` takes a hardware thread out of the place.
fn parse_place(text: &str) -> Option<Place> {
    let mut place = Place::new();
    let mut excluded = Vec::new();
    for part in text.split(',') {
        if let Some(cpu) = part.strip_prefix('!') {
            excluded.push(cpu.parse().ok()?);
            continue;
        }
        let (first, interval) = part.split_at(part.find(':').unwrap_or(part.len()));
        let first: u32 = first.parse().ok()?;
        for shift in parse_interval(interval)? {
            place.push(first.checked_add_signed(shift)?);
        }
    }
    place.retain(|cpu| !excluded.contains(cpu));
    Some(place)
}

/// Parses `:COUNT:STRIDE`, `:COUNT` or nothing. Returns what each repetition adds to the number or the place before it.
fn parse_interval(text: &str) -> Option<Vec<i32>> {
    let fields: Vec<_> = text.split(':').collect();
    let (count, stride): (i16, i16) = match fields[..] {
        [""] => (1, 1),
        ["", count] => (count.parse().ok()?, 1),
        ["", count, stride] => (count.parse().ok()?, stride.parse().ok()?),
        _ => return None,
    };
    if !(1..=MAX_COUNT).contains(&count) {
        return None;
    }
    Some((0..i32::from(count)).map(|index| index * i32::from(stride)).collect())
}
