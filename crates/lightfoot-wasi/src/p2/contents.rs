//! The methods of `descriptor` that act on its own file: reading, writing, syncing and attributes.

use lightfoot::OpenFlags;
use wasmtime::component::{LinkerInstance, Resource, WasmList};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::{Advice, DescriptorFlags, NewTimestamp};

use super::call::{Handle, get_descriptor, methods};
use super::streams::read_some;
use super::types::{descriptor_type, hash, stat, times};
use crate::descriptor::Descriptor;

pub(super) fn add<T: WasiView + 'static>(types: &mut LinkerInstance<T>) -> wasmtime::Result<()> {
    methods! { types, store, this;
        "read"(len: u64, offset: u64) {
            let data = read_some(len, |buffer| this.file.read_at(buffer, offset))?;
            let is_at_end = data.is_empty() && len > 0;
            Ok((data, is_at_end))
        }
        "write"(data: WasmList<u8>, offset: u64) {
            Ok(this.file.write_at(data.as_le_slice(&store), offset)? as u64)
        }
        // Advice may be ignored, and no back end takes any.
        "advise"(_offset: u64, _len: u64, _advice: Advice) {
            Ok(this.plain_file().map(drop)?)
        }
        "sync"() { Ok(this.file.sync_all()?) }
        "sync-data"() { Ok(this.file.sync_data()?) }
        "set-size"(size: u64) { Ok(this.file.set_len(size)?) }
        "set-times"(accessed: NewTimestamp, modified: NewTimestamp) {
            Ok(this.set_times(times(accessed, modified)?)?)
        }
        "get-flags"() { Ok(flags(&this)) }
        "get-type"() { Ok(descriptor_type(this.file.file_type())) }
        "stat"() { Ok(stat(this.file.metadata()?)) }
        "metadata-hash"() { Ok(hash(this.file.metadata()?)) }
    }
    types.func_wrap(
        "[method]descriptor.is-same-object",
        |mut store, (one, other): (Resource<Handle>, Resource<Handle>)| {
            let (one, other) =
                (get_descriptor(&mut store, &one)?, get_descriptor(&mut store, &other)?);
            Ok((one.file.handle().is_same_file(&other.file.handle()),))
        },
    )
}

fn flags(of: &Descriptor) -> DescriptorFlags {
    let linux = of.file.flags();
    let syncs = linux.contains(OpenFlags::SYNC);
    [
        (linux.reads(), DescriptorFlags::READ),
        (linux.writes(), DescriptorFlags::WRITE),
        (syncs, DescriptorFlags::FILE_INTEGRITY_SYNC),
        (!syncs && linux.contains(OpenFlags::DSYNC), DescriptorFlags::DATA_INTEGRITY_SYNC),
        (of.is_dir() && !of.is_read_only, DescriptorFlags::MUTATE_DIRECTORY),
    ]
    .into_iter()
    .fold(DescriptorFlags::empty(), |all, (is_set, flag)| if is_set { all | flag } else { all })
}
