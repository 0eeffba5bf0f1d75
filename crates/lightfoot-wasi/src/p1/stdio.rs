//! Passes calls on the standard streams to Wasmtime. A guest can close and renumber these
//! descriptors, so each call is passed on under the number that the stream started with.

use std::pin::pin;

use wasmtime::format_err;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as wasmtime_p1, WasiSnapshotPreview1};
use wasmtime_wasi::runtime::poll_noop;
use wiggle::GuestMemory;

use super::call::Call;
use super::failure::{Failure, Outcome};
use crate::fd_table::Entry;

impl Call<'_> {
    /// Wasmtime's number for `fd`, if that is a standard stream.
    #[inline]
    pub(super) fn stdio(&mut self, fd: u32) -> Option<i32> {
        match self.table.get(fd) {
            Ok(&mut Entry::Stdio(stream)) => Some(stream),
            _ => None,
        }
    }

    pub(super) async fn read_stdio(&mut self, fd: i32, iovs: u32, len: u32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.wasmtime_args();
        outcome(
            wasmtime_p1::fd_read(wasi, &mut memory, fd, iovs as i32, len as i32, out as i32).await,
        )
    }

    pub(super) async fn write_stdio(&mut self, fd: i32, iovs: u32, len: u32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.wasmtime_args();
        outcome(
            wasmtime_p1::fd_write(wasi, &mut memory, fd, iovs as i32, len as i32, out as i32).await,
        )
    }

    pub(super) fn stdio_fdstat(&mut self, fd: i32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.wasmtime_args();
        poll_once(wasmtime_p1::fd_fdstat_get(wasi, &mut memory, fd, out as i32))
    }

    pub(super) fn stdio_filestat(&mut self, fd: i32, out: u32) -> Outcome {
        let (wasi, mut memory) = self.wasmtime_args();
        poll_once(wasmtime_p1::fd_filestat_get(wasi, &mut memory, fd, out as i32))
    }

    fn wasmtime_args(&mut self) -> (&mut WasiP1Ctx, GuestMemory<'_>) {
        self.wasi.set_hostcall_fuel(self.fuel);
        (self.wasi, GuestMemory::Unshared(self.memory.0))
    }
}

/// Runs a Wasmtime call that is async for the sake of files, and never waits for a standard stream.
fn poll_once(call: impl Future<Output = wasmtime::Result<i32>>) -> Outcome {
    let waited = || Err(format_err!("Wasmtime waited while it described a standard stream"));
    outcome(poll_noop(pin!(call)).unwrap_or_else(waited))
}

pub(super) fn outcome(result: wasmtime::Result<i32>) -> Outcome {
    match result.map_err(Failure::Trap)? {
        0 => Ok(()),
        errno => Err(Failure::Errno(errno as u16)),
    }
}
