//! `CERE_MODE`: what a build that is started by hand is for.

use crate::files;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_dumps_format::Invocation;
use clap::{Parser, ValueEnum};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const PREFIX: &str = "__cere__";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    Original,
    Dump,
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Level {
    Loop,
    Function,
}

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct Mode {
    #[arg(value_name = "original|dump|replay", default_value = "original")]
    pub kind: Kind,
    #[arg(long)]
    region: Option<String>,
    #[arg(long, conflicts_with = "region")]
    regions_file: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(0..=i64::from(i32::MAX)))]
    pub invocation: Vec<u32>,
    #[arg(long)]
    pub instrument: bool,
    #[arg(long)]
    pub instrument_app: bool,
    #[arg(long)]
    pub regions_infos: Option<PathBuf>,
    #[arg(long, allow_hyphen_values = true)]
    pub wrapper: Option<String>,
    #[arg(long = "static")]
    statically: bool,
    #[arg(long, requires = "hybrid_regions", conflicts_with_all = ["region", "regions_file", "instrument", "instrument_app"])]
    pub hybrid: bool,
    #[arg(long, requires = "hybrid")]
    pub hybrid_regions: Option<PathBuf>,
    #[arg(long, default_value = "loop")]
    pub extraction_lvl: Level,
    #[arg(long = "cere-objects")]
    _objects: Option<PathBuf>,
}

/// A file that the mode names. A build may go from folder to folder.
pub fn locate(path: &Path) -> PathBuf {
    match std::env::var_os("CERE_WORKING_PATH") {
        Some(folder) if !path.exists() => Path::new(&folder).join(path),
        _ => path.to_owned(),
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let is_name = name.starts_with(PREFIX) && name.chars().all(|one| one.is_ascii_alphanumeric() || "_.".contains(one));
    ensure!(is_name, "`{name}` is no region's full name: `cere regions --static` lists them");
    Ok(())
}

impl Mode {
    pub fn of_environment() -> Result<Option<Self>> {
        let text = std::env::var_os("CERE_MODE").unwrap_or_default().to_string_lossy().into_owned();
        (!text.trim().is_empty())
            .then(|| Self::read(&text).with_context(|| format!("CERE_MODE=\"{text}\"")))
            .transpose()
    }

    fn read(text: &str) -> Result<Self> {
        let mode = Self::try_parse_from(shlex::split(text).context("a quote is not closed")?).map_err(|error| {
            let text = error.to_string();
            let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            anyhow!(lines.map(str::trim).collect::<Vec<_>>().join(" "))
        })?;
        let (is_dump, is_replay) = (mode.kind == Kind::Dump, mode.kind == Kind::Replay);
        let misplaced = [
            ("--instrument", mode.instrument && is_dump),
            ("--static", mode.statically && is_dump),
            ("--instrument-app", mode.instrument_app && (is_dump || is_replay)),
            ("--regions-file", mode.regions_file.is_some() && (is_dump || is_replay)),
            ("--hybrid", mode.hybrid && (is_dump || is_replay)),
        ];
        if let Some((option, _)) = misplaced.into_iter().find(|(_, is_misplaced)| *is_misplaced) {
            bail!("this mode takes no {option}");
        }
        if is_dump || is_replay {
            ensure!(mode.region.is_some() && mode.names()?.len() == 1, "this mode needs --region, with one region");
            ensure!(!mode.invocation.contains(&0), "invocations are numbered from 1");
        }
        ensure!(is_dump || mode.invocation.len() <= 1, "this mode takes one invocation");
        ensure!(
            !is_replay || !mode.instrument || mode.wrapper.is_some(),
            "--instrument needs --wrapper=-lcere_rdtsc, or a library of yours"
        );
        Ok(mode)
    }

    /// For a dump or a replay.
    pub fn invocations(&self) -> Vec<Invocation> {
        let given = if self.invocation.is_empty() { &[1][..] } else { &self.invocation };
        given.iter().map(|&number| Invocation(number.into())).collect()
    }

    pub fn names(&self) -> Result<BTreeSet<String>> {
        let path = self.regions_file.as_deref().map(locate);
        let text = match &path {
            Some(path) => files::read_text(path)?,
            None => self.region.as_deref().unwrap_or_default().replace(';', "\n"),
        };
        let mut names = BTreeSet::new();
        for line in text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default()) {
            ensure!(line.matches(PREFIX).count() <= 1, "`{line}`: write one region a line");
            let name = line.split([',', ';', '\t']).next().unwrap_or_default().trim().trim_matches('"').trim();
            if !name.is_empty() && !name.eq_ignore_ascii_case("Region Name") {
                check_name(name)?;
                names.insert(name.to_owned());
            }
        }
        ensure!(!names.is_empty() || (path.is_none() && self.region.is_none()), "the list of regions is empty");
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_refuses_the_options_that_cere_refuses() {
        for (text, complaint) in [
            ("dump", "needs --region"),
            ("replay --region=__cere__a;__cere__b", "one region"),
            ("dump --region=main.c:4", "no region's full name"),
            ("dump --region=__cere__a --instrument", "no --instrument"),
            ("dump --region=__cere__a --static", "no --static"),
            ("dump --region=__cere__a --invocation=0", "from 1"),
            ("replay --regions-file=list", "no --regions-file"),
            ("replay --region=__cere__a --instrument-app", "no --instrument-app"),
            ("replay --region=__cere__a --instrument", "needs --wrapper"),
            ("replay --region=__cere__a --invocation=1,2", "one invocation"),
            ("original --hybrid", "--hybrid-regions"),
            ("orignal", "invalid value"),
            ("original --wrapper='-la", "quote"),
        ] {
            let error = Mode::read(text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{text}: {error}");
        }
        let mode =
            Mode::read("replay --region __cere__a --instrument --wrapper -lx --static --cere-objects=list").unwrap();
        assert_eq!((mode.wrapper.as_deref(), mode.invocations()), (Some("-lx"), vec![Invocation(1)]));
    }
}
