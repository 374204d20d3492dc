//! A second opinion on `cere flops`, which shares no code with it: callgrind says how often each instruction ran, and
//! objdump says what it is.

use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

/// This goes before a command, and writes `callgrind.PID` for each of its processes.
pub const PREFIX: &str = "valgrind -q --tool=callgrind --dump-instr=yes --dump-line=no --skip-plt=no --compress-pos=no \
                          --compress-strings=no --trace-children=yes --callgrind-out-file=callgrind.%p";

/// A mnemonic that starts with one of these does two operations on each element.
const FUSED: [&str; 4] = ["fmadd", "fmsub", "fnmadd", "fnmsub"];
/// These do one operation on each element, and so do the comparisons.
const SIMPLE: [&str; 15] = [
    "add", "sub", "addsub", "hadd", "hsub", "mul", "div", "sqrt", "rsqrt", "rcp", "min", "max", "round", "comi",
    "ucomi",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub instructions: u64,
    pub single: u64,
    pub double: u64,
    pub fma_instructions: u64,
}

/// The counts in one program or library, by callgrind and by `cere flops`.
#[derive(Debug)]
pub struct Comparison {
    pub object: String,
    pub theirs: Counts,
    pub ours: Counts,
}

/// Says how often the instruction at each address of an object ran.
type Executions = HashMap<u64, u64>;

/// Compares callgrind's files in `folder` with the `report` of `cere flops --json`, for each object that is `wanted`.
pub fn compare(folder: &Path, report: &Value, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Comparison>> {
    let mut comparisons = Vec::new();
    for (object, executions) in read_executions(folder)? {
        if wanted(&object) {
            let (theirs, text_section) = count_in_text_section(&object, &executions)?;
            let ours = sum_of_report(report, &object, text_section);
            comparisons.push(Comparison { object, theirs, ours });
        }
    }
    Ok(comparisons)
}

/// Adds up the files of all processes, by object.
fn read_executions(folder: &Path) -> io::Result<BTreeMap<String, Executions>> {
    let mut objects = BTreeMap::<String, Executions>::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_stem().is_none_or(|stem| stem != "callgrind") {
            continue;
        }
        let text = std::fs::read_to_string(path)?;
        let mut lines = text.lines();
        let mut object = "";
        while let Some(line) = lines.next() {
            if let Some(name) = line.strip_prefix("ob=") {
                object = name;
            } else if line.starts_with("calls=") {
                // The next line is the cost of the callee.
                lines.next();
            } else if let Some((address, count)) = line.strip_prefix("0x").and_then(|rest| rest.split_once(' '))
                && let Ok(address) = u64::from_str_radix(address, 16)
                && let Ok(count) = count.parse::<u64>()
            {
                *objects.entry(object.into()).or_default().entry(address).or_default() += count;
            }
        }
    }
    Ok(objects)
}

/// Returns the counts in an object's `.text`, which is all that callgrind attributes to it, and that section's addresses.
fn count_in_text_section(object: &str, executions: &Executions) -> io::Result<(Counts, Range<u64>)> {
    let listing = Command::new("objdump").args(["-d", "-Mintel", "--no-show-raw-insn", "-j.text", object]).output()?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let mut counts = Counts::default();
    let mut text_section: Option<Range<u64>> = None;
    let mut times = 0;
    for (address, text) in listing.lines().filter_map(|line| line.split_once(":\t")) {
        let Ok(address) = u64::from_str_radix(address.trim(), 16) else { continue };
        text_section.get_or_insert(address..address).end = address + 1;
        // Callgrind counts every repetition of a string instruction. Such an instruction always follows the one that
        // sets its count, and so runs as often as that.
        let is_repeated = text.starts_with("rep") && !text.contains("ret");
        if !is_repeated {
            times = executions.get(&address).copied().unwrap_or(0);
        }
        let without_comment = text.split('#').next().unwrap_or_default();
        counts.add(without_comment, times);
    }
    Ok((counts, text_section.unwrap_or_default()))
}

impl Counts {
    /// Adds `times` executions of an instruction in Intel's syntax.
    fn add(&mut self, instruction: &str, times: u64) {
        self.instructions += times;
        let mnemonic = instruction.split(' ').next().unwrap_or_default().trim_start_matches('v');
        let (stem, element_type) = mnemonic.split_at(mnemonic.len().saturating_sub(2));
        let is_fused = FUSED.iter().any(|start| stem.starts_with(start));
        let computes = is_fused || SIMPLE.contains(&stem) || stem.starts_with("cmp");
        let has_vector_register = instruction.contains("mm");
        if !computes || !has_vector_register {
            return;
        }
        let mut operations = times;
        if is_fused {
            operations *= 2;
            self.fma_instructions += times;
        }
        let register_bytes = if instruction.contains("ymm") { 32 } else { 16 };
        match element_type {
            "ss" => self.single += operations,
            "sd" => self.double += operations,
            "ps" => self.single += operations * register_bytes / 4,
            "pd" => self.double += operations * register_bytes / 8,
            _ => {}
        }
    }
}

/// Adds up the functions of `object` that start at one of these `addresses`.
fn sum_of_report(report: &Value, object: &str, addresses: Range<u64>) -> Counts {
    let mut counts = Counts::default();
    for function in report["functions"].as_array().into_iter().flatten() {
        let is_inside = function["address"].as_u64().is_some_and(|address| addresses.contains(&address));
        if function["object"] == object && is_inside {
            let number = |path| function.pointer(path).and_then(Value::as_u64).unwrap_or_default();
            counts.instructions += number("/instructions");
            counts.single += number("/single/total");
            counts.double += number("/double/total");
            counts.fma_instructions += number("/fma_instructions");
        }
    }
    counts
}
