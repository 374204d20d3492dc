//! Draws what `cere` has measured: the HTML report, the plot of a trace and the graph of regions.
//!
//! Everything here is a pure function from results to text or bytes. The crate `cere-report-gather` reads a project and
//! fills the [`model::Report`] that [`page::html`] draws.
#![forbid(unsafe_code)]

mod axis;
mod canvas;
pub mod explanation;
pub mod graph;
pub mod model;
mod numbers;
pub mod page;
pub mod phases;
pub mod scatter;
pub mod stages;
