//! Reads `CERE_MODE`, the variable that says what a build that is started by hand is for.

use anyhow::{Context, Result, anyhow, ensure};
use cere_dumps_format::Invocation;
use cere_pipeline::catalogue::Region;
use cere_pipeline::system::files;
use clap::{Parser, ValueEnum};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Every region's full name starts with this.
const NAME_PREFIX: &str = "__cere__";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    /// The application runs as usual, perhaps with timed or tuned regions.
    Original,
    /// The application captures a region when it runs.
    Dump,
    /// A codelet takes the application's place.
    Replay,
}

/// How much code around a tuned region gets its flags.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Level {
    Loop,
    Function,
}

/// The value of `CERE_MODE`, which has the form of a command line.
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
    /// Calls a timing library around the named regions, or around the whole run.
    #[arg(long)]
    pub instrument: bool,
    /// Outlines every outermost loop, so that a profiler shows it.
    #[arg(long)]
    pub instrument_app: bool,
    /// The table to which each compilation adds its loops.
    #[arg(long)]
    pub regions_infos: Option<PathBuf>,
    /// The linker's arguments for the timing library.
    #[arg(long, allow_hyphen_values = true)]
    pub wrapper: Option<String>,
    /// CERE's makefiles may give this option, which changes nothing here.
    #[arg(long = "static")]
    statically: bool,
    #[arg(long, requires = "hybrid_regions", conflicts_with_all = ["region", "regions_file", "instrument", "instrument_app"])]
    pub hybrid: bool,
    /// The table of each tuned region's flags.
    #[arg(long, requires = "hybrid")]
    pub hybrid_regions: Option<PathBuf>,
    #[arg(long, default_value = "loop")]
    pub extraction_lvl: Level,
    /// CERE's makefiles may give this option, which changes nothing here.
    #[arg(long = "cere-objects")]
    _objects: Option<PathBuf>,
}

impl Mode {
    /// Returns `None` if the variable is unset or blank.
    pub fn of_environment() -> Result<Option<Self>> {
        let value = std::env::var_os("CERE_MODE").unwrap_or_default();
        let text = value.to_string_lossy();
        if text.trim().is_empty() {
            return Ok(None);
        }
        let mode = Self::read(&text).with_context(|| format!("CERE_MODE=\"{text}\""))?;
        Ok(Some(mode))
    }

    fn read(text: &str) -> Result<Self> {
        let words = shlex::split(text).context("a quote is not closed")?;
        let mode = Self::try_parse_from(words).map_err(|error| anyhow!(without_usage(&error)))?;
        mode.check_options()?;
        Ok(mode)
    }

    /// Refuses the options that make no sense for this kind of build.
    fn check_options(&self) -> Result<()> {
        if self.kind == Kind::Dump {
            ensure!(!self.instrument, "this mode takes no --instrument");
            ensure!(!self.statically, "this mode takes no --static");
        }
        if self.kind != Kind::Original {
            ensure!(!self.instrument_app, "this mode takes no --instrument-app");
            ensure!(self.regions_file.is_none(), "this mode takes no --regions-file");
            ensure!(!self.hybrid, "this mode takes no --hybrid");
            ensure!(self.region.is_some() && self.names()?.len() == 1, "this mode needs --region, with one region");
            ensure!(!self.invocation.contains(&0), "invocations are numbered from 1");
        }
        if self.kind != Kind::Dump {
            ensure!(self.invocation.len() <= 1, "this mode takes one invocation");
        }
        if self.kind == Kind::Replay && self.instrument {
            ensure!(self.wrapper.is_some(), "--instrument needs --wrapper=-lcere_rdtsc, or a library of yours");
        }
        Ok(())
    }

    /// Returns the invocations to dump or to replay. The default is the first.
    pub fn invocations(&self) -> Vec<Invocation> {
        if self.invocation.is_empty() {
            return vec![Invocation(1)];
        }
        self.invocation.iter().map(|&number| Invocation(number.into())).collect()
    }

    /// Returns the full names of the regions in `--region` or in `--regions-file`.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        let list = match (&self.regions_file, &self.region) {
            (Some(path), _) => files::read_text(&locate(path))?,
            (None, Some(regions)) => regions.replace(';', "\n"),
            (None, None) => return Ok(BTreeSet::new()),
        };
        let mut names = BTreeSet::new();
        for line in list.split(['\n', '\r']) {
            if let Some(name) = name_in_line(line)? {
                names.insert(name.to_owned());
            }
        }
        ensure!(!names.is_empty(), "the list of regions is empty");
        Ok(names)
    }
}

/// Returns clap's complaint on one line. The usage that follows it would be of a command that does not exist.
fn without_usage(error: &clap::Error) -> String {
    let text = error.to_string();
    let complaint = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    complaint.map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Reads one line of a list of regions. The list may have comments, and may be a table with the names in its first
/// column.
fn name_in_line(line: &str) -> Result<Option<&str>> {
    let line = line.split('#').next().unwrap_or_default();
    ensure!(line.matches(NAME_PREFIX).count() <= 1, "`{line}`: write one region a line");
    let first_cell = line.split([',', ';', '\t']).next().unwrap_or_default();
    let name = first_cell.trim().trim_matches('"').trim();
    if name.is_empty() || name.eq_ignore_ascii_case("Region Name") {
        return Ok(None);
    }
    check_name(name)?;
    Ok(Some(name))
}

/// Finds a file that the mode names. A build may go from folder to folder, so the file may be in `CERE_WORKING_PATH`.
pub fn locate(path: &Path) -> PathBuf {
    match std::env::var_os("CERE_WORKING_PATH") {
        Some(folder) if !path.exists() => Path::new(&folder).join(path),
        _ => path.to_owned(),
    }
}

/// Refuses all but a full name. A compiler sees one unit, so it cannot tell whether a shorter name is ambiguous.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || letter == '.';
    let is_full_name = name.starts_with(NAME_PREFIX) && name.chars().all(is_allowed);
    ensure!(is_full_name, "`{name}` is no region's full name: `cere regions --static` lists them");
    Ok(())
}

/// Whether the user means `region` by `name`.
///
/// A region in a header bears the name of one unit, and the linker may keep any unit's copy. So for such a region only
/// the function and the line at the end of the name must agree.
pub fn is_called(region: &Region, name: &str) -> bool {
    if region.name == name {
        return true;
    }
    let place = &region.site.place;
    let is_in_header = place.file != region.unit;
    let start_of_function = region.name.rfind(&format!("_{}_", place.function));
    is_in_header && start_of_function.is_some_and(|start| name.ends_with(&region.name[start..]))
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
