//! `bf2hpctk`: a database in version 2.0 of HPCToolkit's experiment format, with copies of the sources.

use crate::profile::{Profile, describe};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    entities.iter().fold(text.replace(char::is_control, "?"), |text, (plain, entity)| text.replace(plain, entity))
}

/// Returns the name by which the database knows the file.
fn copy_source(file: &str, folder: &Path) -> Result<String> {
    let Some(source) = Path::new(file).canonicalize().ok().filter(|source| source.is_file()) else {
        return Ok(file.into());
    };
    let inner: PathBuf = Path::new("./src").components().chain(source.components().skip(1)).collect();
    let copy = folder.join(&inner);
    let copied = std::fs::create_dir_all(copy.parent().unwrap_or(folder))
        .and_then(|()| std::fs::write(&copy, std::fs::read(&source)?));
    copied.with_context(|| format!("cannot copy {} to {}", source.display(), copy.display()))?;
    Ok(inner.to_string_lossy().into())
}

pub fn write(profile: &Profile, program: &str, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let (program, mut xml) = (escape(program), String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"));
    writeln!(xml, "<HPCToolkitExperiment version=\"2.0\">\n<Header n=\"{program}\"/>")?;
    writeln!(xml, "<SecCallPathProfile i=\"0\" n=\"{program}\">\n<SecHeader>\n<MetricTable>")?;
    for (number, column) in profile.columns.iter().enumerate() {
        let name = escape(describe(column));
        writeln!(xml, r#"<Metric i="{number}" n="{name}" v="raw" t="nil" show="1" show-percent="1">"#)?;
        writeln!(xml, r#"<Info><NV n="units" v="events"/><NV n="period" v="1"/></Info></Metric>"#)?;
    }
    writeln!(
        xml,
        "</MetricTable>\n<LoadModuleTable><LoadModule i=\"1\" n=\"{program}\"/></LoadModuleTable>\n<FileTable>"
    )?;

    // Everything is numbered from one sequence.
    let mut numbers = 2..;
    let place = |name: &String| {
        profile.functions[name].place.as_ref().map_or(("~unknown-file~", 0), |(file, line)| (file, *line))
    };
    let files: BTreeSet<_> = profile.functions.keys().map(|name| place(name).0).collect();
    let files: BTreeMap<_, _> = files.into_iter().zip(&mut numbers).collect();
    for (file, number) in &files {
        writeln!(xml, r#"<File i="{number}" n="{}"/>"#, escape(&copy_source(file, folder)?))?;
    }
    writeln!(xml, "</FileTable>\n<ProcedureTable>")?;
    let procedures: BTreeMap<_, _> = profile.functions.keys().zip(&mut numbers).collect();
    for (name, number) in &procedures {
        writeln!(xml, r#"<Procedure i="{number}" n="{}"/>"#, escape(&profile.functions[*name].demangled))?;
    }
    writeln!(xml, "</ProcedureTable>\n</SecHeader>\n<SecCallPathProfileData>")?;

    // Sorted paths walk the tree of calls depth first.
    let (mut open, mut next) = (&[][..], || numbers.next().unwrap_or(0));
    let close =
        |depths: std::ops::Range<usize>| depths.rev().map(|depth| if depth == 0 { "</PF>\n" } else { "</PF></C>\n" });
    for (path, values) in &profile.rows {
        let shared = path.iter().zip(open).take_while(|(one, other)| one == other).count();
        xml.extend(close(shared..open.len()));
        for (depth, name) in path.iter().enumerate().skip(shared) {
            if depth > 0 {
                write!(xml, r#"<C i="{0}" s="{0}" l="{1}">"#, next(), place(&path[depth - 1]).1)?;
            }
            let ((file, line), procedure) = (place(name), procedures[name]);
            writeln!(
                xml,
                r#"<PF i="{}" s="{procedure}" l="{line}" lm="1" f="{}" n="{procedure}">"#,
                next(),
                files[file]
            )?;
        }
        write!(xml, r#"<S i="{0}" s="{0}" l="{1}">"#, next(), place(&path[path.len() - 1]).1)?;
        values.iter().enumerate().try_for_each(|(metric, value)| write!(xml, r#"<M n="{metric}" v="{value}"/>"#))?;
        writeln!(xml, "</S>")?;
        open = path;
    }
    xml.extend(close(0..open.len()));
    writeln!(xml, "</SecCallPathProfileData>\n</SecCallPathProfile>\n</HPCToolkitExperiment>")?;
    let path = folder.join("experiment.xml");
    std::fs::write(&path, xml).with_context(|| format!("cannot write {}", path.display()))
}
