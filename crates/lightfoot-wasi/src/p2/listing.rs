//! Listing a directory: `read-directory` and the `directory-entry-stream` resource.

use std::sync::Arc;

use lightfoot::{Errno, ReadDir};
use wasmtime::component::{LinkerInstance, Resource};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::DirectoryEntry;

use super::call::{Outcome, answer, methods, push_resource};
use super::types::descriptor_type;
use crate::descriptor::Guest;

pub(super) struct Listing {
    entries: ReadDir,
    /// A listing keeps the directory open and holds a batch of names, so it counts as a descriptor.
    _counted: Arc<Guest>,
}

impl Listing {
    /// A name that is not UTF-8 is an error, after which the listing goes on.
    fn next(&mut self) -> Outcome<Option<DirectoryEntry>> {
        let Some(entry) = self.entries.next().transpose()? else {
            return Ok(None);
        };
        let name = str::from_utf8(entry.name()).map_err(|_| Errno::EILSEQ)?.to_owned();
        Ok(Some(DirectoryEntry { type_: descriptor_type(entry.file_type()), name }))
    }
}

pub(super) fn add<T: WasiView + 'static>(types: &mut LinkerInstance<T>) -> wasmtime::Result<()> {
    methods! { types, store, this;
        "read-directory"() {
            if !this.is_dir() {
                return Err(Errno::ENOTDIR.into());
            }
            let _counted = this.guest.reserve()?;
            push_resource(&mut store, Listing { entries: this.file.read_dir(0), _counted })
        }
    }
    types.func_wrap(
        "[method]directory-entry-stream.read-directory-entry",
        |mut store, (listing,): (Resource<Listing>,)| {
            let listing = store.data_mut().ctx().table.get_mut(&listing)?;
            answer(|| listing.next())
        },
    )
}
