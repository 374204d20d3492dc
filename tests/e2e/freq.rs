//! `cere freq` for one launch.

use crate::sandbox::{Sandbox, program};

/// Holds these files from `tests/programs/freq`.
pub fn sandbox_with(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    names.iter().for_each(|name| sandbox.write(name, &program(&format!("freq/{name}"))));
    sandbox
}
