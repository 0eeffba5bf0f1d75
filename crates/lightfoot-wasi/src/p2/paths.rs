//! The methods of `descriptor` that take a path relative to it.

use std::sync::Arc;

use lightfoot::{Errno, OpenFlags};
use wasmtime::component::{LinkerInstance, Resource, WasmStr};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, DescriptorFlags, NewTimestamp, PathFlags,
};

use super::call::{Handle, get_descriptor, methods, push_resource, text};
use super::types::{hash, stat, times};
use crate::descriptor::access_mode;

pub(super) fn add<T: WasiView + 'static>(types: &mut LinkerInstance<T>) -> wasmtime::Result<()> {
    methods! { types, store, this;
        "open-at"(lookup: PathFlags, path: WasmStr, how: types::OpenFlags, flags: DescriptorFlags) {
            // A directory that is opened without this flag is still writable if this one is.
            // Wasmtime behaves so, and C libraries rely on it.
            if flags.contains(DescriptorFlags::MUTATE_DIRECTORY) {
                this.writable_task()?;
            }
            let opened = this.open(&text(&store, &path)?, follows(lookup), linux(how, flags))?;
            push_resource(&mut store, Arc::new(opened))
        }
        "stat-at"(lookup: PathFlags, path: WasmStr) {
            Ok(stat(this.metadata_at(&text(&store, &path)?, follows(lookup))?))
        }
        "metadata-hash-at"(lookup: PathFlags, path: WasmStr) {
            Ok(hash(this.metadata_at(&text(&store, &path)?, follows(lookup))?))
        }
        "set-times-at"(lookup: PathFlags, path: WasmStr, accessed: NewTimestamp, modified: NewTimestamp) {
            let times = times(accessed, modified)?;
            Ok(this.set_times_at(&text(&store, &path)?, follows(lookup), times)?)
        }
        "create-directory-at"(path: WasmStr) { Ok(this.create_dir(&text(&store, &path)?)?) }
        "remove-directory-at"(path: WasmStr) { Ok(this.remove_dir(&text(&store, &path)?)?) }
        "unlink-file-at"(path: WasmStr) { Ok(this.remove_file(&text(&store, &path)?)?) }
        "rename-at"(from: WasmStr, dir: Resource<Handle>, to: WasmStr) {
            let dir = get_descriptor(&mut store, &dir)?;
            Ok(this.rename(&text(&store, &from)?, &dir, &text(&store, &to)?)?)
        }
        "link-at"(lookup: PathFlags, from: WasmStr, dir: Resource<Handle>, to: WasmStr) {
            let dir = get_descriptor(&mut store, &dir)?;
            Ok(this.link(&text(&store, &from)?, follows(lookup), &dir, &text(&store, &to)?)?)
        }
        "symlink-at"(target: WasmStr, path: WasmStr) {
            Ok(this.symlink(&text(&store, &target)?, &text(&store, &path)?)?)
        }
        "readlink-at"(path: WasmStr) {
            let target = this.read_link(&text(&store, &path)?)?;
            Ok(String::from_utf8(target).map_err(|_| Errno::EILSEQ)?)
        }
    }
    Ok(())
}

fn follows(lookup: PathFlags) -> bool {
    lookup.contains(PathFlags::SYMLINK_FOLLOW)
}

fn linux(how: types::OpenFlags, flags: DescriptorFlags) -> OpenFlags {
    let mode =
        access_mode(flags.contains(DescriptorFlags::READ), flags.contains(DescriptorFlags::WRITE));
    [
        (how.contains(types::OpenFlags::CREATE), OpenFlags::CREAT),
        (how.contains(types::OpenFlags::DIRECTORY), OpenFlags::DIRECTORY),
        (how.contains(types::OpenFlags::EXCLUSIVE), OpenFlags::EXCL),
        (how.contains(types::OpenFlags::TRUNCATE), OpenFlags::TRUNC),
        (flags.contains(DescriptorFlags::DATA_INTEGRITY_SYNC), OpenFlags::DSYNC),
        (flags.contains(DescriptorFlags::FILE_INTEGRITY_SYNC), OpenFlags::SYNC),
        (flags.contains(DescriptorFlags::REQUESTED_WRITE_SYNC), OpenFlags::SYNC),
    ]
    .into_iter()
    .fold(mode, |all, (is_asked, flag)| if is_asked { all | flag } else { all })
}
