//! The dynamic mask profile. It looks like XML, but holds raw disassembly and C++ names, so it is read by lines.

use super::mix::count;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

/// By thread number.
pub type Profiles = BTreeMap<u32, Profile>;

#[derive(Debug, Default)]
pub struct Profile {
    /// The active lanes of masked floating-point arithmetic, by the bits in a lane.
    pub masked_lanes: BTreeMap<u32, u64>,
    pub details: Vec<Detail>,
}

/// One AVX-512 instruction of the program.
#[derive(Debug)]
pub struct Detail {
    pub mnemonic: String,
    pub is_masked: bool,
    pub executions: u64,
    /// Active lanes, over all executions.
    pub lanes: u64,
}

/// What a line holds between `<tag>` and its end.
fn field<'a>(line: &'a str, tag: &str) -> Option<&'a str> {
    let rest = line.strip_prefix('<')?.strip_prefix(tag)?.strip_prefix('>')?;
    Some(rest.rsplit_once("</").map_or(rest, |(value, _)| value).trim())
}

/// The lines up to `</tag>`.
fn element<'a, 'b>(lines: &mut &'b [&'a str], tag: &str, whose: &str) -> Result<Option<&'b [&'a str]>> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let Some(start) = lines.iter().position(|line| *line == open) else { return Ok(None) };
    let rest = &lines[start + 1..];
    match rest.iter().position(|line| *line == close || *line == open) {
        Some(length) if rest[length] == close => {
            *lines = &rest[length + 1..];
            Ok(Some(&rest[..length]))
        }
        _ => bail!("it is truncated: `{close}` is missing {whose}"),
    }
}

pub fn parse(text: &str) -> Result<Profiles> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let (mut rest, mut profiles) = (&lines[..], Profiles::new());
    while let Some(thread) = element(&mut rest, "thread", &format!("after {} whole threads", profiles.len()))? {
        let number = thread.iter().find_map(|line| field(line, "thread-number")?.parse().ok());
        let number = number.context("a `<thread>` has no `<thread-number>`")?;
        let profile = profile(thread, &format!("in thread {number}"))?;
        ensure!(profiles.insert(number, profile).is_none(), "thread {number} is there twice");
    }
    ensure!(
        !profiles.is_empty() || lines.iter().all(|line| line.is_empty() || line.starts_with('<')),
        "it is no mask profile of SDE: it has no `<thread>`"
    );
    Ok(profiles)
}

fn profile(thread: &[&str], whose: &str) -> Result<Profile> {
    let (mut profile, mut rest) = (Profile::default(), thread);
    for line in element(&mut { thread }, "summarytable", whose)?.unwrap_or_default() {
        if let ["masked", "mask", _, _, bits, "fp", ref figures @ ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let read =
                || Some((bits.strip_suffix('b')?.parse().ok()?, count(figures.get(2).filter(|_| figures[0] == "|")?)?));
            let (bits, lanes) = read().with_context(|| format!("cannot read the row {line:?} {whose}"))?;
            *profile.masked_lanes.entry(bits).or_default() += lanes;
        }
    }
    while let Some(lines) = element(&mut rest, "instruction-details", whose)? {
        let find = |tag| lines.iter().find_map(|line| field(line, tag));
        let missing = |tag| format!("an instruction {whose} has no valid `<{tag}>`");
        let number = |tag| find(tag).and_then(count).with_context(|| missing(tag));
        let text = find("disassembly").with_context(|| missing("disassembly"))?.to_lowercase();
        profile.details.push(Detail {
            mnemonic: text.split_whitespace().next().unwrap_or_default().into(),
            is_masked: (1..=7).any(|register| text.contains(&format!("{{k{register}}}"))),
            executions: number("execution-counts")?,
            lanes: number("computation-count")?,
        });
    }
    Ok(profile)
}
