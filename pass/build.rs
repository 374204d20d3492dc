mod llvm_config;

const SHIMS: [&str; 6] = [
    "src/shim.cpp",
    "src/count/shim.cpp",
    "src/fuse/shim.cpp",
    "src/llvm/copy.cpp",
    "src/llvm/inspect.cpp",
    "src/llvm/openmp.cpp",
];

fn main() {
    println!("cargo::rustc-check-cfg=cfg(llvm_19, llvm_22)\ncargo::rustc-cfg=llvm_{}", llvm_config::major());
    println!("cargo::rerun-if-changed=src/versions.h");
    SHIMS.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    // Clippy links nothing, and LLVM's headers are slow to compile.
    if cfg!(clippy) {
        return;
    }
    let mut build = cc::Build::new();
    // LLVM's symbols stay undefined: the compiler that loads the plugin brings them.
    for flag in llvm_config::query("--cxxflags").split_whitespace() {
        match flag.strip_prefix("-I") {
            Some(folder) => build.flag("-isystem").flag(folder),
            None => build.flag(flag),
        };
    }
    build.cpp(true).opt_level(1).debug(false).flag("-fvisibility=hidden").files(SHIMS).compile("shim");
}
