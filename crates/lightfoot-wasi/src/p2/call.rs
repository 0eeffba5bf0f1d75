//! One call from a component: finding its arguments, and how it ends.

use std::borrow::Cow;
use std::sync::Arc;

use lightfoot::{Errno, Error};
use wasmtime::StoreContextMut;
use wasmtime::component::{Resource, WasmStr};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::types::error_code;
use crate::descriptor::Descriptor;

/// What a `descriptor` is in the resource table. Its streams share it, and may outlive it.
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

/// What the component gets.
pub(super) fn answer<R>(
    call: impl FnOnce() -> Outcome<R>,
) -> wasmtime::Result<(Result<R, ErrorCode>,)> {
    match call() {
        Ok(value) => Ok((Ok(value),)),
        Err(Failure::Code(code)) => Ok((Err(code),)),
        Err(Failure::Trap(trap)) => Err(trap),
    }
}

/// A clone, so that the store is free to lend out the guest's memory.
pub(super) fn find<T: WasiView>(
    store: &mut StoreContextMut<T>,
    handle: &Resource<Handle>,
) -> wasmtime::Result<Handle> {
    Ok(Arc::clone(store.data_mut().ctx().table.get(handle)?))
}

pub(super) fn give<T: WasiView, R: Send + 'static>(
    store: &mut StoreContextMut<T>,
    value: R,
) -> Outcome<Resource<R>> {
    store.data_mut().ctx().table.push(value).map_err(|full| Failure::Trap(full.into()))
}

/// The text where it lies in the guest's memory, unless that has it in UTF-16.
pub(super) fn text<'a, T>(store: &'a StoreContextMut<T>, text: &WasmStr) -> Outcome<Cow<'a, [u8]>> {
    Ok(match text.to_str(store)? {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    })
}

/// Defines methods of `descriptor`. Each body has the store and the descriptor, under the names
/// that are given first, and is an [`Outcome`].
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
                let $this = $crate::p2::call::find(&mut $store, &handle)?;
                $crate::p2::call::answer(|| $body)
            },
        )?;
    )*};
}

pub(super) use methods;
