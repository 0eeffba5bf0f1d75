//! Open files that no back end serves: a device, or an embedder's stream.

use std::sync::Arc;

use super::file::{OpenFile, check_range};
use crate::backend::{Attributes, Caller, Stream};
use crate::mount::Place;
use crate::sync::Joint;
use crate::types::{
    Clock, CoarseClock, Errno, Error, FileType, NAME_MAX, OpenFlags, Packed, Result, Whence, unique,
};
use crate::walk::{Context, ResolvedPlace};

/// The caller has the right to open the place, which has `attributes`.
pub(super) fn open(
    resolved: &ResolvedPlace,
    attributes: &Packed,
    flags: OpenFlags,
) -> Result<Joint<OpenFile>> {
    let (ResolvedPlace { place, context, .. }, file_type) = (resolved, attributes.file_type());
    let call = place.mount.call(&context.caller)?;
    let stream = if place.mount.sb.is_anonymous {
        match place.stream() {
            Some(stream) => stream.upgrade().ok_or(Errno::ENXIO)?.reopen(&call, flags)?,
            None if flags.writes() || flags.contains(OpenFlags::TRUNC) => {
                return Err(Errno::EPERM.into());
            }
            None => Arc::new(Inert),
        }
    } else if file_type.is_device() && place.mount.walk_options().allows_devices() {
        Context::devices(context.held()).open(&call, (file_type, attributes.rdev()), flags)?
    } else {
        return Err(Errno::ENXIO.into());
    };
    Ok(OpenFile::of_stream(place.clone(), &context.caller, flags, stream))
}

/// An open namespace, which can be neither read nor written.
struct Inert;

impl Stream for Inert {}

/// Gives `stream` a place of its own, which prints as `text`.
pub(crate) fn adopt(
    opener: &Caller,
    stream: Arc<dyn Stream>,
    (file_type, text): (FileType, &[u8]),
    flags: OpenFlags,
) -> Result<Joint<OpenFile>> {
    if text.is_empty() || text.len() > NAME_MAX || text.contains(&0) {
        return Err(Error::with_reason(
            Errno::EINVAL,
            "a link's text is 1 to 255 bytes, with no NUL",
        ));
    }
    if file_type.is_dir() || file_type.is_symlink() {
        return Err(Error::with_reason(Errno::EINVAL, "a stream is no directory or symlink"));
    }
    let mode = if file_type == FileType::Socket { 0o777 } else { 0o600 };
    let (who, now) = (&opener.credentials, CoarseClock.now());
    let attributes = Attributes {
        uid: who.uid(),
        gid: who.gid(),
        accessed: now,
        modified: now,
        changed: now,
        ..Attributes::new(bracketed_number(text).unwrap_or_else(unique), file_type, mode)
    };
    let place = Place::anonymous(text, attributes, Some(Arc::downgrade(&stream)));
    Ok(OpenFile::of_stream(place, opener, flags, stream))
}

/// The number in `pipe:[1234]`.
fn bracketed_number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()
}

/// `offset` is given for `pread` and `pwrite`.
impl OpenFile {
    fn check_stream(
        &self,
        stream: &dyn Stream,
        user: &Caller,
        is_allowed: bool,
        offset: Option<u64>,
    ) -> Result<()> {
        if let Some(offset) = offset {
            check_range(offset, 0)?;
            self.seek_stream(stream, user, 0, Whence::Current)?;
        }
        Ok(self.state(is_allowed).map(drop)?)
    }

    pub(super) fn seek_stream(
        &self,
        stream: &dyn Stream,
        user: &Caller,
        distance: i64,
        whence: Whence,
    ) -> Result<u64> {
        stream.seek(&self.place.mount.call(user)?, distance, whence)
    }

    pub(super) fn read_stream(
        &self,
        stream: &dyn Stream,
        user: &Caller,
        buffer: &mut [u8],
        offset: Option<u64>,
    ) -> Result<usize> {
        self.check_stream(stream, user, self.flags.reads(), offset)?;
        Ok(stream.read(&self.place.mount.call(user)?, buffer, offset)?.min(buffer.len()))
    }

    pub(super) fn write_stream(
        &self,
        stream: &dyn Stream,
        user: &Caller,
        data: &[u8],
        offset: Option<u64>,
    ) -> Result<usize> {
        self.check_stream(stream, user, self.flags.writes(), offset)?;
        Ok(stream.write(&self.place.mount.call(user)?, data, offset)?.min(data.len()))
    }
}
