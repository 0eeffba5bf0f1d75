//! Compiles, links and runs a module or a component.

use std::io::{self, Write};
use std::path::Path;

use lightfoot_wasi::Files;
use wasmtime::component::{self, Component};
use wasmtime::{
    Cache, CacheConfig, CodeBuilder, CodeHint, Config, Engine, FuncType, InstancePre, Linker,
    Module, Result, Store, ValType, bail, ensure, format_err,
};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::bindings::sync::CommandPre;
use wasmtime_wasi::runtime::in_tokio;
use wasmtime_wasi::{I32Exit, WasiCtxView, WasiView, p3};

use super::limits::{Limits, MemoryLimit};
use super::supervise::halt_if_stopped;

/// The start of the name that a preview 3 command exports.
const RUN_3: &[u8] = b"wasi:cli/run@0.3";

pub struct Guest {
    wasi: WasiP1Ctx,
    files: Files,
    memory: MemoryLimit,
}

impl Guest {
    /// Each call on a file or a stream starts here.
    #[inline]
    fn parts(&mut self) -> (&mut WasiP1Ctx, &mut Files) {
        halt_if_stopped();
        (&mut self.wasi, &mut self.files)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.parts().0.ctx()
    }
}

/// How a module that is no plain command is run.
#[derive(clap::Args)]
pub struct Entry {
    /// Call this function of a module, after its `_initialize` if it has one. Its result is the exit status
    #[arg(long, value_name = "NAME", default_value = "_start")]
    invoke: String,

    /// Load a module even if it imports functions that are not WASI's. Calling one is a trap
    #[arg(long)]
    trap_unknown_imports: bool,
}

pub enum Program {
    /// With the function to call.
    Module(InstancePre<Guest>, String),
    Preview2(CommandPre<Guest>),
    Preview3(component::InstancePre<Guest>),
}

impl Program {
    pub fn load(path: &Path, entry: &Entry, limits: &Limits) -> anyhow::Result<Program> {
        let bytes = std::fs::read(path)?;
        let cache = Cache::new(CacheConfig::new()).inspect_err(|error| {
            let _ = writeln!(io::stderr(), "lightfoot: compiling without a cache: {error:#}");
        });
        let mut config = Config::new();
        config
            .cache(cache.ok())
            .max_wasm_stack(limits.max_stack)
            .async_stack_size(limits.whole_stack());
        // Concurrency makes each of a component's calls slower, and has to be chosen before compiling.
        config.concurrency_support(bytes.windows(RUN_3.len()).any(|name| name == RUN_3));
        Ok(Program::link(&Engine::new(&config)?, &bytes, entry)?)
    }

    fn link(engine: &Engine, bytes: &[u8], entry: &Entry) -> Result<Program> {
        match CodeBuilder::new(engine).wasm_binary(bytes, None)?.hint() {
            Some(CodeHint::Module) => {
                let module = Module::from_binary(engine, bytes)?;
                let name = entry.invoke.clone();
                let start = module.get_export(&name).and_then(|export| export.func().cloned());
                let is_callable = |start: FuncType| {
                    start.params().len() == 0
                        && matches!(Vec::from_iter(start.results())[..], [] | [ValType::I32])
                };
                ensure!(
                    start.is_some_and(is_callable),
                    "it is no command: it exports no `{}` without parameters; --invoke names another function",
                    name.escape_debug()
                );
                let mut linker = Linker::<Guest>::new(engine);
                wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |guest| &mut guest.wasi)?;
                lightfoot_wasi::p1::add_to_linker_sync(&mut linker, Guest::parts)?;
                // This replaces Wasmtime's `proc_exit`, which treats a status of 126 or more as a
                // trap.
                let exit = |status| -> Result<()> { Err(I32Exit(status).into()) };
                linker.allow_shadowing(true).func_wrap(
                    "wasi_snapshot_preview1",
                    "proc_exit",
                    exit,
                )?;
                if entry.trap_unknown_imports {
                    linker.define_unknown_imports_as_traps(&module)?;
                }
                let linked = linker.instantiate_pre(&module);
                Ok(Program::Module(
                    linked.map_err(|error| format_err!("{error:#}; see --trap-unknown-imports"))?,
                    name,
                ))
            }
            Some(CodeHint::Component) => {
                ensure!(entry.invoke == "_start", "it is a component, and --invoke is for modules");
                let component = Component::from_binary(engine, bytes)?;
                let mut linker = component::Linker::<Guest>::new(engine);
                let exports = component.component_type();
                if !exports.exports(engine).any(|(name, _)| name.as_bytes().starts_with(RUN_3)) {
                    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
                    lightfoot_wasi::p2::add_to_linker(&mut linker, |guest| &mut guest.files)?;
                    return Ok(Program::Preview2(CommandPre::new(
                        linker.instantiate_pre(&component)?,
                    )?));
                }
                wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
                lightfoot_wasi::p2::add_to_linker_async(&mut linker, |guest| &mut guest.files)?;
                p3::add_to_linker(&mut linker)?;
                lightfoot_wasi::p3::add_to_linker(&mut linker, |guest| &mut guest.files)?;
                Ok(Program::Preview3(linker.instantiate_pre(&component)?))
            }
            None => bail!("it is not WebAssembly in the binary format"),
        }
    }

    /// An error is a trap or an [`I32Exit`]. The guest's files are closed when this returns.
    pub fn run(&self, wasi: WasiP1Ctx, files: Files, memory: MemoryLimit) -> Result<()> {
        let store = |engine| {
            let mut store = Store::new(engine, Guest { wasi, files, memory });
            store.limiter(|guest| &mut guest.memory);
            store
        };
        let ended = match self {
            Program::Module(module, name) => {
                let mut store = store(module.module().engine());
                let instance = module.instantiate(&mut store)?;
                if let Ok(initialize) = instance.get_typed_func::<(), ()>(&mut store, "_initialize")
                    && name != "_start"
                {
                    initialize.call(&mut store, ())?;
                }
                match instance.get_typed_func::<(), i32>(&mut store, name) {
                    Ok(function) => return Err(I32Exit(function.call(store, ())?).into()),
                    Err(_) => {
                        Ok(instance.get_typed_func::<(), ()>(&mut store, name)?.call(store, ())?)
                    }
                }
            }
            Program::Preview2(command) => {
                let mut store = store(command.engine());
                command.instantiate(&mut store)?.wasi_cli_run().call_run(store)?
            }
            Program::Preview3(component) => in_tokio(async {
                let mut store = store(component.engine());
                let instance = component.instantiate_async(&mut store).await?;
                let command = p3::bindings::Command::new(&mut store, &instance)?;
                store
                    .run_concurrent(async |store| command.wasi_cli_run().call_run(store).await)
                    .await?
            })?,
        };
        ended.map_err(|()| I32Exit(1).into())
    }
}
