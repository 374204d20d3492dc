//! The files that `cere size` writes: two tables, two charts, and on request the graphs of the functions that change.
//!
//! The folder may be one of the user's, so we replace or remove only files that look like ours.

use super::plot::{self, Group};
use super::report::{Report, Sizes};
use anyhow::Result;
use cere_fuse::Technique;
use cere_pipeline::system::files::{self, LineEnd};
use cere_pipeline::system::overwrite;
use std::path::Path;

const MAX_FILE_STEM: usize = 100;
const ADVICE: &str = "give -o another folder";

struct Table {
    file: &'static str,
    header: &'static str,
}

const PROGRAM_TABLE: Table =
    Table { file: "results.csv", header: "program,technique,text_bytes,instructions,saved_bytes,saved_percent" };
const FUNCTION_TABLE: Table = Table {
    file: "functions.csv",
    header: "program,function,technique,text_bytes,instructions,saved_bytes,saved_percent",
};

struct Chart {
    file: &'static str,
    title: &'static str,
    decimals: usize,
    /// This gives the length of the bar for one technique.
    figure: fn(&Sizes, &str) -> f64,
}

const CHARTS: [Chart; 2] = [
    Chart {
        file: "absolute-reduction.svg",
        title: "Reduction of the text (bytes)",
        decimals: 0,
        figure: |sizes, technique| sizes.saved_bytes(technique) as f64,
    },
    Chart {
        file: "percentage-reduction.svg",
        title: "Reduction of the text (%)",
        decimals: 2,
        figure: Sizes::saved_percent,
    },
];

/// Fails if `folder` holds a file of the user's under one of our names.
pub fn check_folder(folder: &Path) -> Result<()> {
    for table in [PROGRAM_TABLE, FUNCTION_TABLE] {
        overwrite::check_table(&folder.join(table.file), ADVICE, &[table.header])?;
    }
    for chart in CHARTS {
        overwrite::check_signature(&folder.join(chart.file), ADVICE, plot::SIGNATURE)?;
    }
    Ok(())
}

/// Writes all files, and notes in the report where the graphs are.
pub fn write(report: &mut Report, folder: &Path, with_graphs: bool) -> Result<()> {
    check_folder(folder)?;
    write_tables(report, folder)?;
    for chart in CHARTS {
        write_chart(report, folder, &chart)?;
    }
    let graphs = folder.join("graphs");
    remove_earlier_graphs(&graphs)?;
    if with_graphs {
        write_graphs(report, &graphs)?;
    }
    Ok(())
}

fn write_tables(report: &Report, folder: &Path) -> Result<()> {
    let rows = |names: &[String], sizes: &Sizes| -> Vec<Vec<String>> {
        report.techniques.iter().map(|technique| [names, &sizes.cells(technique)].concat()).collect()
    };
    let programs = report.programs.iter().flat_map(|program| rows(std::slice::from_ref(&program.name), &program.sizes));
    files::write_csv(&folder.join(PROGRAM_TABLE.file), LineEnd::Lf, PROGRAM_TABLE.header, programs)?;
    let functions = report
        .functions()
        .flat_map(|(program, function)| rows(&[program.name.clone(), function.name.clone()], &function.sizes));
    files::write_csv(&folder.join(FUNCTION_TABLE.file), LineEnd::Lf, FUNCTION_TABLE.header, functions)
}

fn write_chart(report: &Report, folder: &Path, chart: &Chart) -> Result<()> {
    let with_fusion = &report.techniques[1..];
    let mut groups = Vec::new();
    for program in &report.programs {
        let values = with_fusion.iter().map(|technique| (chart.figure)(&program.sizes, technique)).collect();
        groups.push(Group { name: &program.name, values });
    }
    files::write_text(&folder.join(chart.file), &plot::bars(chart.title, with_fusion, &groups, chart.decimals))
}

fn write_graphs(report: &mut Report, folder: &Path) -> Result<()> {
    let functions = report.programs.iter_mut().flat_map(|program| &mut program.functions);
    for (function, number) in functions.filter(|function| function.sizes.change()).zip(1u32..) {
        let stem = function.symbol.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        for (&technique, text) in &function.graph_texts {
            let path = folder.join(format!("{number}-{stem:.MAX_FILE_STEM$}.{technique}.dot"));
            check_graph(&path)?;
            files::write_text(&path, text)?;
            function.graphs.insert(technique, path);
        }
    }
    Ok(())
}

fn remove_earlier_graphs(folder: &Path) -> Result<()> {
    for path in files::files_ending_in(folder, "dot").unwrap_or_default() {
        if has_name_of_graph(&path) && check_graph(&path).is_ok() {
            files::remove_if_there(&path)?;
        }
    }
    Ok(())
}

/// Whether a file is named like `NUMBER-FUNCTION.TECHNIQUE.dot`.
fn has_name_of_graph(path: &Path) -> bool {
    let Some(stem) = path.file_stem().and_then(|stem| stem.to_str()) else { return false };
    let has_number = stem.split_once('-').is_some_and(|(number, _)| number.parse::<u32>().is_ok());
    let has_technique = stem.rsplit_once('.').is_some_and(|(_, technique)| technique.parse::<Technique>().is_ok());
    has_number && has_technique
}

fn check_graph(path: &Path) -> Result<()> {
    overwrite::check_opening(path, ADVICE, &["digraph {\n  label="])
}
