//! Parses SDE's dynamic mask profile.
//!
//! The file looks like XML, but it holds raw disassembly and C++ names that no XML parser would take. It has one tag
//! to a line, so we read it by lines.

use super::mix::parse_count;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

/// Each thread's profile, by the thread's number.
pub type Profiles = BTreeMap<u32, Profile>;

#[derive(Debug, Default)]
pub struct Profile {
    /// The summary: for each width of a lane in bits, the active lanes of masked floating-point arithmetic.
    pub masked_lanes: BTreeMap<u32, u64>,
    pub details: Vec<Detail>,
}

/// One AVX-512 instruction of the program.
#[derive(Debug)]
pub struct Detail {
    pub mnemonic: String,
    pub is_masked: bool,
    pub executions: u64,
    /// The active lanes, summed over all executions.
    pub lanes: u64,
}

pub fn parse(text: &str) -> Result<Profiles> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let mut rest = &lines[..];
    let mut profiles = Profiles::new();
    while let Some(thread) = take_element(&mut rest, "thread", &format!("after {} whole threads", profiles.len()))? {
        let number = thread.iter().find_map(|line| field(line, "thread-number")?.parse().ok());
        let number = number.context("a `<thread>` has no `<thread-number>`")?;
        let profile = parse_thread(thread, &format!("in thread {number}"))?;
        let earlier = profiles.insert(number, profile);
        ensure!(earlier.is_none(), "thread {number} is there twice");
    }
    let has_only_tags = lines.iter().all(|line| line.is_empty() || line.starts_with('<'));
    ensure!(!profiles.is_empty() || has_only_tags, "it is no mask profile of SDE: it has no `<thread>`");
    Ok(profiles)
}

/// `location` ends a sentence that says where something is wrong.
fn parse_thread(thread: &[&str], location: &str) -> Result<Profile> {
    let mut profile = Profile::default();
    let mut rest = thread;
    for line in take_element(&mut rest, "summarytable", location)?.unwrap_or_default() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["masked", "mask", _, _, width, "fp", ref figures @ ..] = words[..] {
            let (bits, lanes) = parse_summary_row(width, figures)
                .with_context(|| format!("cannot read the row {line:?} {location}"))?;
            *profile.masked_lanes.entry(bits).or_default() += lanes;
        }
    }
    // The details may come before or after the summary.
    let mut rest = thread;
    while let Some(lines) = take_element(&mut rest, "instruction-details", location)? {
        profile.details.push(parse_detail(lines, location)?);
    }
    Ok(profile)
}

/// Returns the bits in a lane and the active lanes, from the parts of a row such as `32b` and `| 2 16 50.0`.
fn parse_summary_row(width: &str, figures: &[&str]) -> Option<(u32, u64)> {
    let bits = width.strip_suffix('b')?.parse().ok()?;
    let ["|", _executions, lanes, ..] = figures else { return None };
    Some((bits, parse_count(lanes)?))
}

fn parse_detail(lines: &[&str], location: &str) -> Result<Detail> {
    let find = |tag| lines.iter().find_map(|line| field(line, tag));
    let missing = |tag| format!("an instruction {location} has no valid `<{tag}>`");
    let count = |tag| find(tag).and_then(parse_count).with_context(|| missing(tag));
    let disassembly = find("disassembly").with_context(|| missing("disassembly"))?.to_lowercase();
    Ok(Detail {
        mnemonic: disassembly.split_whitespace().next().unwrap_or_default().into(),
        is_masked: (1..=7).any(|register| disassembly.contains(&format!("{{k{register}}}"))),
        executions: count("execution-counts")?,
        lanes: count("computation-count")?,
    })
}

/// Returns what a line holds between `<tag>` and the closing tag.
fn field<'a>(line: &'a str, tag: &str) -> Option<&'a str> {
    let rest = line.strip_prefix('<')?.strip_prefix(tag)?.strip_prefix('>')?;
    Some(rest.rsplit_once("</").map_or(rest, |(value, _)| value).trim())
}

/// Returns the lines between the next `<tag>` and its `</tag>`, and advances `lines` past them.
fn take_element<'a, 'b>(lines: &mut &'b [&'a str], tag: &str, location: &str) -> Result<Option<&'b [&'a str]>> {
    let open = format!("<{tag}>");
    let close = format!("</{tag}>");
    let Some(start) = lines.iter().position(|line| *line == open) else { return Ok(None) };
    let rest = &lines[start + 1..];
    match rest.iter().position(|line| *line == close || *line == open) {
        Some(length) if rest[length] == close => {
            *lines = &rest[length + 1..];
            Ok(Some(&rest[..length]))
        }
        _ => bail!("it is truncated: `{close}` is missing {location}"),
    }
}
