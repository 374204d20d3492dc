fn main() {
    cere_build::llvm::compile_shims("pass_shim", &["shim.cpp"]);
}
