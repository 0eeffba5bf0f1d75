//! What previews 2 and 3 share: most methods of `descriptor`, which differ only in a few types and in how they wait.
//!
//! The functions are defined by name and not through Wasmtime's generated traits, which would copy
//! each path and buffer out of the guest, however long, before it could be refused. A component's types are matched by
//! their structure, so preview 2's serve for both wherever the two agree.

pub(crate) mod call;
mod contents;
pub(crate) mod listing;
mod paths;

use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::{Linker, LinkerInstance, Resource, ResourceType};
use wasmtime_wasi::WasiView;

use crate::Files;
use crate::wait::Mode;
use call::{Handle, Preview};

/// Replaces `wasi:filesystem` in `linker`. `add_own` defines what only this preview has.
pub(crate) fn add_to_linker<T: WasiView + 'static, P: Preview>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Files + Send + Sync + 'static,
    add_own: impl FnOnce(&mut LinkerInstance<T>) -> Result<()>,
) -> Result<()> {
    linker.allow_shadowing(true);

    let mut types = linker.instance(&format!("wasi:filesystem/types@{}", P::VERSION))?;
    add_descriptor(&mut types, P::MODE)?;
    contents::add::<T, P>(&mut types)?;
    paths::add::<T, P>(&mut types)?;
    add_own(&mut types)?;

    let mut preopens = linker.instance(&format!("wasi:filesystem/preopens@{}", P::VERSION))?;
    add_descriptor(&mut preopens, P::MODE)?;
    preopens.func_wrap("get-directories", move |mut store, ()| {
        let mut directories = Vec::new();
        for (dir, name) in get(store.data_mut()).preopens.clone() {
            directories.push((store.data_mut().ctx().table.push::<Arc<_>>(dir)?, name));
        }
        Ok((directories,))
    })?;

    linker.allow_shadowing(false);
    Ok(())
}

/// Dropping a resource cannot fail, so a guest that wants the error of a close syncs first.
fn add_descriptor<T: WasiView + 'static>(
    interface: &mut LinkerInstance<T>,
    mode: Mode,
) -> Result<()> {
    if mode == Mode::Blocking {
        return add_resource::<T, Handle>(interface, "descriptor");
    }
    interface.resource_async("descriptor", ResourceType::host::<Handle>(), |mut store, index| {
        let this = store.data_mut().ctx().table.delete(Resource::<Handle>::new_own(index));
        Box::new(async move {
            let _ = Mode::Yielding.close(this?).finish().await;
            Ok(())
        })
    })
}

pub(crate) fn add_resource<T: WasiView + 'static, R: 'static>(
    interface: &mut LinkerInstance<T>,
    name: &str,
) -> Result<()> {
    interface.resource(name, ResourceType::host::<R>(), |mut store, index| {
        store.data_mut().ctx().table.delete(Resource::<R>::new_own(index))?;
        Ok(())
    })
}
