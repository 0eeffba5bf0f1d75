//! The methods of `descriptor` that take a path relative to it.

use std::sync::Arc;

use lightfoot::{Errno, OpenFlags};
use wasmtime::component::{LinkerInstance, Resource, WasmStr};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::{self, DescriptorFlags, PathFlags};

use super::call::{Handle, Preview, get_descriptor, methods, push_resource, text};
use super::contents::{hash, times};
use crate::descriptor::{Descriptor, access_mode};

pub(super) fn add<T: WasiView + 'static, P: Preview>(
    types: &mut LinkerInstance<T>,
) -> wasmtime::Result<()> {
    methods! { P, types, store, this;
        "open-at"(lookup: PathFlags, path: WasmStr, how: types::OpenFlags, flags: DescriptorFlags) {
            P::MODE.start(&this, [&text(store, &path)?], move |this, [path]| {
                // A directory that is opened without this flag is still writable if this one is.
                // Wasmtime behaves so, and C libraries rely on it.
                let is_for_changes = flags.contains(DescriptorFlags::MUTATE_DIRECTORY);
                if is_for_changes {
                    this.writable_task()?;
                }
                let opened = this.open(path, follows(lookup), linux::<P>(how, flags))?;
                Ok(Arc::new(Descriptor { is_for_changes, ..opened }))
            })
        } => push_resource;
        "stat-at"(lookup: PathFlags, path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], move |this, [path]| {
                this.metadata_at(path, follows(lookup)).map(P::stat)
            })
        }
        "metadata-hash-at"(lookup: PathFlags, path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], move |this, [path]| {
                this.metadata_at(path, follows(lookup)).map(hash)
            })
        }
        "set-times-at"(lookup: PathFlags, path: WasmStr, accessed: P::NewTimestamp, modified: P::NewTimestamp) {
            let times = times::<P>(accessed, modified);
            P::MODE.start(&this, [&text(store, &path)?], move |this, [path]| {
                this.set_times_at(path, follows(lookup), times?)
            })
        }
        "create-directory-at"(path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], |this, [path]| this.create_dir(path))
        }
        "remove-directory-at"(path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], |this, [path]| this.remove_dir(path))
        }
        "unlink-file-at"(path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], |this, [path]| this.remove_file(path))
        }
        "rename-at"(from: WasmStr, dir: Resource<Handle>, to: WasmStr) {
            let dir = get_descriptor(store, &dir)?;
            P::MODE.start(&this, [&text(store, &from)?, &text(store, &to)?], move |this, [from, to]| {
                this.rename(from, &dir, to)
            })
        }
        "link-at"(lookup: PathFlags, from: WasmStr, dir: Resource<Handle>, to: WasmStr) {
            let dir = get_descriptor(store, &dir)?;
            P::MODE.start(&this, [&text(store, &from)?, &text(store, &to)?], move |this, [from, to]| {
                this.link(from, follows(lookup), &dir, to)
            })
        }
        "symlink-at"(target: WasmStr, path: WasmStr) {
            P::MODE.start(&this, [&text(store, &target)?, &text(store, &path)?], |this, [target, path]| {
                this.symlink(target, path)
            })
        }
        "readlink-at"(path: WasmStr) {
            P::MODE.start(&this, [&text(store, &path)?], |this, [path]| {
                Ok(String::from_utf8(this.read_link(path)?).map_err(|_| Errno::EILSEQ)?)
            })
        }
    }
    Ok(())
}

fn follows(lookup: PathFlags) -> bool {
    lookup.contains(PathFlags::SYMLINK_FOLLOW)
}

fn linux<P: Preview>(how: types::OpenFlags, flags: DescriptorFlags) -> OpenFlags {
    let writes = flags.contains(DescriptorFlags::WRITE);
    let mode = if P::HAS_FLAGS_OF_3 && !writes && how.contains(types::OpenFlags::CREATE) {
        OpenFlags::RDWR
    } else {
        access_mode(flags.contains(DescriptorFlags::READ), writes)
    };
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
