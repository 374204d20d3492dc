//! The names of kernels, and the search for those that `--kernel` asks for.

use anyhow::{Result, bail, ensure};
use cere_freq_kernel::Kernel;
use std::path::Path;

/// The number of ways in which a user may write a kernel's name.
const SPELLINGS: usize = 5;

/// Returns the name that a user knows the kernel by, with its namespaces and template arguments.
pub fn name(kernel: &Kernel) -> String {
    cere_symbols::qualified_name(&kernel.symbol)
}

/// Returns the positions of the kernels that `wanted` names, which are several for a template or an overloaded name.
/// With no name, all kernels are chosen. `file` is where they come from.
pub fn choose(kernels: &[Kernel], wanted: Option<&str>, file: &Path) -> Result<Vec<usize>> {
    ensure!(
        !kernels.is_empty(),
        "{} has no kernel. A template has none until it is launched or instantiated, and IR must be the device's",
        file.display()
    );
    let positions = 0..kernels.len();
    let Some(wanted) = wanted else { return Ok(positions.collect()) };
    let without_spaces = wanted.replace(' ', "");
    for way in 0..SPELLINGS {
        let is_named = |&position: &usize| spellings(&kernels[position])[way] == without_spaces;
        let found: Vec<_> = positions.clone().filter(is_named).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let names: String = kernels.iter().map(|kernel| format!("\n    {}", name(kernel))).collect();
    bail!("there is no kernel {wanted}. The kernels are:{names}")
}

/// Returns the ways to write a kernel's name, from the most exact: its symbol, `ns::f<int>`, `ns::f`, `f<int>` and `f`.
fn spellings(kernel: &Kernel) -> [String; SPELLINGS] {
    let full = name(kernel).replace(' ', "");
    let name_end = full.find('<').unwrap_or(full.len());
    let name_start = full[..name_end].rfind("::").map_or(0, |separator| separator + 2);
    [&kernel.symbol, &full[..], &full[..name_end], &full[name_start..], &full[name_start..name_end]].map(str::to_owned)
}
