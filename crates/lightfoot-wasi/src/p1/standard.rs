//! The standard streams stay Wasmtime's. A guest can close and renumber them, so each call is
//! passed on under the number that the stream started with.

use std::pin::pin;

use wasmtime::format_err;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as stock, WasiSnapshotPreview1};
use wasmtime_wasi::runtime::poll_noop;
use wiggle::GuestMemory;

use super::call::{Call, Failure, Outcome};
use super::table::Entry;

impl Call<'_> {
    /// Wasmtime's number for `fd`, if that is a standard stream.
    #[inline]
    pub(super) fn standard(&mut self, fd: u32) -> Option<i32> {
        match self.table.get(fd) {
            Ok(&mut Entry::Standard(stream)) => Some(stream),
            _ => None,
        }
    }

    pub(super) async fn read_standard(
        &mut self,
        fd: i32,
        list: u32,
        len: u32,
        out: u32,
    ) -> Outcome {
        let (wasi, mut memory) = self.for_stock();
        outcome(stock::fd_read(wasi, &mut memory, fd, list as i32, len as i32, out as i32).await)
    }

    pub(super) async fn write_standard(
        &mut self,
        fd: i32,
        list: u32,
        len: u32,
        out: u32,
    ) -> Outcome {
        let (wasi, mut memory) = self.for_stock();
        outcome(stock::fd_write(wasi, &mut memory, fd, list as i32, len as i32, out as i32).await)
    }

    pub(super) fn standard_fdstat(&mut self, fd: i32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.for_stock();
        at_once(stock::fd_fdstat_get(wasi, &mut memory, fd, out as i32))
    }

    pub(super) fn standard_filestat(&mut self, fd: i32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.for_stock();
        at_once(stock::fd_filestat_get(wasi, &mut memory, fd, out as i32))
    }

    fn for_stock(&mut self) -> (&mut WasiP1Ctx, GuestMemory<'_>) {
        self.wasi.set_hostcall_fuel(self.fuel);
        (self.wasi, GuestMemory::Unshared(self.memory.0))
    }
}

/// For the calls that are async only because they might have been given a file.
fn at_once(call: impl Future<Output = wasmtime::Result<i32>>) -> Outcome {
    let waited = || Err(format_err!("Wasmtime waited while it described a standard stream"));
    outcome(poll_noop(pin!(call)).unwrap_or_else(waited))
}

pub(super) fn outcome(result: wasmtime::Result<i32>) -> Outcome {
    match result.map_err(Failure::Trap)? {
        0 => Ok(()),
        errno => Err(Failure::Errno(errno as u16)),
    }
}
