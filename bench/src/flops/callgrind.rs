//! A second opinion on `cere flops`, which shares no code with it: callgrind says how often each instruction ran, and
//! objdump says what it is.

use serde_json::Value;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

/// Goes before a command, and writes `callgrind.PID` for each of its processes.
pub const PREFIX: &str = "valgrind -q --tool=callgrind --dump-instr=yes --dump-line=no --skip-plt=no --compress-pos=no \
                          --compress-strings=no --trace-children=yes --callgrind-out-file=callgrind.%p";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub instructions: u64,
    pub single: u64,
    pub double: u64,
    pub fma_instructions: u64,
}

/// For each object, how often the instruction at each address ran.
type Executions = HashMap<String, HashMap<u64, u64>>;

fn executions(folder: &Path) -> std::io::Result<Executions> {
    let mut all = Executions::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_stem().is_none_or(|stem| stem != "callgrind") {
            continue;
        }
        let text = std::fs::read_to_string(path)?;
        let (mut lines, mut object) = (text.lines(), "");
        while let Some(line) = lines.next() {
            if let Some(name) = line.strip_prefix("ob=") {
                object = name;
            } else if line.starts_with("calls=") {
                // The next line is the cost of the callee.
                lines.next();
            } else if let Some((address, count)) = line.strip_prefix("0x").and_then(|rest| rest.split_once(' '))
                && let (Ok(address), Ok(count)) = (u64::from_str_radix(address, 16), count.parse::<u64>())
            {
                *all.entry(object.into()).or_default().entry(address).or_default() += count;
            }
        }
    }
    Ok(all)
}

/// Adds `times` executions of a line of Intel syntax.
fn charge(counts: &mut Counts, text: &str, times: u64) {
    counts.instructions += times;
    let mnemonic = text.split(' ').next().unwrap_or_default().trim_start_matches('v');
    let (stem, ending) = mnemonic.split_at(mnemonic.len().saturating_sub(2));
    let is_fma = ["fmadd", "fmsub", "fnmadd", "fnmsub"].iter().any(|start| stem.starts_with(start));
    let once = [
        "add", "sub", "addsub", "hadd", "hsub", "mul", "div", "sqrt", "rsqrt", "rcp", "min", "max", "round", "comi",
        "ucomi",
    ];
    if !text.contains("mm") || !(is_fma || once.contains(&stem) || stem.starts_with("cmp")) {
        return;
    }
    let (operations, bytes) = (times * (1 + u64::from(is_fma)), if text.contains("ymm") { 32 } else { 16 });
    counts.fma_instructions += times * u64::from(is_fma);
    match ending {
        "ss" => counts.single += operations,
        "sd" => counts.double += operations,
        "ps" => counts.single += operations * bytes / 4,
        "pd" => counts.double += operations * bytes / 8,
        _ => {}
    }
}

/// The counts in an object's `.text`, which is all that callgrind attributes to it, and the addresses of that.
fn count(object: &str, executions: &HashMap<u64, u64>) -> std::io::Result<(Counts, Range<u64>)> {
    let listing = Command::new("objdump").args(["-d", "-Mintel", "--no-show-raw-insn", "-j.text", object]).output()?;
    let (mut counts, mut before, mut text_section) = (Counts::default(), 0, None::<Range<u64>>);
    for (address, text) in String::from_utf8_lossy(&listing.stdout).lines().filter_map(|line| line.split_once(":\t")) {
        let Ok(address) = u64::from_str_radix(address.trim(), 16) else { continue };
        text_section.get_or_insert(address..address).end = address + 1;
        // Callgrind counts every repetition of a string instruction, which always follows the setting of its count.
        let is_repeated = text.starts_with("rep") && !text.contains("ret");
        let times = if is_repeated { before } else { executions.get(&address).copied().unwrap_or(0) };
        charge(&mut counts, text.split('#').next().unwrap_or_default(), times);
        before = times;
    }
    Ok((counts, text_section.unwrap_or_default()))
}

/// Callgrind's counts and those of `cere flops --json`, for each object that is `wanted`.
pub fn compare(
    folder: &Path,
    report: &Value,
    wanted: impl Fn(&str) -> bool,
) -> std::io::Result<Vec<(String, Counts, Counts)>> {
    let mut compared = Vec::new();
    for (object, executions) in executions(folder)?.into_iter().filter(|(object, _)| wanted(object)) {
        let ((theirs, text_section), mut ours) = (count(&object, &executions)?, Counts::default());
        for function in
            report["functions"].as_array().into_iter().flatten().filter(|function| function["object"] == *object)
        {
            if function["address"].as_u64().is_some_and(|address| text_section.contains(&address)) {
                let number = |path| function.pointer(path).and_then(Value::as_u64).unwrap_or_default();
                ours.instructions += number("/instructions");
                ours.single += number("/single/total");
                ours.double += number("/double/total");
                ours.fma_instructions += number("/fma_instructions");
            }
        }
        compared.push((object, theirs, ours));
    }
    compared.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(compared)
}
