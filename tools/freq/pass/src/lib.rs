//! The LLVM plugin that writes down a module's CUDA kernels for `cere freq`.
//!
//! It gets the IR as the front end made it. [`prepare`] inlines everything into the kernels, and keeps the blocks as the
//! programmer wrote them. [`describe`] then lists each block with its lines, its [`work`] and its branch, and [`slice`]
//! translates the values that the branches depend on. The analysis itself needs no LLVM, and runs in `cere`.

mod calls;
mod debug;
mod describe;
mod parameters;
mod prepare;
mod slice;
mod values;
mod work;

use cere_dumps_format::envelope::Record;
use cere_freq_kernel::{DeviceCode, REQUEST_FILE, Request};
use cere_llvm::{Module, Outcome, PassBuilder, Stage};
use debug::Files;
use std::path::Path;

cere_llvm::plugin!(c"cere-freq", register);

fn register(passes: &PassBuilder) {
    if let Some(request) = std::env::var_os(REQUEST_FILE) {
        passes.add_pass(Stage::Start, move |module, _| export(module, Path::new(&request)));
    }
}

fn export(module: Module, request: &Path) -> Outcome {
    let request = Request::load(request)?;
    let mut kernels = module.definitions();
    kernels.retain(|&function| values::is_kernel(function));
    prepare::flatten(module, &kernels, &mut Files::new(&request.library_folders));
    let describe = |kernel| describe::kernel(kernel, Files::new(&request.library_folders));
    let kernels = kernels.into_iter().map(describe).collect();
    prepare::remove_line_markers(module);
    Ok(DeviceCode { kernels }.save(&request.output)?)
}
