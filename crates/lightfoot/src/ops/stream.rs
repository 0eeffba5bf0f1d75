//! Open files that no back end serves: a device, or an embedder's stream. A FIFO is passed on to [`pipe`].

use std::sync::Arc;

use super::pipe;
use crate::backend::{Attributes, Caller, Stream};
use crate::file::{FileKind, OpenFile, SharedFile, StreamFile};
use crate::mount::Place;
use crate::sync::Held;
use crate::types::{
    Clock, CoarseClock, Errno, Error, FileType, NAME_MAX, OpenFlags, Result, unique,
};
use crate::walk::{Context, ResolvedPlace};

/// Opens a device node, a FIFO or an anonymous place. The caller has already checked permission.
pub(super) fn open(resolved: &ResolvedPlace, flags: OpenFlags) -> Result<SharedFile> {
    let ResolvedPlace { place, context, .. } = resolved;
    let (file_type, rdev) = (place.node().file_type(), place.node().attributes().rdev());
    let call = place.mount.call(&context.caller)?;
    let is_anonymous = place.sb().protocol.is_anonymous();
    let is_pipe = if is_anonymous {
        place.stream().is_none()
    } else {
        place.mount.walk_options().allows_fifos()
    };
    if file_type == FileType::Fifo && is_pipe {
        return pipe::open(context.held(), place, flags);
    }
    let stream = if is_anonymous {
        match place.stream() {
            Some(stream) => stream.upgrade().ok_or(Errno::ENXIO)?.reopen(&call, flags)?,
            None if flags.writes() || flags.contains(OpenFlags::TRUNC) => {
                return Err(Errno::EPERM.into());
            }
            None => Arc::new(Inert),
        }
    } else if file_type.is_device() && place.mount.walk_options().allows_devices() {
        Context::devices(context.held()).open(&call, (file_type, rdev), flags)?
    } else {
        return Err(Errno::ENXIO.into());
    };
    Ok(OpenFile::of_kind(
        place.clone(),
        &context.caller,
        flags,
        FileKind::Stream(StreamFile(stream)),
    ))
}

/// An open namespace, which can be neither read nor written.
struct Inert;

impl Stream for Inert {}

/// Makes an open file of `stream`, at a new anonymous place whose path prints as `text`.
pub(crate) fn adopt(
    context: Held<Context>,
    stream: Arc<dyn Stream>,
    (file_type, text): (FileType, &[u8]),
    flags: OpenFlags,
) -> Result<SharedFile> {
    if text.is_empty() || text.len() > NAME_MAX || text.contains(&0) {
        return Err(Error::with_reason(
            Errno::EINVAL,
            "a link's text is 1 to 255 bytes, with no NUL",
        ));
    }
    if file_type.is_dir() || file_type.is_symlink() {
        return Err(Error::with_reason(Errno::EINVAL, "a stream is no directory or symlink"));
    }
    let opener = &context.caller;
    let attributes =
        anonymous_attributes(opener, bracketed_number(text).unwrap_or_else(unique), file_type);
    let place =
        Place::for_stream(text, attributes, Arc::downgrade(&stream), Context::namespace(context));
    Ok(OpenFile::of_kind(place, opener, flags, FileKind::Stream(StreamFile(stream))))
}

/// The attributes of a new object that lies in no filesystem.
pub(super) fn anonymous_attributes(opener: &Caller, ino: u64, file_type: FileType) -> Attributes {
    let mode = if file_type == FileType::Socket { 0o777 } else { 0o600 };
    let (who, now) = (&opener.credentials, CoarseClock.now());
    Attributes {
        uid: who.uid(),
        gid: who.gid(),
        accessed: now,
        modified: now,
        changed: now,
        ..Attributes::new(ino, file_type, mode)
    }
}

/// The number in `pipe:[1234]`.
fn bracketed_number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()
}
