//! Which cores a team's threads run on. The captured runtime knows only the capturing machine's, so the loader reads
//! `OMP_PROC_BIND` and `OMP_PLACES` itself, by OpenMP's rules, or else `KMP_AFFINITY`.

use super::affinity;
use cere_dumps_format::team::{AFFINITY, Team};
use cere_process::sys;
use std::collections::BTreeSet;
use std::path::Path;

/// A set of cores.
pub type Place = Vec<u32>;

/// Names a core's group at some level, such as `sockets`.
pub type Topology<'a> = &'a dyn Fn(&str, u32) -> String;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Unbound,
    Primary,
    Close,
    Spread,
    /// Thread after thread takes the next place, and after the last comes the first again.
    InTurn,
}

#[derive(Clone, Debug)]
pub struct Binding {
    policy: Policy,
    places: Vec<Place>,
    pub allowed: Vec<u32>,
    /// How many of those the threads may run on.
    pub usable: usize,
    /// The same, with a core's hardware threads counted once.
    pub whole_cores: usize,
}

fn of_this_machine(level: &str, core: u32) -> String {
    let folder = Path::new("/sys/devices/system/cpu").join(format!("cpu{core}"));
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).ok();
    let names =
        || folder.read_dir().into_iter().flatten().flatten().filter_map(|one| one.file_name().into_string().ok());
    match level {
        "cores" => read("topology/thread_siblings_list").unwrap_or(core.to_string()),
        "sockets" => read("topology/physical_package_id").unwrap_or_default(),
        "ll_caches" => read("cache/index3/shared_cpu_list").unwrap_or_default(),
        "numa_domains" => names().find(|name| name.starts_with("node")).unwrap_or_default(),
        _ => core.to_string(),
    }
}

impl Binding {
    pub fn new(settings: &[Option<String>; 2], allowed: Vec<u32>, topology: Topology) -> Result<Self, String> {
        let (policy, mut places, setting) = match settings[0].as_ref().and_then(|text| text.strip_prefix(AFFINITY)) {
            Some(value) => {
                let setting = format!("KMP_AFFINITY or GOMP_CPU_AFFINITY asks for `{value}`");
                let (policy, places) = affinity::parse(&value.to_lowercase(), &allowed, topology).ok_or_else(|| {
                    format!("{setting}, which a replay cannot follow: use OMP_PROC_BIND and OMP_PLACES")
                })?;
                (policy, places, setting)
            }
            None => by_standard(settings, &allowed, topology)?,
        };
        if policy == Policy::Unbound {
            places = named("cores", &allowed, topology).unwrap_or_default();
        }
        places.iter_mut().for_each(|place| place.retain(|core| allowed.contains(core)));
        places.retain(|place| !place.is_empty());
        if places.is_empty() {
            return Err(format!("{setting}, and this process may use none of those cores"));
        }
        let used = if policy == Policy::Primary { &places[..1] } else { &places };
        let used = Vec::from_iter(allowed.iter().copied().filter(|core| used.iter().any(|place| place.contains(core))));
        let whole_cores = named("cores", &used, topology).map_or(0, |cores| cores.len());
        Ok(Self { policy, places, allowed, usable: used.len(), whole_cores })
    }

    /// Where nothing is `asked` for, the application's holds if it can.
    pub fn of_team(team: &Team, asked: &[Option<String>; 2]) -> Result<Self, String> {
        let bind = |settings| Self::new(settings, sys::allowed_cores(), &of_this_machine);
        let inherited = asked.iter().all(Option::is_none).then(|| bind(&team.binding).ok()).flatten();
        inherited.map_or_else(|| bind(asked), Ok)
    }

    pub fn is_bound(&self) -> bool {
        self.policy != Policy::Unbound
    }

    /// Each thread's cores. Unbound threads only start there: the first on `first_core`, and each on a core of its own.
    pub fn assign(&self, threads: usize, first_core: u32) -> Vec<Place> {
        let count = self.places.len();
        let mut order = self.places.clone();
        order.rotate_left(self.places.iter().position(|place| place.contains(&first_core)).unwrap_or(0));
        order[0].sort_by_key(|&core| core != first_core);
        let of = |thread: usize| match self.policy {
            Policy::Unbound => vec![order[thread % count][thread / count % order[thread % count].len()]],
            Policy::Primary => self.places[0].clone(),
            Policy::InTurn => self.places[thread % count].clone(),
            Policy::Close if threads <= count => self.places[thread].clone(),
            Policy::Close | Policy::Spread => self.places[thread * count / threads].clone(),
        };
        (0..threads).map(of).collect()
    }
}

