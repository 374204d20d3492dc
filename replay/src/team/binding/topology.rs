//! How a machine's hardware threads are grouped into cores, caches, NUMA domains and sockets.
//!
//! Linux calls each hardware thread a CPU, and numbers them. Those numbers are what the loader calls cores elsewhere.

use std::path::Path;

/// A set of hardware threads that one thread may run on.
pub type Place = Vec<u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Thread,
    Core,
    LastLevelCache,
    NumaDomain,
    Socket,
}

/// Names the group that a hardware thread belongs to at some level. Only the equality of two names means anything.
pub type Topology<'a> = &'a dyn Fn(Level, u32) -> String;

pub fn of_this_machine(level: Level, cpu: u32) -> String {
    let folder = Path::new("/sys/devices/system/cpu").join(format!("cpu{cpu}"));
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).ok();
    match level {
        Level::Thread => cpu.to_string(),
        Level::Core => read("topology/thread_siblings_list").unwrap_or(cpu.to_string()),
        Level::LastLevelCache => read("cache/index3/shared_cpu_list").unwrap_or_default(),
        Level::NumaDomain => numa_node(&folder).unwrap_or_default(),
        Level::Socket => read("topology/physical_package_id").unwrap_or_default(),
    }
}

/// A CPU's folder has a link such as `node0`.
fn numa_node(folder: &Path) -> Option<String> {
    let mut names = folder.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.find(|name| name.starts_with("node"))
}

/// Splits `cpus` into the groups of a level, in order of first appearance.
pub fn groups(level: Level, cpus: &[u32], topology: Topology) -> Vec<Place> {
    if level == Level::Thread {
        // As places, a core's hardware threads are neighbours, whatever their numbers are.
        return groups(Level::Core, cpus, topology).concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    let mut names = Vec::new();
    let mut groups: Vec<Place> = Vec::new();
    for &cpu in cpus {
        let name = topology(level, cpu);
        match names.iter().position(|known| *known == name) {
            Some(position) => groups[position].push(cpu),
            None => {
                names.push(name);
                groups.push(vec![cpu]);
            }
        }
    }
    groups
}
