//! What every call from a component needs: access to its arguments and resources, and the
//! conversion of failures to error codes or traps.

use std::borrow::Cow;
use std::sync::Arc;

use lightfoot::{Errno, Error};
use wasmtime::StoreContextMut;
use wasmtime::component::{Resource, WasmStr};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::types::error_code;
use crate::descriptor::Descriptor;

/// The value of a `descriptor` in the resource table. Its streams share it, and may outlive it.
pub(super) type Handle = Arc<Descriptor>;

pub(super) enum Failure {
    Code(ErrorCode),
    Trap(wasmtime::Error),
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Failure {
        Failure::Code(error_code(errno))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        error.errno().into()
    }
}

impl From<wasmtime::Error> for Failure {
    fn from(trap: wasmtime::Error) -> Failure {
        Failure::Trap(trap)
    }
}

/// Runs `call`, and converts its outcome to what the import returns: a WIT `result`, or a trap.
pub(super) fn answer<R>(
    call: impl FnOnce() -> Outcome<R>,
) -> wasmtime::Result<(Result<R, ErrorCode>,)> {
    match call() {
        Ok(value) => Ok((Ok(value),)),
        Err(Failure::Code(code)) => Ok((Err(code),)),
        Err(Failure::Trap(trap)) => Err(trap),
    }
}

/// Returns a clone of the descriptor, so that the store can then be borrowed for the guest's
/// memory.
pub(super) fn get_descriptor<T: WasiView>(
    store: &mut StoreContextMut<T>,
    handle: &Resource<Handle>,
) -> wasmtime::Result<Handle> {
    Ok(Arc::clone(store.data_mut().ctx().table.get(handle)?))
}

pub(super) fn push_resource<T: WasiView, R: Send + 'static>(
    store: &mut StoreContextMut<T>,
    value: R,
) -> Outcome<Resource<R>> {
    store.data_mut().ctx().table.push(value).map_err(|full| Failure::Trap(full.into()))
}

/// A string argument, borrowed from the guest's memory. It is copied only if it is in UTF-16.
pub(super) fn text<'a, T>(store: &'a StoreContextMut<T>, text: &WasmStr) -> Outcome<Cow<'a, [u8]>> {
    Ok(match text.to_str(store)? {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    })
}

/// Defines methods of the `descriptor` resource. `$store` and `$this` are the names by which each
/// body refers to the store and the descriptor. Each body evaluates to an [`Outcome`].
macro_rules! methods {
    ($interface:ident, $store:ident, $this:ident;
     $($name:literal($($argument:ident: $type:ty),*) $body:block)*) => {$(
        $interface.func_wrap(
            concat!("[method]descriptor.", $name),
            |mut $store,
             (handle, $($argument),*): (
                wasmtime::component::Resource<$crate::p2::call::Handle>,
                $($type),*
            )| {
                let $this = $crate::p2::call::get_descriptor(&mut $store, &handle)?;
                $crate::p2::call::answer(|| $body)
            },
        )?;
    )*};
}

pub(super) use methods;
