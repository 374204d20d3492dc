//! `bfbin2csv` and its kin, which convert the binary output, and `bf-parse-cache-dump`: their command lines and their files.

use crate::byfl_options::UsageError;
use crate::converters;
use anyhow::{Context, Result, bail, ensure};
use cere_count::binary::{self, Problem, Table};
use cere_count_converters::database::{self, Format};
use cere_count_converters::misses::Dump;
use cere_count_converters::profile::Profile;
use cere_count_converters::{callgrind, csv, spreadsheet};
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::system::overwrite;
use clap::{Args, Parser};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ADVICE: &str = "name another file";

#[derive(Parser)]
#[command(multicall = true, version, propagate_version = true)]
enum Tool {
    /// Convert Byfl's binary output to comma-separated values
    Bfbin2csv(Csv),
    /// Convert Byfl's binary output to an XML spreadsheet, by default on the standard output
    Bfbin2xmlss(Files),
    /// Convert the functions in Byfl's binary output for KCachegrind, by default on the standard output
    Bfbin2cgrind(Files),
    /// Convert the functions in Byfl's binary output for HPCToolkit's viewer, by default to hpctoolkit-PROGRAM-database
    Bfbin2hpctk(Files),
    /// Convert Byfl's binary output to an SQLite database, by default with the ending .db
    Bfbin2sqlite3(Files),
    /// Convert Byfl's binary output to an HDF5 file, by default with the ending .h5
    Bfbin2hdf5(Files),
    /// Print the accesses of -bf-cache-model, and then the misses of each level of caches
    BfParseCacheDump(CacheLevels),
}

#[derive(Args)]
struct Files {
    #[arg(value_name = "FILE.byfl")]
    input: PathBuf,
    #[arg(value_name = "OUTPUT")]
    second: Option<PathBuf>,
    /// Where to write
    #[arg(short, long, value_name = "OUTPUT", conflicts_with = "second")]
    output: Option<PathBuf>,
    /// Wait until the program has written the whole file
    #[arg(short, long)]
    live_data: bool,
}

#[derive(Args)]
struct Csv {
    #[command(flatten)]
    files: Files,
    /// What stands between the columns. It may have \t, \n, \r and \\
    #[arg(short, long, value_name = "TEXT", default_value = ",")]
    colsep: String,
    /// Write only this table, and the others that are included
    #[arg(short, long, value_name = "TABLE")]
    include: Vec<String>,
    /// Leave this table out
    #[arg(short, long, value_name = "TABLE", conflicts_with = "include")]
    exclude: Vec<String>,
    /// Leave out the names of the tables
    #[arg(short = 'T', long, alias = "no-table-name")]
    no_table_names: bool,
    /// Leave out the names of the columns
    #[arg(short = 'C', long)]
    no_column_names: bool,
    /// Leave out the rows
    #[arg(short = 'D', long)]
    no_data: bool,
    /// Write a line for each value, after its table, its row's number and its column
    #[arg(short, long)]
    flat_output: bool,
}

#[derive(Args)]
struct CacheLevels {
    /// The bytes of each level, for one thread
    #[arg(long, num_args = 1.., required = true, value_name = "BYTES")]
    sizes: Vec<u64>,
    /// The ways of each level
    #[arg(long, num_args = 1.., required = true, value_name = "WAYS")]
    ways: Vec<u64>,
    /// The threads share the last level, which then has all their bytes
    #[arg(long)]
    shared_llc: bool,
    /// How many threads share it
    #[arg(long, default_value = "1", value_name = "N")]
    threads: u64,
    #[arg(value_name = "private-cache.dump")]
    private: PathBuf,
    #[arg(value_name = "shared-cache.dump")]
    shared: PathBuf,
}

pub fn run() -> Result<()> {
    match Tool::parse() {
        Tool::Bfbin2csv(arguments) => arguments.files.convert(|tables| write_csv(tables, &arguments)),
        Tool::Bfbin2xmlss(files) => files.convert(|tables| {
            let is_ours = |start: &[u8]| String::from_utf8_lossy(start).contains(spreadsheet::NAMESPACE);
            write_text(files.output(), is_ours, |out| spreadsheet::write(&tables, out))
        }),
        Tool::Bfbin2cgrind(files) => files.convert(|tables| {
            let text = callgrind::write(&Profile::of_tables(&tables)?, &files.program(), &[])?;
            let is_ours = |start: &[u8]| start.starts_with(b"# callgrind format");
            write_text(files.output(), is_ours, |out| out.write_all(text.as_bytes()))
        }),
        Tool::Bfbin2hpctk(files) => files.convert(|tables| {
            converters::write_for_hpctoolkit(&Profile::of_tables(&tables)?, &files.program(), files.output()).map(drop)
        }),
        Tool::Bfbin2sqlite3(files) => files.convert(|tables| write_database(&tables, database::SQLITE, &files)),
        Tool::Bfbin2hdf5(files) => files.convert(|tables| write_database(&tables, database::HDF5, &files)),
        Tool::BfParseCacheDump(levels) => print_misses(&levels),
    }
}

impl Files {
    fn output(&self) -> Option<&Path> {
        self.output.as_deref().or(self.second.as_deref())
    }

