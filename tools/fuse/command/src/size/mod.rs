//! `cere size`, which builds the application, or some files, with each technique of branch fusion, and compares the
//! code.
//!
//! `build` makes one build for each technique, and `binary` reads the size of each function from its products.
//! `report` puts the builds side by side. `tables` prints that, and `output` writes it to files, with the charts of
//! `plot`.

mod arguments;
mod binary;
mod build;
mod command;
mod output;
mod plot;
mod report;
mod tables;

pub use arguments::Arguments;
pub use command::run;
