//! Compiles, links and runs a module or a component.

use std::io::{self, Write};
use std::path::Path;

use lightfoot_wasi::Files;
use wasmtime::component::{self, Component};
use wasmtime::{
    Cache, CacheConfig, CodeBuilder, CodeHint, Config, Engine, InstancePre, Linker, Module, Result,
    Store, bail, ensure,
};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::bindings::sync::CommandPre;
use wasmtime_wasi::{I32Exit, WasiCtxView, WasiView};

pub struct Guest {
    wasi: WasiP1Ctx,
    files: Files,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

pub enum Program {
    Module(InstancePre<Guest>),
    Component(CommandPre<Guest>),
}

impl Program {
    pub fn load(path: &Path) -> anyhow::Result<Program> {
        let bytes = std::fs::read(path)?;
        let cache = Cache::new(CacheConfig::new()).inspect_err(|error| {
            let _ = writeln!(io::stderr(), "lightfoot: compiling without a cache: {error:#}");
        });
        Ok(Program::link(&Engine::new(Config::new().cache(cache.ok()))?, &bytes)?)
    }

    fn link(engine: &Engine, bytes: &[u8]) -> Result<Program> {
        match CodeBuilder::new(engine).wasm_binary(bytes, None)?.hint() {
            Some(CodeHint::Module) => {
                let module = Module::from_binary(engine, bytes)?;
                let start = module.get_export("_start").and_then(|export| export.func().cloned());
                ensure!(
                    start.is_some_and(|start| start.params().len() + start.results().len() == 0),
                    "it is no command: it exports no `_start` without parameters and results"
                );
                let mut linker = Linker::<Guest>::new(engine);
                wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |guest| &mut guest.wasi)?;
                lightfoot_wasi::p1::add_to_linker_sync(&mut linker, |guest| {
                    (&mut guest.wasi, &mut guest.files)
                })?;
                // This replaces Wasmtime's `proc_exit`, which treats a status of 126 or more as a
                // trap.
                let exit = |status| -> Result<()> { Err(I32Exit(status).into()) };
                linker.allow_shadowing(true).func_wrap(
                    "wasi_snapshot_preview1",
                    "proc_exit",
                    exit,
                )?;
                Ok(Program::Module(linker.instantiate_pre(&module)?))
            }
            Some(CodeHint::Component) => {
                let component = Component::from_binary(engine, bytes)?;
                let mut linker = component::Linker::<Guest>::new(engine);
                wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
                lightfoot_wasi::p2::add_to_linker(&mut linker, |guest| &mut guest.files)?;
                Ok(Program::Component(CommandPre::new(linker.instantiate_pre(&component)?)?))
            }
            None => bail!("it is not WebAssembly in the binary format"),
        }
    }

    /// An error is a trap or an [`I32Exit`]. The guest's files are closed when this returns.
    pub fn run(&self, wasi: WasiP1Ctx, files: Files) -> Result<()> {
        let guest = Guest { wasi, files };
        match self {
            Program::Module(module) => {
                let mut store = Store::new(module.module().engine(), guest);
                let instance = module.instantiate(&mut store)?;
                instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(store, ())
            }
            Program::Component(command) => {
                let mut store = Store::new(command.engine(), guest);
                let ended = command.instantiate(&mut store)?.wasi_cli_run().call_run(store)?;
                ended.map_err(|()| I32Exit(1).into())
            }
        }
    }
}
