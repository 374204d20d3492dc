//! Man pages and shell completions, made from the definitions of the commands.

use anyhow::Result;
use cere_console::{log, table};
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::system::overwrite;
use clap::{Subcommand, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;
use std::path::{Path, PathBuf};

/// The title line of each of our pages holds this, which tells it from a file of the user's.
const PAGE_SIGNATURE: &str = " 1  \"cere ";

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

/// `command_line` is the definition of all of `cere`'s commands.
pub fn run(command: &Command, command_line: clap::Command, json: bool) -> Result<()> {
    let cere = public_commands(&command_line);
    match command {
        Command::Completions { shell } => print_completions(cere, *shell, json),
        Command::Manpages { folder } => write_pages(cere, folder, json),
    }
}

fn print_completions(mut cere: clap::Command, shell: Shell, json: bool) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cere, "cere", &mut script);
    let script = String::from_utf8(script)?;
    table::print_result(json, &json!({ "script": script }), |_| script.trim_end().into())
}

fn write_pages(cere: clap::Command, folder: &Path, json: bool) -> Result<()> {
    let mut cere = cere.disable_help_subcommand(true);
    cere.build();
    let mut files = vec![write_page(&cere, folder)?];
    for command in cere.get_subcommands() {
        files.push(write_page(command, folder)?);
    }
    log::info("Manpages", format_args!("Wrote {} to {}", log::count(files.len(), "page"), folder.display()));
    table::print_only_as_json(json, &json!({ "files": files }))
}

/// Returns the command line without the hidden commands that only `cere` itself runs, which completions would offer.
fn public_commands(all: &clap::Command) -> clap::Command {
    clap::Command::new("cere")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
}

/// Writes one command's page, and returns its path.
fn write_page(command: &clap::Command, folder: &Path) -> Result<String> {
    let page = Man::new(command.clone()).source(concat!("cere ", env!("CARGO_PKG_VERSION")));
    let path = folder.join(page.get_filename());
    overwrite::check_signature(&path, "name another folder", PAGE_SIGNATURE)?;
    write_atomically(&path, 0o666, |file| page.render(file))?;
    Ok(path.to_string_lossy().into())
}
