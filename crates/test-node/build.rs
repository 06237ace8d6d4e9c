//! Does nothing, but a crate with a build script is told `OUT_DIR`, which lies below the built binaries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
