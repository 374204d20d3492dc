//! Makes the inputs of the C and C++ programs, which are the same on every machine.

use crate::folder::Folder;
use anyhow::Result;
use std::collections::BTreeSet;
use std::f64::consts::TAU;
use std::fmt::Write;

const SAMPLES_A_SECOND: u32 = 44_100;

/// A generator of our own, since that of a library could change with its version.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Takes LAPACK's sources as real text.
pub fn text(folder: &Folder) -> Result<()> {
    folder.run("export LC_ALL=C && cat ../sources/lapack/SRC/*.f | head -c 16000000 > input")
}

/// Makes four minutes of fading chords over noise, with four chords a second.
pub fn music(folder: &Folder) -> Result<()> {
    let mut random = Random(1);
    let mut samples = Vec::new();
    for _ in 0..960 {
        let pitches: [f64; 3] = std::array::from_fn(|_| 110.0 * (random.below(48) as f64 / 12.0).exp2() * TAU);
        for sample in 0..SAMPLES_A_SECOND / 4 {
            let time = f64::from(sample) / f64::from(SAMPLES_A_SECOND);
            let [low, middle, high] = pitches.map(|pitch| 6000.0 * (-8.0 * time).exp() * (pitch * time).sin());
            for channel in [low + middle, middle + high] {
                let noise = random.below(600) as i16 - 300;
                samples.extend((channel as i16 + noise).to_le_bytes());
            }
        }
    }
    folder.write("input.wav", wave_file(&samples))
}

/// Puts a header before 16-bit samples in two channels.
fn wave_file(samples: &[u8]) -> Vec<u8> {
    let words = |words: &[u32]| -> Vec<u8> { words.iter().flat_map(|word| word.to_le_bytes()).collect() };
    let length = samples.len() as u32;
    let integers_in_two_channels = 1 | 2 << 16;
    let frames_of_4_bytes_and_samples_of_16_bits = 4 | 16 << 16;
    let format = words(&[
        16,
        integers_in_two_channels,
        SAMPLES_A_SECOND,
        4 * SAMPLES_A_SECOND,
        frames_of_4_bytes_and_samples_of_16_bits,
    ]);
    [&b"RIFF"[..], &words(&[length + 36]), b"WAVEfmt ", &format, b"data", &words(&[length]), samples].concat()
}

/// Makes a random 3-SAT formula, a little past the threshold at which most have no solution.
pub fn formula(folder: &Folder) -> Result<()> {
    const VARIABLES: usize = 260;
    const CLAUSES: usize = 1140;
    let mut random = Random(1);
    let mut text = format!("p cnf {VARIABLES} {CLAUSES}\n");
    for _ in 0..CLAUSES {
        for _ in 0..3 {
            let sign = ["", "-"][random.below(2)];
            write!(text, "{sign}{} ", 1 + random.below(VARIABLES))?;
        }
        text += "0\n";
    }
    folder.write("input.cnf", text)
}

/// Makes a sparse packing problem.
pub fn linear_program(folder: &Folder) -> Result<()> {
    const ROWS: usize = 1750;
    const COLUMNS: usize = 2 * ROWS;
    let mut random = Random(1);
    let mut text = String::from("Maximize\n");
    for column in 0..COLUMNS {
        writeln!(text, " + {} x{column}", 1 + random.below(50))?;
    }
    text += "Subject To\n";
    for row in 0..ROWS {
        let mut columns: BTreeSet<_> = (0..20).map(|_| random.below(COLUMNS)).collect();
        // Every column is in some row, so that the problem is bounded.
        columns.extend([2 * row, 2 * row + 1]);
        for column in columns {
            write!(text, " + {} x{column}", 1 + random.below(20))?;
        }
        writeln!(text, " <= {}", 100 + random.below(400))?;
    }
    folder.write("input.lp", text + "End\n")
}
