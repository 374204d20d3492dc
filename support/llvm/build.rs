const SHIMS: [&str; 6] = [
    "shim/copy.cpp",
    "shim/describe.cpp",
    "shim/instructions.cpp",
    "shim/outline.cpp",
    "shim/passes.cpp",
    "shim/target.cpp",
];

fn main() {
    println!("cargo::rustc-check-cfg=cfg(llvm_19, llvm_22)");
    println!("cargo::rustc-cfg=llvm_{}", cere_build::llvm::major());
    println!("cargo::rerun-if-changed=shim/versions.h");
    cere_build::llvm::compile_shims("llvm_shim", &SHIMS);
}
