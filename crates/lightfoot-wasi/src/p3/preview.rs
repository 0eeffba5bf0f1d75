//! Preview 3's types, and how its functions are defined.

use lightfoot::{Errno, FileType, Metadata, SetTime, Timestamp};
use wasmtime::component::{ComponentNamedList, Lift, LinkerInstance};
use wasmtime::{AsContextMut, Result, StoreContextMut};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p3::bindings::clocks::system_clock::Instant;
use wasmtime_wasi::p3::bindings::filesystem::types::{
    DescriptorStat, DescriptorType, ErrorCode, NewTimestamp,
};

use crate::component::call::{Preview, Step, Value, error_code};
use crate::wait::{Mode, Started};

pub(super) struct Preview3;

impl Preview for Preview3 {
    const VERSION: &str = "0.3.0";
    const MODE: Mode = Mode::Yielding;
    const HAS_FLAGS_OF_3: bool = true;

    type ErrorCode = ErrorCode;
    type DescriptorType = DescriptorType;
    type DescriptorStat = DescriptorStat;
    type NewTimestamp = NewTimestamp;

    fn error_code(errno: Errno) -> ErrorCode {
        error_code!(ErrorCode, errno, ErrorCode::Busy)
    }

    fn descriptor_type(file_type: FileType) -> DescriptorType {
        match file_type {
            FileType::File => DescriptorType::RegularFile,
            FileType::Directory => DescriptorType::Directory,
            FileType::Symlink => DescriptorType::SymbolicLink,
            FileType::CharDevice => DescriptorType::CharacterDevice,
            FileType::BlockDevice => DescriptorType::BlockDevice,
            FileType::Fifo => DescriptorType::Fifo,
            FileType::Socket => DescriptorType::Socket,
            _ => DescriptorType::Other(None),
        }
    }

    fn stat(of: Metadata) -> DescriptorStat {
        let time =
            |seconds, nanoseconds| Some(Instant { seconds, nanoseconds: nanoseconds as u32 });
        DescriptorStat {
            type_: Self::descriptor_type(of.file_type()),
            link_count: of.nlink(),
            size: of.len(),
            data_access_timestamp: time(of.atime(), of.atime_nsec()),
            data_modification_timestamp: time(of.mtime(), of.mtime_nsec()),
            status_change_timestamp: time(of.ctime(), of.ctime_nsec()),
        }
    }

    fn time(time: NewTimestamp) -> Result<SetTime, Errno> {
        match time {
            NewTimestamp::NoChange => Ok(SetTime::Keep),
            NewTimestamp::Now => Ok(SetTime::Now),
            NewTimestamp::Timestamp(Instant { nanoseconds: 1_000_000_000.., .. }) => {
                Err(Errno::EINVAL)
            }
            NewTimestamp::Timestamp(Instant { seconds, nanoseconds }) => {
                Ok(SetTime::To(Timestamp::new(seconds, nanoseconds)))
            }
        }
    }

    fn define<T: WasiView + 'static, A, R: Send + 'static, V: Value>(
        types: &mut LinkerInstance<T>,
        name: &str,
        start: impl Fn(&mut StoreContextMut<T>, A) -> Result<Started<R>> + Step,
        end: impl Fn(&mut StoreContextMut<T>, R) -> Result<V> + Step,
    ) -> Result<()>
    where
        A: ComponentNamedList + Lift + Send + 'static,
    {
        // Wasmtime polls the future once before the guest goes on, so the arguments are still in its memory.
        types.func_wrap_concurrent(name, move |accessor, arguments| {
            Box::pin(async move {
                let started =
                    accessor.with(|mut access| start(&mut access.as_context_mut(), arguments))?;
                Self::answer(started.finish().await, |value| {
                    accessor.with(|mut access| end(&mut access.as_context_mut(), value))
                })
            })
        })
    }
}
