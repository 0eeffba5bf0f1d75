//! Preview 1, for core modules: each call of `wasi_snapshot_preview1` that takes a descriptor.

// `failure`, `memory`, `abi` and `call` each import only from those before it. The other modules
// implement the calls, as methods of `Call`.
mod abi;
mod call;
mod failure;
mod fd;
mod listing;
mod memory;
mod path;
mod poll;
mod stdio;
mod transfer;

use wasmtime::{Caller, Linker, Result};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::runtime::in_tokio;

use crate::Files;
use crate::wait::{Mode, at_once};
use call::Call;
use failure::{NOT_A_SOCKET, answer};

const MODULE: &str = "wasi_snapshot_preview1";

/// Passes the macro `$define` the calls that may wait for a file, but never for Wasmtime.
macro_rules! calls_that_may_wait {
    ($define:ident) => {
        $define! {
            fd_allocate(fd, offset, len);
            fd_close(fd);
            fd_datasync(fd);
            fd_filestat_get(fd, out);
            fd_filestat_set_size(fd, size);
            fd_filestat_set_times(fd, accessed, modified, which);
            fd_pread(fd, list, len, offset, out);
            fd_pwrite(fd, list, len, offset, out);
            fd_readdir(fd, buffer, len, cookie, out);
            fd_renumber(from, to);
            fd_seek(fd, distance, whence, out);
            fd_sync(fd);
            fd_tell(fd, out);
            path_create_directory(fd, path, len);
            path_filestat_get(fd, lookup, path, len, out);
            path_filestat_set_times(fd, lookup, path, len, accessed, modified, which);
            path_link(fd, lookup, from, from_len, to_fd, to, to_len);
            path_open(fd, lookup, path, len, how, rights, inheriting, flags, out);
            path_readlink(fd, path, len, buffer, buffer_len, out);
            path_remove_directory(fd, path, len);
            path_rename(fd, from, from_len, to_fd, to, to_len);
            path_symlink(target, target_len, fd, path, len);
            path_unlink_file(fd, path, len);
        }
    };
}

/// Replaces the filesystem that [`wasmtime_wasi::p1::add_to_linker_sync`] has put in `linker`.
/// `get` finds Wasmtime's context and the guest's files in a store's data.
///
/// It leaves [`Linker::allow_shadowing`] off.
///
/// # Errors
/// Only those of `linker`, if it refuses a definition.
pub fn add_to_linker_sync<T: 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> (&mut WasiP1Ctx, &mut Files) + Copy + Send + Sync + 'static,
) -> Result<()> {
    linker.allow_shadowing(true);
    add_immediate(linker, get)?;
    macro_rules! define {
        ($($name:ident($($argument:ident),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), move |mut caller: Caller<T>, $($argument),*| {
                answer(at_once(Call::new(&mut caller, get, Mode::Blocking)?.$name($($argument),*)))
            })?;
        )*};
    }
    calls_that_may_wait!(define);
    // Entering the runtime costs more than a call on a file does, so only a stream's call does it.
    linker.func_wrap(MODULE, "fd_read", move |mut caller: Caller<T>, fd, list, len, out| {
        let mut call = Call::new(&mut caller, get, Mode::Blocking)?;
        answer(match call.stdio(fd) {
            Some(stream) => in_tokio(call.read_stdio(stream, list, len, out)),
            None => at_once(call.fd_read(fd, list, len, out)),
        })
    })?;
    linker.func_wrap(MODULE, "fd_write", move |mut caller: Caller<T>, fd, list, len, out| {
        let mut call = Call::new(&mut caller, get, Mode::Blocking)?;
        answer(match call.stdio(fd) {
            Some(stream) => in_tokio(call.write_stdio(stream, list, len, out)),
            None => at_once(call.fd_write(fd, list, len, out)),
        })
    })?;
    linker.func_wrap(MODULE, "poll_oneoff", move |mut caller: Caller<T>, list, to, len, out| {
        answer(in_tokio(
            Call::new(&mut caller, get, Mode::Blocking)?.poll_oneoff(list, to, len, out),
        ))
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

/// As [`add_to_linker_sync`], after [`wasmtime_wasi::p1::add_to_linker_async`]. A call that has
/// to wait yields to the executor.
pub fn add_to_linker_async<T: Send + 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> (&mut WasiP1Ctx, &mut Files) + Copy + Send + Sync + 'static,
) -> Result<()> {
    linker.allow_shadowing(true);
    add_immediate(linker, get)?;
    macro_rules! define {
        ($($name:ident($($argument:ident),*);)*) => {$(
            linker.func_wrap_async(MODULE, stringify!($name), move |mut caller, ($($argument,)*)| {
                Box::new(async move {
                    answer(Call::new(&mut caller, get, Mode::Yielding)?.$name($($argument),*).await)
                })
            })?;
        )*};
    }
    calls_that_may_wait!(define);
    linker.func_wrap_async(MODULE, "fd_read", move |mut caller, (fd, list, len, out)| {
        Box::new(async move {
            let mut call = Call::new(&mut caller, get, Mode::Yielding)?;
            answer(match call.stdio(fd) {
                Some(stream) => call.read_stdio(stream, list, len, out).await,
                None => call.fd_read(fd, list, len, out).await,
            })
        })
    })?;
    linker.func_wrap_async(MODULE, "fd_write", move |mut caller, (fd, list, len, out)| {
        Box::new(async move {
            let mut call = Call::new(&mut caller, get, Mode::Yielding)?;
            answer(match call.stdio(fd) {
                Some(stream) => call.write_stdio(stream, list, len, out).await,
                None => call.fd_write(fd, list, len, out).await,
            })
        })
    })?;
    linker.func_wrap_async(MODULE, "poll_oneoff", move |mut caller, (list, to, len, out)| {
        Box::new(async move {
            answer(
                Call::new(&mut caller, get, Mode::Yielding)?.poll_oneoff(list, to, len, out).await,
            )
        })
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

/// The calls that never wait, and so are the same in both kinds of store.
fn add_immediate<T: 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> (&mut WasiP1Ctx, &mut Files) + Copy + Send + Sync + 'static,
) -> Result<()> {
    macro_rules! calls {
        ($($name:ident($($argument:ident),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), move |mut caller: Caller<T>, $($argument),*| {
                answer(Call::new(&mut caller, get, Mode::Blocking)?.$name($($argument),*))
            })?;
        )*};
    }
    calls! {
        fd_advise(fd, offset, len, advice);
        fd_fdstat_get(fd, out);
        fd_fdstat_set_flags(fd, flags);
        fd_fdstat_set_rights(fd, base, inheriting);
        fd_prestat_dir_name(fd, buffer, len);
        fd_prestat_get(fd, out);
    }

    // Wasmtime has no sockets in preview 1, but would look these numbers up in its own table.
    macro_rules! sockets {
        ($($name:ident($($unused:ty),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), move |mut caller: Caller<T>, fd, $(_: $unused),*| {
                let entry = get(caller.data_mut()).1.table.get(fd);
                answer(Err(entry.map_or_else(Into::into, |_| NOT_A_SOCKET)))
            })?;
        )*};
    }
    sockets! {
        sock_accept(u32, u32);
        sock_recv(u32, u32, u32, u32, u32);
        sock_send(u32, u32, u32, u32);
        sock_shutdown(u32);
    }
    Ok(())
}
