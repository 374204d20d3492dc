//! Man pages and shell completions, made from the definitions of the commands.

use super::print_only_as_json;
use crate::cli::Cli;
use anyhow::Result;
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::{log, overwrite, table};
use clap::{CommandFactory, Subcommand, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(Subcommand)]
pub enum Command {
    /// Print the script that completes cere's commands and options in a shell
    Completions { shell: Shell },
    /// Write a man page for cere and for each of its commands
    Manpages {
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
}

pub fn run(command: &Command, json: bool) -> Result<()> {
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut public(), "cere", &mut script);
            let script = String::from_utf8(script)?;
            table::print_result(json, &json!({ "script": script }), |_| script.trim_end().into())
        }
        Command::Manpages { folder } => {
            let mut cere = public().disable_help_subcommand(true);
            cere.build();
            let pages = [&cere].into_iter().chain(cere.get_subcommands());
            let files = pages.map(|command| write_page(command, folder)).collect::<Result<Vec<_>>>()?;
            log::info("Manpages", format_args!("Wrote {} to {}", log::count(files.len(), "page"), folder.display()));
            print_only_as_json(json, &json!({ "files": files }))
        }
    }
}

/// Without the commands that only `cere` itself runs, which completions would offer.
fn public() -> clap::Command {
    let all = Cli::command();
    clap::Command::new("cere")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
}

fn write_page(command: &clap::Command, folder: &Path) -> Result<String> {
    let page = Man::new(command.clone()).source(concat!("cere ", env!("CARGO_PKG_VERSION")));
    let path = folder.join(page.get_filename());
    overwrite::check_signature(&path, "name another folder", " 1  \"cere ")?;
    write_atomically(&path, 0o666, |file| page.render(file))?;
    Ok(path.to_string_lossy().into())
}
