//! Writes a profile as a database for HPCToolkit's viewer, for `bf2hpctk`.
//!
//! The database is a folder with copies of the sources, and `experiment.xml` in version 2.0 of that format.

use crate::profile::Profile;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The number of the one load module. Files, procedures and the nodes of the tree follow it in one sequence.
const LOAD_MODULE: u32 = 1;

pub fn write(profile: &Profile, program: &str, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut experiment = Experiment {
        profile,
        xml: String::new(),
        last_number: LOAD_MODULE,
        files: BTreeMap::new(),
        procedures: BTreeMap::new(),
    };
    experiment.write_header(&escape(program))?;
    experiment.write_files(folder)?;
    experiment.write_procedures()?;
    experiment.write_call_tree()?;
    let path = folder.join("experiment.xml");
    std::fs::write(&path, experiment.xml).with_context(|| format!("cannot write {}", path.display()))
}

struct Experiment<'a> {
    profile: &'a Profile,
    xml: String,
    last_number: u32,
    /// The numbers of the source files, by their paths.
    files: BTreeMap<&'a str, u32>,
    /// The numbers of the functions, by their symbols.
    procedures: BTreeMap<&'a str, u32>,
}

impl<'a> Experiment<'a> {
    fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    fn file_of(&self, symbol: &str) -> &'a str {
        self.profile.functions[symbol].place.as_ref().map_or("~unknown-file~", |place| &place.file)
    }

    fn line_of(&self, symbol: &str) -> u32 {
        self.profile.functions[symbol].place.as_ref().map_or(0, |place| place.line)
    }

    fn write_header(&mut self, program: &str) -> fmt::Result {
        let xml = &mut self.xml;
        writeln!(xml, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(xml, r#"<HPCToolkitExperiment version="2.0">"#)?;
        writeln!(xml, r#"<Header n="{program}"/>"#)?;
        writeln!(xml, r#"<SecCallPathProfile i="0" n="{program}">"#)?;
        writeln!(xml, "<SecHeader>\n<MetricTable>")?;
        for (number, column) in self.profile.columns.iter().enumerate() {
            let name = escape(&column.description);
            writeln!(xml, r#"<Metric i="{number}" n="{name}" v="raw" t="nil" show="1" show-percent="1">"#)?;
            writeln!(xml, r#"<Info><NV n="units" v="events"/><NV n="period" v="1"/></Info></Metric>"#)?;
        }
        writeln!(xml, "</MetricTable>")?;
        writeln!(xml, r#"<LoadModuleTable><LoadModule i="{LOAD_MODULE}" n="{program}"/></LoadModuleTable>"#)
    }

    fn write_files(&mut self, folder: &Path) -> Result<()> {
        writeln!(self.xml, "<FileTable>")?;
        let files: BTreeSet<_> = self.profile.functions.keys().map(|symbol| self.file_of(symbol)).collect();
        for file in files {
            let number = self.next_number();
            self.files.insert(file, number);
            writeln!(self.xml, r#"<File i="{number}" n="{}"/>"#, escape(&copy_source(file, folder)?))?;
        }
        Ok(writeln!(self.xml, "</FileTable>")?)
    }

    fn write_procedures(&mut self) -> fmt::Result {
        writeln!(self.xml, "<ProcedureTable>")?;
        for (symbol, function) in &self.profile.functions {
            let number = self.next_number();
            self.procedures.insert(symbol, number);
            writeln!(self.xml, r#"<Procedure i="{number}" n="{}"/>"#, escape(&function.demangled))?;
        }
        writeln!(self.xml, "</ProcedureTable>\n</SecHeader>")
    }

    /// The call paths are sorted, so they walk the tree of calls depth first.
    fn write_call_tree(&mut self) -> fmt::Result {
        writeln!(self.xml, "<SecCallPathProfileData>")?;
        let mut open_path: &[String] = &[];
        for (path, values) in &self.profile.rows {
            let shared = path.iter().zip(open_path).take_while(|(one, other)| one == other).count();
            self.close_frames(shared..open_path.len());
            for depth in shared..path.len() {
                self.open_frame(path, depth)?;
            }
            self.write_values(&path[path.len() - 1], values)?;
            open_path = path;
        }
        self.close_frames(0..open_path.len());
        writeln!(self.xml, "</SecCallPathProfileData>\n</SecCallPathProfile>\n</HPCToolkitExperiment>")
    }

    /// Opens a procedure frame, `PF`. Every frame but the outermost lies in a call site, `C`.
    fn open_frame(&mut self, path: &[String], depth: usize) -> fmt::Result {
        if depth > 0 {
            let number = self.next_number();
            let line = self.line_of(&path[depth - 1]);
            write!(self.xml, r#"<C i="{number}" s="{number}" l="{line}">"#)?;
        }
        let symbol = path[depth].as_str();
        let number = self.next_number();
        let procedure = self.procedures[symbol];
        let file = self.files[self.file_of(symbol)];
        let line = self.line_of(symbol);
        writeln!(
            self.xml,
            r#"<PF i="{number}" s="{procedure}" l="{line}" lm="{LOAD_MODULE}" f="{file}" n="{procedure}">"#
        )
    }

    fn close_frames(&mut self, depths: Range<usize>) {
        for depth in depths.rev() {
            self.xml += if depth == 0 { "</PF>\n" } else { "</PF></C>\n" };
        }
    }

    /// Writes a function's own costs, as one statement, `S`, on its first line.
    fn write_values(&mut self, symbol: &str, values: &[u64]) -> fmt::Result {
        let number = self.next_number();
        let line = self.line_of(symbol);
        write!(self.xml, r#"<S i="{number}" s="{number}" l="{line}">"#)?;
        for (metric, value) in values.iter().enumerate() {
            write!(self.xml, r#"<M n="{metric}" v="{value}"/>"#)?;
        }
        writeln!(self.xml, "</S>")
    }
}

pub(crate) fn escape(text: &str) -> String {
    text.replace(char::is_control, "?")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Copies a source file into the database, if it exists, and returns the name by which the database knows it.
fn copy_source(file: &str, folder: &Path) -> Result<String> {
    let Some(source) = Path::new(file).canonicalize().ok().filter(|source| source.is_file()) else {
        return Ok(file.into());
    };
    let in_database: PathBuf = Path::new("./src").components().chain(source.components().skip(1)).collect();
    let copy = folder.join(&in_database);
    // `fs::copy` would keep the permissions, and the copy of a read-only source could not be written a second time.
    std::fs::create_dir_all(copy.parent().unwrap_or(folder))
        .and_then(|()| std::fs::write(&copy, std::fs::read(&source)?))
        .with_context(|| format!("cannot copy {} to {}", source.display(), copy.display()))?;
    Ok(in_database.to_string_lossy().into())
}
