//! Runs one program on lightfoot or on stock Wasmtime, in each way that an embedder can.

use std::path::{Path, PathBuf};

use lightfoot::{Task, Tmpfs};
use lightfoot_wasi::{Files, p1, p2, p3};
use wasmtime::component::{self, Component};
use wasmtime::{Engine, Linker, Module, Result, Store, TypedFunc};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::bindings::{Command, sync};
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};
use wasmtime_wasi::runtime::in_tokio;
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtx, WasiCtxView, WasiView};

pub enum Program {
    Preview1(Module),
    Preview2(Component),
    Preview3(Component),
}

pub enum Filesystem {
    Lightfoot(Files),
    /// Real directories, with their names for the guest.
    Stock(Vec<(PathBuf, &'static str)>),
}

struct State {
    wasi: WasiP1Ctx,
    files: Files,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

enum Entry {
    Start(TypedFunc<(), ()>),
    StartAsync(TypedFunc<(), ()>),
    Run(sync::Command),
    RunAsync(Command),
    RunConcurrent(wasmtime_wasi::p3::bindings::Command),
}

pub struct Guest {
    store: Store<State>,
    entry: Entry,
    output: MemoryOutputPipe,
}

/// Builds `programs/NAME.c`.
pub fn build(name: &str, preview: u8) -> Vec<u8> {
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests/programs");
    let source = programs.join(name).with_extension("c");
    match preview {
        3 => test_support::wasm::reactor(&source, &programs.join("preview3.h")),
        _ => test_support::wasm::module(&source),
    }
}

impl Program {
    pub fn new(engine: &Engine, module: &[u8], preview: u8) -> Program {
        match preview {
            1 => Program::Preview1(Module::new(engine, module).unwrap()),
            3 => Program::Preview3(
                Component::new(engine, test_support::wasm::component_3(module)).unwrap(),
            ),
            _ => Program::Preview2(
                Component::new(engine, test_support::wasm::component(module)).unwrap(),
            ),
        }
    }

    pub fn start(&self, on: Filesystem, is_async: bool, args: &[&str]) -> Result<Guest> {
        let output = MemoryOutputPipe::new(1 << 20);
        let mut wasi = WasiCtx::builder();
        wasi.stdin(MemoryInputPipe::new("some input"));
        wasi.stdout(output.clone()).stderr(output.clone()).arg("guest").args(args);
        // Without this, stock Wasmtime hands each call to another thread.
        wasi.allow_blocking_current_thread(!is_async);
        let (is_ours, files) = match on {
            Filesystem::Lightfoot(files) => (true, files),
            Filesystem::Stock(dirs) => {
                for (dir, name) in dirs {
                    wasi.preopened_dir(dir, name, FsPerms::ReadWrite)?;
                }
                (false, Files::new(Task::new(Tmpfs::new())))
            }
        };
        let state = State { wasi: wasi.build_p1(), files };
        let (store, entry) = match self {
            Program::Preview1(module) => start_module(module, state, is_ours, is_async)?,
            Program::Preview2(component) => start_component(component, state, is_ours, is_async)?,
            Program::Preview3(component) => start_concurrent(component, state, is_ours)?,
        };
        Ok(Guest { store, entry, output })
    }
}

fn start_module(
    module: &Module,
    state: State,
    is_ours: bool,
    is_async: bool,
) -> Result<(Store<State>, Entry)> {
    let (mut store, mut linker) =
        (Store::new(module.engine(), state), Linker::new(module.engine()));
    let stock: fn(&mut State) -> &mut WasiP1Ctx = |state| &mut state.wasi;
    fn both(state: &mut State) -> (&mut WasiP1Ctx, &mut Files) {
        (&mut state.wasi, &mut state.files)
    }
    let entry = if is_async {
        wasmtime_wasi::p1::add_to_linker_async(&mut linker, stock)?;
        is_ours.then(|| p1::add_to_linker_async(&mut linker, both)).transpose()?;
        let instance = in_tokio(linker.instantiate_async(&mut store, module))?;
        Entry::StartAsync(instance.get_typed_func(&mut store, "_start")?)
    } else {
        wasmtime_wasi::p1::add_to_linker_sync(&mut linker, stock)?;
        is_ours.then(|| p1::add_to_linker_sync(&mut linker, both)).transpose()?;
        let instance = linker.instantiate(&mut store, module)?;
        Entry::Start(instance.get_typed_func(&mut store, "_start")?)
    };
    Ok((store, entry))
}

fn start_component(
    component: &Component,
    state: State,
    is_ours: bool,
    is_async: bool,
) -> Result<(Store<State>, Entry)> {
    let mut store = Store::new(component.engine(), state);
    let mut linker = component::Linker::<State>::new(component.engine());
    if is_async {
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        is_ours
            .then(|| p2::add_to_linker_async(&mut linker, |state| &mut state.files))
            .transpose()?;
    } else {
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        is_ours.then(|| p2::add_to_linker(&mut linker, |state| &mut state.files)).transpose()?;
    }
    let entry = if is_async {
        Entry::RunAsync(in_tokio(Command::instantiate_async(&mut store, component, &linker))?)
    } else {
        Entry::Run(sync::Command::instantiate(&mut store, component, &linker)?)
    };
    Ok((store, entry))
}

fn start_concurrent(
    component: &Component,
    state: State,
    is_ours: bool,
) -> Result<(Store<State>, Entry)> {
    let mut store = Store::new(component.engine(), state);
    let mut linker = component::Linker::<State>::new(component.engine());
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi::p3::add_to_linker(&mut linker)?;
    if is_ours {
        p2::add_to_linker_async(&mut linker, |state| &mut state.files)?;
        p3::add_to_linker(&mut linker, |state| &mut state.files)?;
    }
    let command =
        wasmtime_wasi::p3::bindings::Command::instantiate_async(&mut store, component, &linker);
    let entry = Entry::RunConcurrent(in_tokio(command)?);
    Ok((store, entry))
}

impl Guest {
    /// What it printed. A trap is an error, and so is any status but 0.
    pub fn run(&mut self) -> Result<String> {
        let ended = match &self.entry {
            Entry::Start(start) => start.call(&mut self.store, ()).map(Ok),
            Entry::Run(command) => command.wasi_cli_run().call_run(&mut self.store),
            _ => return in_tokio(self.run_async()),
        };
        self.output(ended)
    }

    pub async fn run_async(&mut self) -> Result<String> {
        let store = &mut self.store;
        let ended = match &self.entry {
            Entry::StartAsync(start) => start.call_async(store, ()).await.map(Ok),
            Entry::RunAsync(command) => command.wasi_cli_run().call_run(store).await,
            Entry::RunConcurrent(command) => store
                .run_concurrent(async |store| command.wasi_cli_run().call_run(store).await)
                .await
                .flatten(),
            _ => panic!("the store is not async"),
        };
        self.output(ended)
    }

    fn output(&self, ended: Result<Result<(), ()>>) -> Result<String> {
        let output = String::from_utf8_lossy(&self.output.contents()).into_owned();
        match ended.and_then(|status| status.map_err(|()| I32Exit(1).into())) {
            Err(error) if !matches!(error.downcast_ref(), Some(I32Exit(0))) => {
                Err(error.context(format!("after printing:\n{output}")))
            }
            _ => Ok(output),
        }
    }

    pub fn into_files(self) -> Files {
        self.store.into_data().files
    }
}
