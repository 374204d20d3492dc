//! Part of `cere`'s build script.

use std::path::Path;
use std::process::Command;

const EXPORTS: [&str; 5] = [
    "__cere_count_load_1",
    "__cere_count_unload_1",
    "__cere_count_attach_1",
    "__cere_count_runtime_1",
    "bf_enable_counting",
];

/// Makes one object of the runtime's archive, with only its entry points visible. The archive also defines `fmod`,
/// `cbrt` and Rust's own symbols, which must not replace a program's or clash with them.
pub fn prelink(folder: &Path) {
    let (archive, object) = (folder.join("libcere_count_runtime.a"), folder.join("cere_count_runtime.o"));
    let (mut link, mut hide) = (Command::new("ld"), Command::new("objcopy"));
    link.args(["-r", "--gc-sections", "--force-group-allocation", "--strip-debug", "-z", "noexecstack"]);
    link.args(EXPORTS.map(|name| format!("--require-defined={name}"))).arg(archive).arg("-o").arg(&object);
    hide.args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd", "--strip-unneeded"]);
    hide.args(EXPORTS.map(|name| format!("--keep-global-symbol={name}"))).arg(object);
    for mut command in [link, hide] {
        assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
    }
}
