//! Each crate uses only the ones below it.

use crate::sandbox::repository;

#[test]
fn crates_depend_only_downwards() {
    let both = ["cere-dumps-format", "cere-process"];
    let allowed: [(&str, &[&str]); _] = [
        ("support/process", &[]),
        ("dumps-format", &["cere-process", "cere-statistics"]),
        ("support/footprint", &[]),
        ("support/reads", &["cere-footprint", "cere-process"]),
        ("support/instructions", &[]),
        ("tools/flops/engine", &["cere-instructions", "cere-process"]),
        ("tools/count/tallies", &["cere-dumps-format"]),
        ("tools/count/runtime", &["cere-count", "cere-dumps-format"]),
        ("tools/count/converters", &["cere-count"]),
        ("tools/fuse/planner", &[]),
        ("pass", &["cere-count", "cere-dumps-format", "cere-freq-kernel", "cere-fuse"]),
        ("cluster", &["cere-dumps-format"]),
        ("tune", &["cere-cluster", "cere-dumps-format", "cere-fuse", "cere-replay-protocol"]),
        ("tools/freq/kernel", &["cere-dumps-format"]),
        ("tools/freq/analysis", &["cere-freq-kernel"]),
        ("support/results", &[]),
        ("support/turns", &[]),
        ("report/roofs", &[]),
        ("report", &["cere-cluster", "cere-dumps-format", "cere-roofs"]),
        ("capture", &both),
        ("replay/protocol", &both),
        ("replay", &[both[0], both[1], "cere-replay-protocol", "cere-statistics"]),
    ];
    for (folder, allowed) in allowed {
        let manifest = std::fs::read_to_string(repository().join(folder).join("Cargo.toml")).unwrap();
        let used: Vec<_> = manifest
            .lines()
            .filter_map(|line| line.split(['.', ' ']).next())
            .filter(|name| name.starts_with("cere-"))
            .collect();
        assert_eq!(used, allowed, "{folder}");
        assert_eq!(manifest.contains("llvm-sys"), folder == "pass", "{folder}");
    }
}
