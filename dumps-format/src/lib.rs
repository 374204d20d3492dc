//! The types that the plugin, the preloaded library, the loader and `cere` hand each other, and their files.
//! `docs/formats.md` describes the stored ones.

#[cfg(feature = "store")]
pub mod codelet;
pub mod dump;
pub mod envelope;
pub mod environment;
mod error;
#[cfg(feature = "store")]
pub mod extras;
pub mod journal;
pub mod kernel;
pub mod machine;
pub mod marks;
pub mod plan;
pub mod region;
pub mod replay;
pub mod source;
#[cfg(feature = "store")]
pub mod store;
pub mod team;
pub mod trace;
pub mod trial;
pub mod watch;
pub mod worker;

pub use error::{Error, Problem};
pub use region::RegionId;
pub use trace::{Cycles, Invocation};
