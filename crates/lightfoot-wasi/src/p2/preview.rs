//! Preview 2's types, and how its functions are defined.

use lightfoot::{Errno, FileType, Metadata, SetTime, Timestamp};
use wasmtime::component::{ComponentNamedList, Lift, LinkerInstance};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Datetime, DescriptorStat, DescriptorType, ErrorCode, NewTimestamp,
};

use crate::component::call::{Preview, Step, Value, error_code};
use crate::wait::{Mode, Started, at_once};

pub(super) struct Preview2<const IS_ASYNC: bool>;

impl<const IS_ASYNC: bool> Preview for Preview2<IS_ASYNC> {
    const VERSION: &str = "0.2.12";
    const MODE: Mode = if IS_ASYNC { Mode::Yielding } else { Mode::Blocking };

    type ErrorCode = ErrorCode;
    type DescriptorType = DescriptorType;
    type DescriptorStat = DescriptorStat;
    type NewTimestamp = NewTimestamp;

    fn error_code(errno: Errno) -> ErrorCode {
        error_code!(ErrorCode, errno, ErrorCode::WouldBlock)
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
            _ => DescriptorType::Unknown,
        }
    }

    fn stat(of: Metadata) -> DescriptorStat {
        // Preview 2 cannot represent a time before 1970, so it is reported as absent.
        let time = |seconds: i64, nanoseconds: i64| {
            Some(Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanoseconds as u32 })
        };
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
            NewTimestamp::Timestamp(Datetime { nanoseconds: 1_000_000_000.., .. }) => {
                Err(Errno::EINVAL)
            }
            NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }) => {
                let seconds = seconds.try_into().map_err(|_| Errno::EOVERFLOW)?;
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
        if IS_ASYNC {
            types.func_wrap_async(name, move |mut store, arguments| {
                Box::new(async move {
                    let result = start(&mut store, arguments)?.finish().await;
                    Self::answer(result, |value| end(&mut store, value))
                })
            })
        } else {
            types.func_wrap(name, move |mut store, arguments| {
                let result = match start(&mut store, arguments)? {
                    Started::Done(result) => result,
                    started => at_once(started.finish()),
                };
                Self::answer(result, |value| end(&mut store, value))
            })
        }
    }
}
