//! Preview 2, for components: the interfaces of `wasi:filesystem` 0.2.

mod methods;
mod preview;
mod streams;

use wasmtime::Result;
use wasmtime::component::Linker;
use wasmtime_wasi::WasiView;

use crate::{Files, component};
use preview::Preview2;

/// Replaces the filesystem that [`wasmtime_wasi::p2::add_to_linker_sync`] has put in `linker`. `get` finds the guest's
/// files in a store's data. It works in an async store too, but there a call that waits for a server blocks the executor.
///
/// It leaves [`Linker::allow_shadowing`] off.
///
/// # Errors
/// Only those of `linker`, if it refuses a definition.
pub fn add_to_linker<T: WasiView + 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Files + Send + Sync + 'static,
) -> Result<()> {
    component::add_to_linker::<T, Preview2<false>>(linker, get, methods::add::<T, false>)
}

/// As [`add_to_linker`], after [`wasmtime_wasi::p2::add_to_linker_async`]. A call that has to wait yields to the executor.
pub fn add_to_linker_async<T: WasiView + 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Files + Send + Sync + 'static,
) -> Result<()> {
    component::add_to_linker::<T, Preview2<true>>(linker, get, methods::add::<T, true>)
}
