//! Building WebAssembly guests from C. It needs Debian's `clang lld wasi-libc` and
//! `libclang-rt-dev-wasm32`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
    WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
pub use wat::parse_str as from_text;
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

/// A preview 1 module.
pub fn module(source: &Path) -> Vec<u8> {
    compile(source, &[])
}

/// A module without `_start`, whose source is preceded by `prelude`.
pub fn reactor(source: &Path, prelude: &Path) -> Vec<u8> {
    let flags = ["-mexec-model=reactor", "-Wno-unused-function", "-include"].map(OsStr::new);
    compile(source, &[&flags[..], &[prelude.as_os_str()]].concat())
}

fn compile(source: &Path, flags: &[&OsStr]) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let built = scratch.path().join("guest.wasm");
    let mut clang = Command::new("clang");
    clang.args(["--target=wasm32-wasi", "-O1", "-Wall", "-Werror", "-Wl,--strip-debug", "-o"]);
    let done = clang.arg(&built).args(flags).arg(source).output().expect("cannot run clang");
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    std::fs::read(built).unwrap()
}

/// A preview 2 component, in which Wasmtime's adapter serves the module's preview 1 imports.
pub fn component(module: &[u8]) -> Vec<u8> {
    let (name, adapter) =
        (WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER);
    // So that the module may also call preview 2 itself, it is declared to import what the adapter does.
    let (mut module, (_, mut wit)) =
        (module.to_vec(), wit_component::metadata::decode(adapter).unwrap());
    let world = &mut wit.resolve.worlds[wit.world];
    world.exports.clear();
    wit.resolve.packages[world.package.unwrap()].name.name = "guest".into();
    embed_component_metadata(&mut module, &wit.resolve, wit.world, StringEncoding::UTF8).unwrap();
    let encoder = ComponentEncoder::default().module(&module).unwrap();
    encoder.adapter(name, adapter).unwrap().encode().unwrap()
}

/// A preview 3 command, from a [`reactor`] that calls `wasi:filesystem` 0.3 and exports `run` itself.
pub fn component_3(module: &[u8]) -> Vec<u8> {
    let world = "package test:guest; world guest { include wasi:filesystem/imports@0.3.0; export wasi:cli/run@0.3.0; }";
    let (mut module, mut wit) = (module.to_vec(), wit_parser::Resolve::new());
    wit.push_dir(wasmtime_wasi_source().join("src/p3/wit")).unwrap();
    let package = wit.push_str("guest.wit", world).unwrap();
    let world = wit.select_world(&[package], None).unwrap();
    embed_component_metadata(&mut module, &wit, world, StringEncoding::UTF8).unwrap();
    let encoder = ComponentEncoder::default().validate(true).module(&module).unwrap();
    let adapter = WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;
    encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, adapter).unwrap().encode().unwrap()
}

/// That crate comes with the WIT of the version that it serves.
fn wasmtime_wasi_source() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]);
    let done = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let metadata = String::from_utf8(done.stdout).unwrap();
    let is_manifest =
        |text: &&str| text.contains("/wasmtime-wasi-48.") && text.ends_with("/Cargo.toml");
    let manifest = metadata.split('"').find(is_manifest);
    Path::new(manifest.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&done.stderr))))
        .with_file_name("")
}
