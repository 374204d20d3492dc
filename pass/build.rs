mod llvm_config;

fn main() {
    println!("cargo::rerun-if-changed=src/shim.cpp");
    let mut build = cc::Build::new();
    // LLVM's symbols stay undefined: the compiler that loads the plugin brings them.
    for flag in llvm_config::query("--cxxflags").split_whitespace() {
        match flag.strip_prefix("-I") {
            Some(folder) => build.flag("-isystem").flag(folder),
            None => build.flag(flag),
        };
    }
    build.cpp(true).opt_level(1).debug(false).flag("-fvisibility=hidden").file("src/shim.cpp").compile("shim");
}
