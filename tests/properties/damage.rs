//! Gives a reader damaged copies of valid inputs.
//!
//! Random bytes would be refused at the first check. A valid input with a few edits reaches the code behind that check.

use crate::runner::config;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use std::cell::Cell;
use std::path::Path;

/// Numbers at the edges of the types that readers parse.
const EDGE_NUMBERS: &[&str] = &[
    "0",
    "-1",
    "0x",
    "4294967296",
    "4503599627370495",
    "9223372036854775807",
    "18446744073709551615",
    "340282366920938463463374607431768211456",
    "1e999",
    "NaN",
];

/// Generates what an edit puts in.
fn insertion() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        vec(any::<u8>(), 0..3),
        // These are the edges of a byte, and bincode's marks of wider numbers.
        vec(select(&[0u8, 1, 0x7f, 0x80, 0xfb, 0xfc, 0xfd, 0xff][..]), 1),
        select(EDGE_NUMBERS).prop_map(|number| number.as_bytes().to_vec()),
        "[ \n\r\"',.=\\x00éİ\u{feff}-]{0,2}".prop_map(String::into_bytes),
    ]
}

/// Generates copies of `pieces` in which one piece is replaced, preceded by something, repeated, or made the last.
fn edit_of_one_piece(pieces: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (0..pieces.len(), insertion(), 0..6).prop_map(move |(at, inserted, how)| {
        let mut pieces = pieces.clone();
        match how {
            0 => pieces.insert(at, inserted),
            1 => pieces.insert(at, pieces[at].clone()),
            2 => pieces.truncate(at),
            _ => pieces[at] = inserted,
        }
        pieces.concat()
    })
}

/// Generates copies of `input` with one edit to a byte, a word or a line.
fn one_edit(input: Vec<u8>) -> BoxedStrategy<Vec<u8>> {
    if input.is_empty() {
        return insertion().boxed();
    }
    let words = input.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()).map(Vec::from).collect();
    let lines = input.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
    let bytes = (0..input.len(), 0..3usize, insertion()).prop_map(move |(at, removed, inserted)| {
        let end = input.len().min(at + removed);
        [&input[..at], &inserted, &input[end..]].concat()
    });
    prop_oneof![2 => bytes, 2 => edit_of_one_piece(words), 1 => edit_of_one_piece(lines)].boxed()
}

/// Generates copies of the samples with one, two or three edits.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let once = select(samples).prop_flat_map(one_edit).boxed();
    let twice = once.clone().prop_flat_map(one_edit).boxed();
    let three_times = twice.clone().prop_flat_map(one_edit);
    prop_oneof![2 => once, 1 => twice, 1 => three_times]
}

/// Calls `reader` with damaged copies of `samples`. It must not panic, and returns whether it accepted the input.
pub fn read_damaged(cases: u32, samples: &[impl AsRef<[u8]>], reader: impl Fn(&[u8]) -> bool) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &samples {
        assert!(reader(sample), "a sample is refused as it is");
    }
    let has_refused = Cell::new(false);
    let outcome = TestRunner::new(config(cases)).run(&damaged(samples), |input| {
        if !reader(&input) {
            has_refused.set(true);
        }
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert!(has_refused.get(), "no damage made a difference");
}

/// Does the same for a reader that takes a file, which is called `name`.
pub fn read_damaged_file(cases: u32, samples: &[impl AsRef<[u8]>], name: &str, reader: impl Fn(&Path) -> bool) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    read_damaged(cases, samples, |bytes| {
        // Some file systems flush a file that is overwritten, which is slow.
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, bytes).unwrap();
        reader(&path)
    });
}
