//! `bfmerge`, `bf2cgrind` and `bf2hpctk`.

use super::super::print_only_as_json;
use anyhow::{Context, Result, ensure};
use cere_count::numbers::Style;
use cere_count_tools::merge::{self, Regex};
use cere_count_tools::profile::Profile;
use cere_count_tools::reports::{self, Report};
use cere_count_tools::{callgrind, hpctoolkit};
use cere_pipeline::{overwrite, table};
use clap::Args;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Merge {
    /// Programs' outputs, or folders of them [default: the standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Use only the lines that match
    #[arg(short, long, value_name = "REGEX")]
    parse: Option<Regex>,
}

#[derive(Args)]
struct Counted {
    /// The program, for its functions' files and lines
    executable: PathBuf,
    /// What it printed, or `-` for the standard input
    #[arg(value_name = "OUTPUT")]
    printed: PathBuf,
}

#[derive(Args)]
pub struct Callgrind {
    #[command(flatten)]
    counted: Counted,
    /// Leave out these columns
    #[arg(short = 'x', long, value_name = "COLUMNS", value_delimiter = ',')]
    exclude: Vec<String>,
}

#[derive(Args)]
pub struct HpcToolkit {
    #[command(flatten)]
    counted: Counted,
    /// The database's folder [default: hpctoolkit-EXECUTABLE-database]
    #[arg(short, long, alias = "db", value_name = "DIR")]
    output: Option<PathBuf>,
}

/// A file that is named must hold a report; one that lies in a named folder need not.
fn read(path: &Path) -> Result<Vec<Report>> {
    let in_file = |file: &Path| {
        let mut bytes = Vec::new();
        let read = match file.to_str() {
            Some("-") => std::io::stdin().read_to_end(&mut bytes),
            _ => std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        read.with_context(|| format!("cannot read {}", file.display()))?;
        reports::find(&file.to_string_lossy(), &bytes)
    };
    let mut found = Vec::new();
    if path.is_dir() {
        for entry in glob::glob(&format!("{}/**/*", glob::Pattern::escape(&path.to_string_lossy())))? {
            found.extend(
                Some(entry?)
                    .filter(|file| file.is_file())
                    .map(|file| in_file(&file))
                    .transpose()?
                    .into_iter()
                    .flatten(),
            );
        }
    } else {
        found = in_file(path)?;
    }
    ensure!(
        !found.is_empty(),
        "{} holds no BYFL_ lines: give the output of a program that counts, as UTF-8",
        path.display()
    );
    Ok(found)
}

pub fn merge(Merge { files, parse }: &Merge, json: bool) -> Result<()> {
    let mut all = Vec::new();
    for path in files.iter().map(PathBuf::as_path).chain(files.is_empty().then_some(Path::new("-"))) {
        all.extend(read(path)?);
    }
    reports::check_whole(&all)?;
    table::print_result(json, &merge::merge(&all, parse.as_ref())?, |merged| merged.text(&Style::of_user()))
}

impl Counted {
    fn profile(&self) -> Result<Profile> {
        let all = read(&self.printed)?;
        reports::check_whole(&all)?;
        Profile::of(&self.executable, &all)
    }
}

pub fn callgrind(Callgrind { counted, exclude }: &Callgrind, json: bool) -> Result<()> {
    let text = callgrind::write(&counted.profile()?, &counted.executable.to_string_lossy(), exclude)?;
    table::print_result(json, &serde_json::json!({ "profile": text }), |_| text.trim_end().into())
}

pub fn hpctoolkit(HpcToolkit { counted, output }: &HpcToolkit, json: bool) -> Result<()> {
    let name = counted.executable.file_name().unwrap_or_default().to_string_lossy();
    let folder = output.clone().unwrap_or_else(|| format!("hpctoolkit-{name}-database").into());
    // HPCToolkit's own databases have a document type between these two lines.
    let signature = "?>\n<HPCToolkitExperiment version=\"2.0\">\n<Header";
    overwrite::check_signature(&folder.join("experiment.xml"), "give -o another folder", signature)?;
    hpctoolkit::write(&counted.profile()?, &name, &folder)?;
    eprintln!("Wrote {}", folder.display());
    print_only_as_json(json, &serde_json::json!({ "folder": folder.to_string_lossy() }))
}
