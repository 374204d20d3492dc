//! Builds the plugin and the runtime, which this crate embeds.

use cere_build::payloads::{self, Payload};
use std::path::Path;
use std::process::Command;

/// Counted programs may use only these symbols of the runtime.
const EXPORTS: [&str; 6] = [
    "__cere_count_load_2",
    "__cere_count_unload_2",
    "__cere_count_attach_2",
    "__cere_count_runtime_2",
    "bf_enable_counting",
    "bf_tag_data_region",
];

fn main() {
    payloads::embed(&[
        Payload::new("cere-count-pass", "libcere_count_pass.so"),
        Payload::new("cere-count-runtime", "libcere_count_runtime.a").converted("cere_count_runtime.o", prelink),
    ]);
}

/// Makes one object of the runtime's archive, with only its entry points visible. The archive also defines `fmod`,
/// `cbrt` and Rust's own symbols, which must not replace a program's or clash with them.
fn prelink(archive: &Path, object: &Path) {
    let mut link = Command::new("ld");
    link.args(["-r", "--gc-sections", "--force-group-allocation", "--strip-debug", "-z", "noexecstack"]);
    link.args(EXPORTS.map(|name| format!("--require-defined={name}"))).arg(archive).arg("-o").arg(object);
    let mut hide = Command::new("objcopy");
    hide.args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd", "--strip-unneeded"]);
    hide.args(EXPORTS.map(|name| format!("--keep-global-symbol={name}"))).arg(object);
    for mut command in [link, hide] {
        assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
    }
}
