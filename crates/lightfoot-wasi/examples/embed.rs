//! Runs a preview 1 module on 64 MiB of memory, with the current directory read-only at `/src`,
//! and lists what it left behind.
//!
//!     cargo run --profile wasm -p lightfoot-wasi --example embed -- MODULE [ARG...]

use lightfoot::{Host, MountOptions, Task, Tmpfs};
use lightfoot_wasi::Files;
use wasmtime::{Engine, Linker, Module, Store};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{I32Exit, WasiCtx};

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    anyhow::ensure!(!args.is_empty(), "usage: embed MODULE [ARG...]");

    let task = Task::new(Tmpfs::new().max_bytes(64 << 20).max_inodes(10_000));
    task.create_dir("/src")?;
    task.mount_with("/src", Host::open(".")?, MountOptions::new().read_only(true))?;
    let files = Files::new(task.clone()).preopen("/", "/")?;
    let wasi = WasiCtx::builder().inherit_stdio().args(&args).build_p1();

    let engine = Engine::default();
    let mut linker = Linker::<(WasiP1Ctx, Files)>::new(&engine);
    wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |(wasi, _)| wasi)?;
    lightfoot_wasi::p1::add_to_linker_sync(&mut linker, |(wasi, files)| (wasi, files))?;

    let mut store = Store::new(&engine, (wasi, files));
    let instance = linker.instantiate(&mut store, &Module::from_file(&engine, &args[0])?)?;
    let ended = instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(store, ());

    // The store is gone, and the files are not.
    for entry in task.read_dir("/")? {
        println!("{}", entry?.path().display());
    }
    match ended {
        Err(error) if !matches!(error.downcast_ref(), Some(I32Exit(0))) => Err(error.into()),
        _ => Ok(()),
    }
}
