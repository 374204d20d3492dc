//! The command line of `cere size`. The comments on the fields are its help.

use cere_fuse::Technique;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// Source files, each compiled alone with -Oz [default: the configured application, with its own flags]
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// What to compare with a build without fusion
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "cfm,seme,hybrid")]
    pub(crate) technique: Vec<Technique>,
    /// Also write the control-flow graphs of each function that changes, before and after
    #[arg(long)]
    pub(crate) graphs: bool,
    /// Where to write the tables and plots [default: .cere/size]
    #[arg(short, long, value_name = "DIR")]
    pub(crate) output: Option<PathBuf>,
    /// Flags to add to every compilation and link, such as -Oz
    #[arg(value_name = "FLAG", last = true)]
    pub(crate) flags: Vec<String>,
}
