fn main() {
    // Where address randomisation is off, every position-independent executable loads at one address, and the loader
    // would sit on the program that it restores. GNU ld turns this into an executable with a fixed, unusual address.
    println!("cargo::rustc-link-arg-bins=-fuse-ld=bfd");
    println!("cargo::rustc-link-arg-bins=-Wl,-Ttext-segment=0x340000000000");
}
