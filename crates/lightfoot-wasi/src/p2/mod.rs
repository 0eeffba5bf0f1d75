//! Preview 2, for components: the interfaces of `wasi:filesystem`.
//!
//! The functions are defined by name and not through Wasmtime's generated traits, which would copy
//! each path and buffer out of the guest, however long, before it could be refused.

mod call;
mod contents;
mod listing;
mod paths;
mod streams;
mod types;

use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::{Linker, LinkerInstance, Resource, ResourceType};
use wasmtime_wasi::WasiView;

use crate::Files;
use call::Handle;

/// The version that Wasmtime defines. It links a component that asks for any 0.2 to this one.
const VERSION: &str = "0.2.12";

/// Replaces the filesystem that [`wasmtime_wasi::p2::add_to_linker_sync`] or
/// [`wasmtime_wasi::p2::add_to_linker_async`] has put in `linker`. `get` finds the guest's files in
/// a store's data.
///
/// It leaves [`Linker::allow_shadowing`] off.
///
/// # Errors
/// Only those of `linker`, if it refuses a definition.
pub fn add_to_linker<T: WasiView + 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Files + Send + Sync + 'static,
) -> Result<()> {
    linker.allow_shadowing(true);

    let mut types = linker.instance(&format!("wasi:filesystem/types@{VERSION}"))?;
    add_resource::<T, Handle>(&mut types, "descriptor")?;
    add_resource::<T, listing::Listing>(&mut types, "directory-entry-stream")?;
    contents::add(&mut types)?;
    listing::add(&mut types)?;
    paths::add(&mut types)?;
    streams::add(&mut types)?;

    let mut preopens = linker.instance(&format!("wasi:filesystem/preopens@{VERSION}"))?;
    add_resource::<T, Handle>(&mut preopens, "descriptor")?;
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

fn add_resource<T: WasiView + 'static, R: 'static>(
    interface: &mut LinkerInstance<T>,
    name: &str,
) -> Result<()> {
    interface.resource(name, ResourceType::host::<R>(), |mut store, index| {
        store.data_mut().ctx().table.delete(Resource::<R>::new_own(index))?;
        Ok(())
    })
}
