//! The context of one call from a module: its memory, its descriptors and Wasmtime's WASI context.

use wasmtime::{AsContextMut, Caller, Extern, bail};
use wasmtime_wasi::p1::WasiP1Ctx;

use super::memory::Memory;
use crate::Files;
use crate::fd_table::FdTable;
use crate::wait::Mode;

pub(super) struct Call<'a> {
    pub(super) memory: Memory<'a>,
    pub(super) table: &'a mut FdTable,
    pub(super) wasi: &'a mut WasiP1Ctx,
    /// The store's hostcall fuel: the limit on how much data one call may pass to Wasmtime.
    pub(super) fuel: usize,
    pub(super) mode: Mode,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new<T: 'static>(
        caller: &'a mut Caller<T>,
        get: impl Fn(&mut T) -> (&mut WasiP1Ctx, &mut Files),
        mode: Mode,
    ) -> wasmtime::Result<Call<'a>> {
        let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
            bail!("a module that uses WASI must export an unshared memory named `memory`");
        };
        let fuel = caller.as_context_mut().hostcall_fuel();
        let (bytes, data) = memory.data_and_store_mut(caller);
        let (wasi, files) = get(data);
        Ok(Call { memory: Memory(bytes), table: &mut files.table, wasi, fuel, mode })
    }
}
