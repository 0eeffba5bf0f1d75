//! The functions that preview 3 lacks, or has in another form.

use std::future::poll_fn;

use lightfoot::{Errno, Error};
use wasmtime::component::{LinkerInstance, Resource, WasmList};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::IoError;
use wasmtime_wasi::p2::bindings::filesystem::types::{DirectoryEntry, ErrorCode};

use super::preview::Preview2;
use super::streams::{self, CHUNK};
use crate::component::add_resource;
use crate::component::call::{Handle, Preview, get_descriptor, methods, push_resource};
use crate::component::listing::Listing;
use crate::transfer::Position;
use crate::wait::{Started, at_once};

const NEXT_ENTRY: &str = "[method]directory-entry-stream.read-directory-entry";

pub(super) fn add<T: WasiView + 'static, const IS_ASYNC: bool>(
    types: &mut LinkerInstance<T>,
) -> Result<()> {
    methods! { Preview2<IS_ASYNC>, types, store, this;
        "read"(len: u64, offset: u64) {
            Preview2::<IS_ASYNC>::MODE.start(&this, [], move |this, []| {
                let mut data = vec![0; len.min(CHUNK as u64) as usize];
                let count = this.file.read_at(&mut data, offset)?;
                data.truncate(count);
                Ok((data, count == 0 && len > 0))
            })
        }
        "write"(data: WasmList<u8>, offset: u64) {
            Preview2::<IS_ASYNC>::MODE.start(&this, [data.as_le_slice(&*store)], move |this, [data]| {
                Ok(this.file.write_at(data, offset)? as u64)
            })
        }
        "read-via-stream"(offset: u64) {
            Started::Done(match this.is_dir() {
                true => Err(Errno::EISDIR.into()),
                false => streams::input(Preview2::<IS_ASYNC>::MODE, this, offset),
            })
        } => push_resource;
        "write-via-stream"(offset: u64) {
            let at = Position::for_stream(&this, offset);
            Started::Done(streams::output(Preview2::<IS_ASYNC>::MODE, this, at))
        } => push_resource;
        "append-via-stream"() {
            Started::Done(streams::output(Preview2::<IS_ASYNC>::MODE, this, Position::End))
        } => push_resource;
        "read-directory"() {
            Started::Done(Listing::new(Preview2::<IS_ASYNC>::MODE, &this))
        } => push_resource;
    }
    add_resource::<T, Listing>(types, "directory-entry-stream")?;
    if IS_ASYNC {
        types.func_wrap_async(NEXT_ENTRY, |store, (listing,)| {
            Box::new(next_entry(store, listing))
        })?;
    } else {
        types.func_wrap(NEXT_ENTRY, |store, (listing,)| at_once(next_entry(store, listing)))?;
    }
    types.func_wrap(
        "[method]descriptor.is-same-object",
        |mut store, (one, other): (Resource<Handle>, Resource<Handle>)| {
            let one = get_descriptor(&mut store, &one)?;
            Ok((one.is_same_object(&*get_descriptor(&mut store, &other)?),))
        },
    )?;
    types.func_wrap("filesystem-error-code", |mut store, (error,): (Resource<IoError>,)| {
        let error = store.data_mut().ctx().table.get(&error)?;
        let code = |error: &Error| Preview2::<IS_ASYNC>::error_code(error.errno());
        // Wasmtime's own streams fail with the host's errors.
        let theirs = || error.downcast_ref::<std::io::Error>().map(ErrorCode::from);
        Ok((error.downcast_ref().map(code).or_else(theirs),))
    })
}

async fn next_entry<T: WasiView + 'static>(
    mut store: StoreContextMut<'_, T>,
    listing: Resource<Listing>,
) -> Result<(Result<Option<DirectoryEntry>, ErrorCode>,)> {
    let listing = store.data_mut().ctx().table.get_mut(&listing)?;
    let entry = |(file_type, name)| DirectoryEntry {
        type_: Preview2::<false>::descriptor_type(file_type),
        name,
    };
    let next = poll_fn(|context| listing.poll_next(context)).await;
    Preview2::<false>::answer(next, |next| Ok(next.map(entry)))
}
