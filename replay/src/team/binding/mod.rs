//! Decides which cores a team's threads run on.
//!
//! The captured runtime knows only the capturing machine's cores. So the loader reads the variables that bind threads
//! itself, and applies them to this machine.

mod kmp_affinity;
mod omp_places;
mod policy;
mod topology;

use cere_dumps_format::team::{AFFINITY, Team};
use cere_process::sys;
use policy::{Policy, Request};
use topology::{Level, Place, Topology};

/// A policy and a list of places, as [`cere_dumps_format::team::binding`] returns them.
pub type BindingSettings = [Option<String>; 2];

#[derive(Clone, Debug)]
pub struct Binding {
    policy: Policy,
    /// There is at least one place, and none is empty.
    places: Vec<Place>,
    /// The hardware threads that this process may use.
    pub allowed: Vec<u32>,
    /// How many of those the team may run on.
    pub usable: usize,
    /// How many cores those are, when a core's hardware threads count once.
    pub whole_cores: usize,
}

impl Binding {
    /// Follows what the user has `asked` for. If that is nothing, the application's binding holds if this machine
    /// allows it.
    pub fn of_team(team: &Team, asked: &BindingSettings) -> Result<Self, String> {
        let bind = |settings| Self::new(settings, sys::allowed_cores(), &topology::of_this_machine);
        if asked.iter().all(Option::is_none)
            && let Ok(inherited) = bind(&team.binding)
        {
            return Ok(inherited);
        }
        bind(asked)
    }

    fn new([policy, places]: &BindingSettings, allowed: Vec<u32>, topology: Topology) -> Result<Self, String> {
        let Request { policy, mut places, setting } = match policy.as_ref().and_then(|text| text.strip_prefix(AFFINITY))
        {
            Some(value) => kmp_affinity::parse(value, &allowed, topology)?,
            None => omp_places::parse(policy.as_deref(), places.as_deref(), &allowed, topology)?,
        };
        if policy == Policy::Unbound {
            places = topology::groups(Level::Core, &allowed, topology);
        }
        for place in &mut places {
            place.retain(|cpu| allowed.contains(cpu));
        }
        places.retain(|place| !place.is_empty());
        if places.is_empty() {
            return Err(format!("{setting}, and this process may use none of those cores"));
        }

        let used_places = if policy == Policy::Primary { &places[..1] } else { &places };
        let mut used = allowed.clone();
        used.retain(|cpu| used_places.iter().any(|place| place.contains(cpu)));
        let whole_cores = topology::groups(Level::Core, &used, topology).len();
        Ok(Self { policy, places, allowed, usable: used.len(), whole_cores })
    }

    pub fn is_bound(&self) -> bool {
        self.policy != Policy::Unbound
    }

    /// Returns each thread's place. Unbound threads only start there, the first on `first_core`.
    pub fn assign(&self, threads: usize, first_core: u32) -> Vec<Place> {
        let count = self.places.len();
        let by = |position: &dyn Fn(usize) -> usize| {
            (0..threads).map(|thread| self.places[position(thread)].clone()).collect()
        };
        match self.policy {
            Policy::Unbound => self.starting_points(threads, first_core),
            Policy::Primary => by(&|_| 0),
            Policy::InTurn => by(&|thread| thread % count),
            Policy::Close if threads <= count => by(&|thread| thread),
            Policy::Close | Policy::Spread => by(&|thread| thread * count / threads),
        }
    }

    /// Gives each unbound thread a core of its own. Only once the cores run out are their other hardware threads used.
    fn starting_points(&self, threads: usize, first_core: u32) -> Vec<Place> {
        let mut cores = self.places.clone();
        cores.rotate_left(self.places.iter().position(|core| core.contains(&first_core)).unwrap_or(0));
        cores[0].sort_by_key(|&cpu| cpu != first_core);
        let starting_point = |thread: usize| {
            let core = &cores[thread % cores.len()];
            let round = thread / cores.len();
            vec![core[round % core.len()]]
        };
        (0..threads).map(starting_point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The machine has two sockets of two cores. The hardware threads `n` and `n + 4` share a core.
    fn topology(level: Level, cpu: u32) -> String {
        match level {
            Level::Thread => cpu.to_string(),
            Level::Core => (cpu % 4).to_string(),
            _ => (cpu % 4 / 2).to_string(),
        }
    }

    fn placed(policy: &str, places: &str, threads: usize) -> Result<Vec<Place>, String> {
        let settings = [Some(policy.into()), Some(places.into())];
        Ok(Binding::new(&settings, (0..8).collect(), &topology)?.assign(threads, 6))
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
