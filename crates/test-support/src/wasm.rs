//! Building WebAssembly guests from C. It needs Debian's `clang lld wasi-libc` and
//! `libclang-rt-dev-wasm32`.

use std::path::Path;
use std::process::Command;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};

/// A preview 1 module.
pub fn module(source: &Path) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let built = scratch.path().join("guest.wasm");
    let mut clang = Command::new("clang");
    clang.args(["--target=wasm32-wasi", "-O1", "-Wall", "-Werror", "-Wl,--strip-debug", "-o"]);
    let done = clang.arg(&built).arg(source).output().expect("cannot run clang");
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
    let utf_8 = wit_component::StringEncoding::UTF8;
    wit_component::embed_component_metadata(&mut module, &wit.resolve, wit.world, utf_8).unwrap();
    let encoder = wit_component::ComponentEncoder::default().module(&module).unwrap();
    encoder.adapter(name, adapter).unwrap().encode().unwrap()
}