    fn program(&self) -> String {
        let name = self.input.file_name().unwrap_or_default().to_string_lossy();
        name.trim_end_matches(".byfl").into()
    }

    fn convert(&self, write: impl FnOnce(Vec<Table>) -> Result<()>) -> Result<()> {
        let cannot_read = || format!("cannot read {}", self.input.display());
        loop {
            let bytes = match std::fs::read(&self.input) {
                Err(error) if self.live_data && error.kind() == ErrorKind::NotFound => Vec::new(),
                read => read.with_context(cannot_read)?,
            };
            match binary::read(&bytes) {
                Err(Problem::CutShort) if self.live_data => std::thread::sleep(Duration::from_secs(1)),
                tables => return write(tables.with_context(cannot_read)?),
            }
        }
    }
}

/// Writes to the standard output, or replaces a file whose start `is_ours`.
fn write_text(
    path: Option<&Path>,
    is_ours: impl FnOnce(&[u8]) -> bool,
    fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let stream: Box<dyn Write> = match path {
        None => Box::new(std::io::stdout()),
        Some(path) if path.starts_with("/dev") || (path.exists() && !path.is_file()) => Box::new(
            File::options().append(true).open(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        Some(path) => {
            overwrite::check(path, ADVICE, is_ours)?;
            return Ok(write_atomically(path, 0o666, fill)?);
        }
    };
    let mut out = BufWriter::new(stream);
    match fill(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn write_csv(mut tables: Vec<Table>, arguments: &Csv) -> Result<()> {
    let is_in = |names: &[String], table: &Table| names.iter().any(|name| name.eq_ignore_ascii_case(&table.name));
    // What we have written starts with the name of a table or of a column.
    let names = tables.iter().flat_map(|table| table.columns.iter().map(|(name, _)| name).chain([&table.name]));
    let openings: Vec<_> =
        names.map(|name| format!("\"{name}\"")).chain(["\"Basic blocks\"".into(), "\"Functions\"".into()]).collect();
    let is_ours = |start: &[u8]| openings.iter().any(|opening| start.starts_with(opening.as_bytes()));
    for name in
        arguments.include.iter().filter(|&name| !tables.iter().any(|table| is_in(std::slice::from_ref(name), table)))
    {
        eprintln!("bfbin2csv: there is no table {name:?}. `--no-column-names --no-data` lists those that there are");
    }
    tables.retain(|table| {
        (arguments.include.is_empty() || is_in(&arguments.include, table)) && !is_in(&arguments.exclude, table)
    });
    let layout = csv::Layout {
        separator: without_escapes(&arguments.colsep)?,
        has_table_names: !arguments.no_table_names,
        has_column_names: !arguments.no_column_names,
        has_data: !arguments.no_data,
    };
    write_text(arguments.files.output(), is_ours, |out| {
        if arguments.flat_output {
            csv::write_flat(&tables, &layout.separator, out)
        } else {
            csv::write(&tables, &layout, out)
        }
    })
}

fn without_escapes(text: &str) -> Result<String> {
    let mut letters = text.chars();
    let mut plain = String::new();
    while let Some(letter) = letters.next() {
        plain.push(match (letter == '\\').then(|| letters.next()) {
            None => letter,
            Some(Some('t')) => '\t',
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some(same @ ('\\' | '\'' | '"'))) => same,
            Some(_) => bail!(UsageError(r"--colsep knows only the escapes \t, \n, \r and \\".into())),
        });
    }
    Ok(plain)
}

fn write_database(tables: &[Table], format: Format, files: &Files) -> Result<()> {
    let beside_input = files.input.with_file_name(files.program()).with_added_extension(format.extension);
    let path = std::path::absolute(files.output().unwrap_or(&beside_input))?;
    overwrite::check(&path, ADVICE, |start| format.is_ours(start))?;
    let folder = path.parent().unwrap_or(Path::new("/"));
    let unfinished = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
    let unfinished = unfinished.with_context(|| format!("cannot write in {}", folder.display()))?;
    database::write(tables, format, unfinished.path())?;
    Ok(unfinished.persist(&path).map(drop)?)
}

fn print_misses(levels: &CacheLevels) -> Result<()> {
    ensure!(
        levels.sizes.len() == levels.ways.len(),
        UsageError("--sizes and --ways need a number for each level".into())
    );
    let read = |path: &Path| {
        let dump = std::fs::read_to_string(path).map_err(anyhow::Error::from).and_then(|text| Dump::parse(&text));
        dump.with_context(|| format!("cannot read {}", path.display()))
    };
    let private = read(&levels.private)?;
    let mut figures = vec![private.hits.accesses];
    for (position, (&bytes, &ways)) in levels.sizes.iter().zip(&levels.ways).enumerate() {
        figures.push(if levels.shared_llc && position + 1 == levels.sizes.len() {
            read(&levels.shared)?.misses(bytes.saturating_mul(levels.threads), ways)?
        } else {
            private.misses(bytes, ways)?
        });
    }
    cere_console::table::print(Vec::from_iter(figures.iter().map(u64::to_string)).join("\t"))
}
