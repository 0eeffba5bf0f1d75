//! Sets `cfg(loom)` for this crate alone, so that the models run under a plain `cargo test`.

fn main() {
    println!("cargo::rustc-cfg=loom");
    println!("cargo::rerun-if-changed=build.rs");
}
