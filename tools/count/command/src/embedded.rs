//! The files that counting needs, which the executable carries inside itself.

pub use cere_pipeline::payloads::{COUNT_HEADER as HEADER, COUNT_RUNTIME as RUNTIME, PLUGIN};