/// Reads `OMP_PROC_BIND` and `OMP_PLACES`. Also returns the setting in words.
fn by_standard(
    [policy, places]: &[Option<String>; 2],
    allowed: &[u32],
    topology: Topology,
) -> Result<(Policy, Vec<Place>, String), String> {
    let tidy = |text: &Option<String>| {
        text.as_ref().map(|text| text.replace(' ', "").to_lowercase()).filter(|text| !text.is_empty())
    };
    let list = tidy(places);
    let policy = match tidy(policy).as_deref().and_then(|list| list.split(',').next()) {
        Some("false") => Policy::Unbound,
        None if list.is_none() => Policy::Unbound,
        None | Some("true" | "spread") => Policy::Spread,
        Some("close") => Policy::Close,
        Some("primary" | "master") => Policy::Primary,
        Some(other) => return Err(format!("OMP_PROC_BIND is `{other}`: give false, true, primary, close or spread")),
    };
    let list = list.filter(|_| policy != Policy::Unbound).unwrap_or("cores".into());
    let setting = format!("OMP_PLACES is `{list}`");
    let places = named(&list, allowed, topology).or_else(|| listed(&list)).ok_or_else(|| {
        format!("{setting}: give threads, cores, ll_caches, numa_domains, sockets, or a list such as {{0,1}},{{2:2}}")
    })?;
    Ok((policy, places, setting))
}

/// Such as `cores` or `sockets(2)`.
fn named(text: &str, allowed: &[u32], topology: Topology) -> Option<Vec<Place>> {
    let (level, most) = match text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        Some((level, most)) => (level, most.parse().ok()?),
        None => (text, usize::MAX),
    };
    ["threads", "cores", "ll_caches", "numa_domains", "sockets"].contains(&level).then_some(())?;
    let mut groups = Vec::<(String, Place)>::new();
    // A core's hardware threads are neighbours as places, whatever their numbers.
    for &core in allowed {
        let name = topology(if level == "threads" { "cores" } else { level }, core);
        match groups.iter_mut().find(|group| group.0 == name) {
            Some(group) => group.1.push(core),
            None => groups.push((name, vec![core])),
        }
    }
    let split = |(_, place): (String, Place)| {
        place.chunks(if level == "threads" { 1 } else { place.len() }).map(<[u32]>::to_vec).collect::<Vec<_>>()
    };
    Some(groups.into_iter().flat_map(split).take(most).collect())
}

/// Such as `{0,1},{2:2}` or `{0:2}:4:2`. A `!` takes a place out of the list.
fn listed(mut text: &str) -> Option<Vec<Place>> {
    let mut places = Vec::<Place>::new();
    let mut excluded = Vec::new();
    while !text.is_empty() {
        let list = if text.starts_with('!') { &mut excluded } else { &mut places };
        text = text.strip_prefix('!').unwrap_or(text);
        let (inside, rest) = match text.strip_prefix('{') {
            Some(open) => open.split_once('}')?,
            None => text.split_at(text.find([',', ':']).unwrap_or(text.len())),
        };
        let (repeat, rest) = rest.split_once(',').unwrap_or((rest, ""));
        let place = cores(inside)?;
        for shift in shifts(repeat)? {
            list.push(place.iter().map(|core| core.checked_add_signed(shift)).collect::<Option<_>>()?);
        }
        text = rest;
    }
    let as_set = |place: &Place| BTreeSet::from_iter(place.iter().copied());
    places.retain(|place| excluded.iter().all(|other| as_set(other) != as_set(place)));
    Some(places)
}

/// What stands between a place's braces, such as `0:4,!2`. A `!` takes a core out of the place.
fn cores(text: &str) -> Option<Place> {
    let mut place = Place::new();
    let mut excluded = Vec::new();
    for part in text.split(',') {
        if let Some(core) = part.strip_prefix('!') {
            excluded.push(core.parse().ok()?);
            continue;
        }
        let (first, repeat) = part.split_at(part.find(':').unwrap_or(part.len()));
        for shift in shifts(repeat)? {
            place.push(first.parse::<u32>().ok()?.checked_add_signed(shift)?);
        }
    }
    place.retain(|core| !excluded.contains(core));
    Some(place)
}

