//! Which folder's crates may use which. `ARCHITECTURE.md` shows the same layers.

use std::path::Path;

/// Each layer is a folder, with the layers that lie directly below it. A crate may use the crates of its own layer, and
/// of all layers that can be reached downwards from there. Each folder in `tools` is a layer of its own.
const LAYERS: &[(&str, &[&str])] = &[
    ("tools", &["tune"]),
    ("report/gather", &["report", "pipeline"]),
    ("tune", &["pipeline"]),
    ("pipeline", &["cluster", "replay/protocol"]),
    ("report", &["cluster"]),
    ("pass", &["dumps-format"]),
    ("capture", &["dumps-format"]),
    ("replay", &["replay/protocol"]),
    ("replay/protocol", &["dumps-format"]),
    ("cluster", &["dumps-format"]),
    ("dumps-format", &["support"]),
    ("support", &[]),
];

/// The command line, the benchmark and the tests may use everything, and nothing may use them.
fn is_on_top(folder: &Path) -> bool {
    folder == Path::new("") || folder.starts_with("bench") || folder.starts_with("tests")
}

/// Returns the innermost layer that holds the folder.
fn layer_of(folder: &Path) -> Option<&'static str> {
    LAYERS.iter().map(|&(layer, _)| layer).filter(|layer| folder.starts_with(layer)).max_by_key(|layer| layer.len())
}

fn reaches(layer: &str, lower: &str) -> bool {
    let (_, below) = LAYERS.iter().find(|(name, _)| *name == layer).unwrap();
    layer == lower || below.iter().any(|next| reaches(next, lower))
}

fn may_use(user: &Path, used: &Path) -> bool {
    if is_on_top(user) {
        return true;
    }
    match (layer_of(user), layer_of(used)) {
        (Some("tools"), Some("tools")) => user.iter().take(2).eq(used.iter().take(2)),
        (Some(layer), Some(lower)) => reaches(layer, lower),
        _ => false,
    }
}

mod tests {
    use super::*;
    use crate::workspace::Workspace;

    #[test]
    fn crates_depend_only_downwards() {
        let workspace = Workspace::read();
        let mut faults = Vec::new();
        for package in &workspace.packages {
            let user = workspace.folder_of(package);
            if !is_on_top(user) && layer_of(user).is_none() {
                faults.push(format!("{} is in no layer", user.display()));
            }
            for path in package.dependencies.iter().filter_map(|dependency| dependency.path.as_ref()) {
                let used = workspace.relative(path);
                if !may_use(user, used) {
                    faults.push(format!("{} may not use {}", user.display(), used.display()));
                }
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    /// The plugins take LLVM's functions from the compiler that loads them, so no other crate could be linked with those.
    #[test]
    fn only_the_plugins_use_llvm() {
        let workspace = Workspace::read();
        let uses_llvm = |name: &str| ["llvm-sys", "cere-llvm"].contains(&name);
        for package in &workspace.packages {
            let folder = workspace.folder_of(package);
            let is_plugin = folder.ends_with("pass") || folder.starts_with("support/llvm");
            assert_eq!(
                package.dependencies.iter().any(|used| uses_llvm(&used.name)),
                is_plugin,
                "{}",
                folder.display()
            );
        }
    }

    #[test]
    fn upward_and_sideways_uses_are_refused() {
        let may_use = |user: &str, used: &str| may_use(Path::new(user), Path::new(used));
        assert!(may_use("tools/count/command", "tools/count/tallies"));
        assert!(may_use("tools/count/command", "support/symbols"));
        assert!(may_use("pipeline", "replay/protocol"));
        assert!(!may_use("pipeline", "replay"));
        assert!(!may_use("pipeline", "tune/search"));
        assert!(!may_use("report", "pipeline"));
        assert!(!may_use("tools/count/command", "tools/flops/engine"));
        assert!(!may_use("tune", ""));
    }
}
