//! What the user has asked of `cere try`.

use cere_replay_protocol::Leniency;

#[derive(Default)]
pub struct Settings {
    /// Only the slices that run this region are used.
    pub region: Option<String>,
    pub leniency: Leniency,
    /// The percentage by which the application may get slower.
    pub max_slowdown: Option<f64>,
    /// Whether a slice that fails is opened in gdb.
    pub debugs: bool,
}
