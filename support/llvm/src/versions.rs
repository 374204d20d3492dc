//! Where the IR and the C interfaces of the supported LLVM versions differ. `shim/versions.h` has the C++ side.
//!
//! The bindings are those of the newest version. They link nothing, so they serve an older one for every function that
//! it has.

pub const PLUGIN_API: u32 = if cfg!(llvm_19) { 1 } else { 2 };

/// Whether the intrinsic `llvm.masked.NAME` takes an alignment as the operand before its mask.
pub fn has_alignment_before_mask(name: &str) -> bool {
    cfg!(llvm_19) && ["load", "store", "gather", "scatter"].contains(&name)
}
