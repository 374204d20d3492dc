//! Links the loader at an address that no application uses.
//!
//! Where address randomisation is off, every position-independent executable loads at the same address, so the loader
//! would sit on the program that it restores. With these arguments, GNU ld makes an executable with a fixed, unusual
//! address.

fn main() {
    println!("cargo::rustc-link-arg-bins=-fuse-ld=bfd");
    println!("cargo::rustc-link-arg-bins=-Wl,-Ttext-segment=0x340000000000");
}
