//! Preview 3, for components: the interfaces of `wasi:filesystem` 0.3. It needs the feature `p3`.

mod preview;
mod streams;

use wasmtime::component::{Linker, Resource};
use wasmtime::{AsContextMut, Result};
use wasmtime_wasi::WasiView;

use crate::component::call::{Handle, get_descriptor};
use crate::{Files, component};
use preview::Preview3;

/// Replaces the filesystem that [`wasmtime_wasi::p3::add_to_linker`] has put in `linker`. `get` finds the guest's files
/// in a store's data. A call that has to wait yields to the executor, and to the guest's other tasks.
///
/// Most guests import preview 2 as well, so also call [`p2::add_to_linker_async`](crate::p2::add_to_linker_async). It
/// leaves [`Linker::allow_shadowing`] off.
///
/// # Errors
/// Only those of `linker`, if it refuses a definition.
pub fn add_to_linker<T: WasiView + 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Files + Send + Sync + 'static,
) -> Result<()> {
    component::add_to_linker::<T, Preview3>(linker, get, |types| {
        streams::add(types)?;
        types.func_wrap_concurrent(
            "[method]descriptor.is-same-object",
            |accessor, (one, other): (Resource<Handle>, Resource<Handle>)| {
                Box::pin(async move {
                    accessor.with(|mut access| {
                        let store = &mut access.as_context_mut();
                        let one = get_descriptor(store, &one)?;
                        Ok((one.is_same_object(&*get_descriptor(store, &other)?),))
                    })
                })
            },
        )
    })
}
