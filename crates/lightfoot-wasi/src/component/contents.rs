//! The methods of `descriptor` that act on its own file: syncing and attributes.

use lightfoot::{Errno, Metadata, OpenFlags, SetTime};
use wasmtime::component::LinkerInstance;
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::{Advice, DescriptorFlags, MetadataHashValue};

use super::call::{Preview, methods};
use crate::descriptor::Descriptor;
use crate::wait::Started;

pub(super) fn add<T: WasiView + 'static, P: Preview>(
    types: &mut LinkerInstance<T>,
) -> wasmtime::Result<()> {
    methods! { P, types, store, this;
        // Advice may be ignored, and no back end takes any.
        "advise"(_offset: u64, _len: u64, _advice: Advice) {
            Started::Done(this.plain_file().map(drop))
        }
        "sync"() { P::MODE.start(&this, [], |this, []| this.file.sync_all()) }
        "sync-data"() { P::MODE.start(&this, [], |this, []| this.file.sync_data()) }
        "set-size"(size: u64) { P::MODE.start(&this, [], move |this, []| this.file.set_len(size)) }
        "set-times"(accessed: P::NewTimestamp, modified: P::NewTimestamp) {
            let times = times::<P>(accessed, modified);
            P::MODE.start(&this, [], move |this, []| this.set_times(times?))
        }
        "get-flags"() { Started::Done(Ok(flags::<P>(&this))) }
        "get-type"() { Started::Done(Ok(P::descriptor_type(this.file.file_type()))) }
        "stat"() { P::MODE.start(&this, [], |this, []| this.file.metadata().map(P::stat)) }
        "metadata-hash"() { P::MODE.start(&this, [], |this, []| this.file.metadata().map(hash)) }
    }
    Ok(())
}

pub(super) fn times<P: Preview>(
    accessed: P::NewTimestamp,
    modified: P::NewTimestamp,
) -> Result<[SetTime; 2], Errno> {
    Ok([P::time(accessed)?, P::time(modified)?])
}

/// C libraries use the lower half as an inode number, with one device number for all files. So that
/// half must differ between mounts and, as in Wasmtime, stay the same when the file changes.
pub(super) fn hash(of: Metadata) -> MetadataHashValue {
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    MetadataHashValue {
        lower: of.dev().wrapping_mul(SCATTER).wrapping_add(of.ino()),
        upper: of.dev(),
    }
}

fn flags<P: Preview>(of: &Descriptor) -> DescriptorFlags {
    let linux = of.file.flags();
    let syncs = linux.contains(OpenFlags::SYNC);
    [
        (linux.reads(), DescriptorFlags::READ),
        (linux.writes(), DescriptorFlags::WRITE),
        (syncs, DescriptorFlags::FILE_INTEGRITY_SYNC),
        (!syncs && linux.contains(OpenFlags::DSYNC), DescriptorFlags::DATA_INTEGRITY_SYNC),
        (
            of.is_dir() && !of.is_read_only && (of.is_for_changes || !P::HAS_FLAGS_OF_3),
            DescriptorFlags::MUTATE_DIRECTORY,
        ),
    ]
    .into_iter()
    .fold(DescriptorFlags::empty(), |all, (is_set, flag)| if is_set { all | flag } else { all })
}
