//! The settings of every property test, and the files that they take their samples from.

use proptest::test_runner::{Config, RngSeed, contextualize_config};
use std::path::{Path, PathBuf};

/// Returns the settings for a test of `cases` cases. proptest's own variables override them.
pub fn config(cases: u32) -> Config {
    contextualize_config(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}

/// Returns the path of a file under `tests`.
pub fn sample_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(sample_path(name)).unwrap()
}
