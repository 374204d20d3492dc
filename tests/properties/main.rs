//! Property tests: what is written is read back, and no reader panics on a damaged input.
//!
//! Each test tries a fixed number of cases from a fixed seed, so that the suite gives the same answer every time. For a
//! longer search, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`. A failure shows the smallest input that proptest found.

mod clustering;
mod damage;
mod round_trips;
mod runner;
mod stored;
mod text;
mod tools;
