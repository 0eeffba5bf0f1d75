//! One call from a module: what it may use, and how it ends.

use lightfoot::{Errno, Error};
use wasmtime::{AsContextMut, Caller, Extern, bail};
use wasmtime_wasi::p1::WasiP1Ctx;

use super::memory::Memory;
use super::{Table, abi};
use crate::Files;

pub(super) struct Call<'a> {
    pub(super) memory: Memory<'a>,
    pub(super) table: &'a mut Table,
    pub(super) wasi: &'a mut WasiP1Ctx,
    /// The store's limit on what one call may hand to Wasmtime.
    pub(super) fuel: usize,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new<T: 'static>(
        caller: &'a mut Caller<T>,
        get: impl Fn(&mut T) -> (&mut WasiP1Ctx, &mut Files),
    ) -> wasmtime::Result<Call<'a>> {
        let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
            bail!("a module that uses WASI must export an unshared memory named `memory`");
        };
        let fuel = caller.as_context_mut().hostcall_fuel();
        let (bytes, data) = memory.data_and_store_mut(caller);
        let (wasi, files) = get(data);
        Ok(Call { memory: Memory(bytes), table: &mut files.table, wasi, fuel })
    }
}

pub(super) enum Failure {
    /// In WASI's numbering.
    Errno(u16),
    Trap(wasmtime::Error),
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Failure {
        Failure::Errno(abi::errno(errno))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        error.errno().into()
    }
}

/// What the module gets.
#[inline]
pub(super) fn answer(outcome: Outcome) -> wasmtime::Result<u32> {
    match outcome {
        Ok(()) => Ok(0),
        Err(Failure::Errno(errno)) => Ok(errno.into()),
        Err(Failure::Trap(trap)) => Err(trap),
    }
}