/// What `:COUNT:STRIDE`, `:COUNT` or nothing adds to a number, each time.
fn shifts(text: &str) -> Option<impl Iterator<Item = i32> + use<>> {
    let (count, stride) = match text.split(':').collect::<Vec<_>>()[..] {
        [""] => (1, 1),
        ["", count] => (count.parse::<i16>().ok()?, 1),
        ["", count, stride] => (count.parse().ok()?, stride.parse::<i16>().ok()?),
        _ => return None,
    };
    (1..=1024).contains(&count).then(|| (0..i32::from(count)).map(move |index| index * i32::from(stride)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores. Hardware threads `n` and `n + 4` share a core.
    fn placed(policy: &str, places: &str, threads: usize) -> Result<Vec<Place>, String> {
        let topology = |level: &str, core: u32| if level == "cores" { core % 4 } else { core % 4 / 2 }.to_string();
        Binding::new(&[policy, places].map(|text| Some(text.into())), (0..8).collect(), &topology)
            .map(|one| one.assign(threads, 6))
    }

    #[test]
    fn threads_go_where_openmp_says() {
        assert_eq!(placed("close", "", 2).unwrap(), [[0, 4], [1, 5]]);
        assert_eq!(placed("", "cores", 2).unwrap(), [[0, 4], [2, 6]]);
        assert_eq!(placed("Close", "THREADS", 3).unwrap(), [[0], [4], [1]]);
        assert_eq!(placed("spread,close", "sockets", 2).unwrap(), [[0, 1, 4, 5], [2, 3, 6, 7]]);
        assert_eq!(placed("close", "threads(2)", 4).unwrap(), [[0], [0], [4], [4]]);
        assert_eq!(placed("master", "3, 1", 2).unwrap(), [[3], [3]]);
        assert_eq!(placed("close", "{0:2}:2:4, {7:2:-1}", 3).unwrap(), [[0, 1], [4, 5], [7, 6]]);
    }

    #[test]
    fn an_exclamation_mark_takes_out_a_core_or_a_place() {
        assert_eq!(placed("close", "{0:4,!1}:2:4", 2).unwrap(), [[0, 2, 3], [4, 6, 7]]);
        assert_eq!(placed("close", "{0:2}:3:2,!{3,2}", 2).unwrap(), [[0, 1], [4, 5]]);
    }

    #[test]
    fn the_runtimes_own_variable_overrides_the_standards() {
        let by = |value: &str, threads| placed(&format!("{AFFINITY}{value}"), "{7}", threads);
        assert_eq!(by("compact", 3).unwrap(), [[0, 4], [0, 4], [1, 5]]);
        assert_eq!(by("verbose,granularity=fine,compact,1,0", 5).unwrap(), [[0], [1], [2], [3], [4]]);
        assert_eq!(by("granularity=thread,SCATTER", 5).unwrap(), [[0], [2], [1], [3], [4]]);
        assert_eq!(by("granularity=fine,compact,0,3", 2).unwrap(), [[5], [2]]);
        let listed = by("granularity=fine,proclist=[3,0-2:2,{4,5}],explicit", 5).unwrap();
        assert_eq!(listed, [vec![3], vec![0], vec![2], vec![4, 5], vec![3]]);
        assert_eq!(by("none", 2), placed("false", "", 2));
        assert!(by("granularity=tile,compact", 2).unwrap_err().contains("cannot follow"));
    }

    #[test]
    fn unbound_threads_start_on_cores_of_their_own() {
        assert_eq!(placed("false", "{0}", 5).unwrap(), [[6], [3], [0], [1], [2]]);
    }

    #[test]
    fn what_cannot_be_followed_is_named() {
        for (policy, places, cause) in
            [("near", "", "`near`"), ("", "{0", "`{0`"), ("", "{99}", "none of those"), ("", "{0}:0", "list")]
        {
            assert!(placed(policy, places, 2).unwrap_err().contains(cause));
        }
    }
}
