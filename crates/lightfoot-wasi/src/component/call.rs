//! What every call from a component needs: access to its arguments and resources, and the
//! conversion of failures to error codes or traps.

use std::borrow::Cow;
use std::sync::Arc;

use lightfoot::{Errno, FileType, Metadata, SetTime};
use wasmtime::component::{ComponentNamedList, Lift, LinkerInstance, Lower, Resource, WasmStr};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiView;

use crate::descriptor::Descriptor;
use crate::wait::{Mode, Started};

/// The value of a `descriptor` in the resource table. Its streams share it, and may outlive it.
pub(crate) type Handle = Arc<Descriptor>;

/// What can be returned to a guest.
pub(crate) trait Value: Lower + Send + Sync + 'static {}
impl<V: Lower + Send + Sync + 'static> Value for V {}

/// A closure that Wasmtime can keep, and that a future can take with it.
pub(crate) trait Step: Copy + Send + Sync + 'static {}
impl<F: Copy + Send + Sync + 'static> Step for F {}

/// A version of `wasi:filesystem`, in one kind of store.
pub(crate) trait Preview: 'static {
    /// The version that Wasmtime defines. It links a component that asks for any compatible one to this.
    const VERSION: &str;
    const MODE: Mode;
    /// Whether flags are as preview 3's test suite has them: `create` implies `write`, and a directory reports
    /// `mutate-directory` only if it was opened with that.
    const HAS_FLAGS_OF_3: bool = false;

    type ErrorCode: Value;
    type DescriptorType: Value;
    type DescriptorStat: Value;
    type NewTimestamp: Lift + Send + Sync + 'static;

    fn error_code(errno: Errno) -> Self::ErrorCode;
    fn descriptor_type(file_type: FileType) -> Self::DescriptorType;
    fn stat(of: Metadata) -> Self::DescriptorStat;
    fn time(time: Self::NewTimestamp) -> Result<SetTime, Errno>;

    /// Defines a function that returns a WIT `result`. `start` reads its arguments and starts the call, and `end`
    /// makes a value for the guest of what that returns. An error from either is a trap.
    fn define<T: WasiView + 'static, A, R: Send + 'static, V: Value>(
        types: &mut LinkerInstance<T>,
        name: &str,
        start: impl Fn(&mut StoreContextMut<T>, A) -> Result<Started<R>> + Step,
        end: impl Fn(&mut StoreContextMut<T>, R) -> Result<V> + Step,
    ) -> Result<()>
    where
        A: ComponentNamedList + Lift + Send + 'static;

    /// What an import returns for `result`.
    #[inline(always)]
    fn answer<R, V>(
        result: lightfoot::Result<R>,
        end: impl FnOnce(R) -> Result<V>,
    ) -> Result<(Result<V, Self::ErrorCode>,)> {
        match result {
            Ok(value) => Ok((Ok(end(value)?),)),
            Err(error) => Ok((Err(Self::error_code(error.errno())),)),
        }
    }
}

/// Returns a clone of the descriptor, so that the store can then be borrowed for the guest's
/// memory.
#[inline]
pub(crate) fn get_descriptor<T: WasiView>(
    store: &mut StoreContextMut<T>,
    handle: &Resource<Handle>,
) -> Result<Handle> {
    Ok(Arc::clone(store.data_mut().ctx().table.get(handle)?))
}

pub(crate) fn push_resource<T: WasiView, R: Send + 'static>(
    store: &mut StoreContextMut<T>,
    value: R,
) -> Result<Resource<R>> {
    Ok(store.data_mut().ctx().table.push(value)?)
}

/// The `end` of a function whose result is a value for the guest already.
#[inline]
pub(crate) fn unchanged<T, V>(_: &mut StoreContextMut<T>, value: V) -> Result<V> {
    Ok(value)
}

/// A string argument, borrowed from the guest's memory. It is copied only if it is in UTF-16.
#[inline]
pub(crate) fn text<'a, T>(store: &'a StoreContextMut<T>, text: &WasmStr) -> Result<Cow<'a, [u8]>> {
    Ok(match text.to_str(store)? {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    })
}

/// Defines methods of the `descriptor` resource in the [`Preview`] `$preview`. `$store` and `$this` are the names by
/// which each body refers to the store and the descriptor. A body evaluates to a [`Started`]; `=> END` may follow it.
macro_rules! methods {
    ($preview:ty, $interface:ident, $store:ident, $this:ident;
     $($name:literal($($argument:ident: $type:ty),*) $body:block $(=> $end:expr;)?)*) => {$(
        <$preview>::define(
            $interface,
            concat!("[method]descriptor.", $name),
            |$store,
             (handle, $($argument),*): (
                wasmtime::component::Resource<$crate::component::call::Handle>,
                $($type),*
            )| {
                let $this = $crate::component::call::get_descriptor($store, &handle)?;
                Ok($body)
            },
            methods!(@end $($end)?),
        )?;
    )*};
    (@end) => { $crate::component::call::unchanged };
    (@end $end:expr) => { $end };
}

pub(crate) use methods;

/// The error code for an [`Errno`]. `$code` is either preview's type. Only preview 2 has a code for EAGAIN.
macro_rules! error_code {
    ($code:ident, $errno:expr, $would_block:expr) => {{
        use $code::*;
        match $errno {
            Errno::EPERM => NotPermitted,
            Errno::ENOENT => NoEntry,
            Errno::EINTR => Interrupted,
            Errno::ENXIO => NoSuchDevice,
            Errno::EBADF => BadDescriptor,
            Errno::EAGAIN => $would_block,
            Errno::ENOMEM => InsufficientMemory,
            Errno::EACCES => Access,
            Errno::EBUSY => Busy,
            Errno::EEXIST => Exist,
            Errno::EXDEV => CrossDevice,
            Errno::ENODEV => NoDevice,
            Errno::ENOTDIR => NotDirectory,
            Errno::EISDIR => IsDirectory,
            Errno::EINVAL => Invalid,
            Errno::ENOTTY => NoTty,
            Errno::ETXTBSY => TextFileBusy,
            Errno::EFBIG => FileTooLarge,
            Errno::ENOSPC => InsufficientSpace,
            Errno::ESPIPE => InvalidSeek,
            Errno::EROFS => ReadOnly,
            Errno::EMLINK => TooManyLinks,
            Errno::EPIPE => Pipe,
            Errno::EDEADLK => Deadlock,
            Errno::ENAMETOOLONG => NameTooLong,
            Errno::ENOLCK => NoLock,
            Errno::ENOSYS | Errno::EOPNOTSUPP => Unsupported,
            Errno::ENOTEMPTY => NotEmpty,
            Errno::ELOOP => Loop,
            Errno::EOVERFLOW => Overflow,
            Errno::EILSEQ => IllegalByteSequence,
            // There is no code for too many open files.
            Errno::EDQUOT | Errno::EMFILE | Errno::ENFILE => Quota,
            _ => Io,
        }
    }};
}

pub(crate) use error_code;
