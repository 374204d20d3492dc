//! Each crate uses only the ones below it.

use crate::sandbox::repository;

#[test]
fn crates_depend_only_downwards() {
    let both = ["cere-dumps-format", "cere-process"];
    let allowed: [(&str, &[&str]); _] = [
        ("process", &[]),
        ("dumps-format", &["cere-process"]),
        ("footprint", &[]),
        ("reads", &["cere-footprint", "cere-process"]),
        ("flops", &["cere-process"]),
        ("count", &["cere-dumps-format"]),
        ("count-runtime", &["cere-count", "cere-dumps-format"]),
        ("count-tools", &["cere-count"]),
        ("fuse", &[]),
        ("pass", &["cere-count", "cere-dumps-format", "cere-fuse"]),
        ("cluster", &["cere-dumps-format"]),
        ("tune", &["cere-cluster", "cere-dumps-format", "cere-fuse"]),
        ("freq", &["cere-dumps-format"]),
        ("results", &[]),
        ("turns", &[]),
        ("roofs", &[]),
        ("report", &["cere-cluster", "cere-dumps-format", "cere-roofs"]),
        ("capture", &both),
        ("replay", &["cere-count", both[0], both[1]]),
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
