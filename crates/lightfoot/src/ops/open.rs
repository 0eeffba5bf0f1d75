//! `open`. With `O_CREAT` it is the same lock-free walk as without; the directory is locked only
//! for a name that is really absent.

use super::attributes::resize;
use super::create::CreateRequest;
use super::rights::{may_name, may_open_planted};
use super::{direct, stream};
use crate::backend::{Caller, Credentials};
use crate::file::{OpenFile, SharedFile};
use crate::mount::{Place, PlaceRef};
use crate::sync::Idea;
use crate::types::{Access, Errno, FileFlags, FileType, OpenFlags, Result, Rights, WatchMask};
use crate::walk::{
    Attempt, ContextCell, Freshness, Goal, LastName, Query, ResolvedPlace, Rule, WalkEnd, ask_acl,
    find_or_create, permits, resolve, retrying,
};
use crate::watch::report;

/// How often `O_CREAT` walks again because the name became a symlink or mount point between the walk and
/// locking its directory.
const MAX_SURPRISES: u32 = 40;
/// The bit that `TMPFILE` has besides `DIRECTORY`.
const UNNAMED: u32 = OpenFlags::TMPFILE.bits() & !OpenFlags::DIRECTORY.bits();

#[inline(always)]
pub(crate) fn open(
    task: &ContextCell,
    query: Query,
    flags: OpenFlags,
    mode: u32,
) -> Result<SharedFile> {
    let follow = query.follow && !flags.contains(OpenFlags::NOFOLLOW);
    if flags.contains(OpenFlags::PATH) {
        return open_path(task, &Query { follow, ..query }, flags);
    }
    let creates = flags.contains(OpenFlags::CREAT);
    if creates && flags.contains(OpenFlags::DIRECTORY) {
        return Err(Errno::EINVAL.into());
    }
    if flags.bits() & UNNAMED != 0 {
        return open_unnamed(task, &Query { follow, ..query }, flags, mode);
    }
    let query = Query {
        follow: follow && !flags.contains(OpenFlags::CREAT | OpenFlags::EXCL),
        goal: if creates { Goal::ObjectOrAbsent } else { Goal::Object },
        acts: true,
        ..query
    };
    retrying(true, |attempt| {
        for _ in 0..MAX_SURPRISES {
            if let Some(file) = try_open(task, &query, attempt, flags, mode)? {
                return Ok(file);
            }
        }
        Err(Errno::ELOOP.into())
    })
}

/// One try at an open. `None` if the path has to be walked again. It is not inlined into the retry loops,
/// where far less of its state would stay in registers.
#[inline(never)]
fn try_open(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    flags: OpenFlags,
    mode: u32,
) -> Result<Option<SharedFile>> {
    let locked = match (flags.contains(OpenFlags::CREAT) && Idea::LookingFirst.is_off())
        .then(|| query.last())
    {
        Some((LastName::Name(name), false)) => {
            create(resolve(task, &query.for_parent(), attempt)?, name, attempt, flags, mode)?
        }
        _ => None,
    };
    let found = match locked {
        Some(found) => Some(found),
        None => find_or_create(
            task,
            query,
            attempt,
            MayOpen(flags),
            #[inline(always)]
            move |rcu, dir, name| {
                direct::create(rcu.context, dir, name, (flags, mode), rcu.guard)
                    .map(|file| Some(Opening::Made(file)))
            },
            move |parent, name| create(parent, name, attempt, flags, mode),
        )?,
    };
    match found {
        Some(Opening::Open(file)) => {
            // The open has had its effects, so it must not be tried again: a FIFO's would wait a second time.
            finish(&file).inspect_err(|_| attempt.confirm())?;
            Ok(Some(file))
        }
        Some(Opening::Made(file)) => {
            file.place.sb().announce_direct_change();
            Ok(Some(file))
        }
        Some(Opening::Named(file)) => open_allowed(file, true, attempt).map(Some),
        Some(Opening::Reached(file)) => open_allowed(file, false, attempt).map(Some),
        None => Ok(None),
    }
}

/// The last steps of every open that has reached its file, but for `O_TRUNC`.
#[inline(always)]
fn finish(file: &OpenFile) -> Result<(), Errno> {
    let can_be_direct =
        || matches!(file.place.node().file_type(), FileType::File | FileType::BlockDevice);
    if file.flags().contains(OpenFlags::DIRECT) && !can_be_direct() {
        return Err(Errno::EINVAL);
    }
    report::file_used(&file.place, WatchMask::OPEN);
    Ok(())
}

/// How a walk for an open ended.
enum Opening {
    Open(SharedFile),
    /// The file is open, and was created [directly](direct). Observers are yet to be told.
    Made(SharedFile),
    /// A name led to the file and the caller may open it. The back end's open or `O_TRUNC` is yet to be
    /// done.
    Named(SharedFile),
    /// As `Named`, but the last step was no name: `..` or a magic link, say.
    Reached(SharedFile),
}

impl Opening {
    #[inline(always)]
    fn allowed(
        place: Place,
        caller: &Caller,
        flags: OpenFlags,
        by_name: bool,
    ) -> Result<Opening, Errno> {
        let is_stateless = place.sb().protocol.has_stateless_files();
        let file = OpenFile::existing(place, caller, flags)?;
        Ok(if is_stateless && !flags.contains(OpenFlags::TRUNC) {
            Opening::Open(file)
        } else if by_name {
            Opening::Named(file)
        } else {
            Opening::Reached(file)
        })
    }
}

/// The rule for opening something that exists.
struct MayOpen(OpenFlags);

impl Rule for MayOpen {
    /// This rule never gives `None`. The type is shared with [`create`], where `None` asks for another
    /// walk.
    type Output = Option<Opening>;

    #[inline(always)]
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Option<Opening>, E::Error> {
        let (at, flags) = (end.place(), self.0);
        end.confirm_node()?;
        if may_be_planted(at, flags) {
            let owner = end.rights()?.uid();
            end.blocking(|found| {
                may_open_planted(&found.begin_call()?, &found.place.entry, owner)
            })?;
        }
        let rights = end.check_access(check_type(at, flags)?)?;
        check_use(&rights, end.context().credentials(), flags)?;
        if is_stream(at) {
            return Ok(Some(Opening::Open(end.blocking(|found| stream::open(found, flags))?)));
        }
        Ok(Some(Opening::allowed(end.hold()?, &end.context().caller, flags, end.came_by_name())?))
    }
}

/// Whether [`stream::open`] handles the place instead of a back end: it is anonymous, or is neither a
/// regular file nor a directory.
#[inline(always)]
fn is_stream(at: PlaceRef) -> bool {
    !matches!(at.node().file_type(), FileType::File | FileType::Directory)
        || at.sb().protocol.is_anonymous()
}

/// Whether `O_CREAT` has met one of the types that [`may_open_planted`] guards against.
#[inline(always)]
fn may_be_planted(at: PlaceRef, flags: OpenFlags) -> bool {
    !matches!(at.node().file_type(), FileType::File | FileType::Directory | FileType::Fifo)
        && flags.contains(OpenFlags::CREAT)
        && !flags.contains(OpenFlags::EXCL)
        && !at.sb().protocol.is_anonymous()
}

#[inline(always)]
fn wanted(flags: OpenFlags) -> Access {
    let access = match flags.bits() & 0o3 {
        0 => Access::READ,
        1 => Access::WRITE,
        _ => Access::READ | Access::WRITE,
    };
    if flags.contains(OpenFlags::TRUNC) { access | Access::WRITE } else { access }
}

/// The checks that come before permission. Returns the permission needed.
#[inline(always)]
fn check_type(at: PlaceRef, flags: OpenFlags) -> Result<Access, Errno> {
    let want = wanted(flags);
    let writes = want.contains(Access::WRITE);
    Err(match at.node().file_type() {
        _ if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => Errno::EEXIST,
        FileType::Directory if writes || flags.contains(OpenFlags::CREAT) => Errno::EISDIR,
        FileType::Directory => return Ok(want),
        _ if flags.contains(OpenFlags::DIRECTORY) => Errno::ENOTDIR,
        FileType::Symlink => Errno::ELOOP,
        FileType::File if flags.contains(OpenFlags::TRUNC) && at.mount.is_read_only() => {
            Errno::EROFS
        }
        FileType::File if writes && at.sb().protocol.is_read_only() => Errno::EROFS,
        _ => return Ok(want),
    })
}

/// The checks that come after permission.
#[inline(always)]
fn check_use(rights: &Rights, who: &Credentials, flags: OpenFlags) -> Result<(), Errno> {
    if rights.flags().contains(FileFlags::APPEND) {
        let only_appends = flags.contains(OpenFlags::APPEND) || flags.bits() & 0o3 == 0;
        if !only_appends || flags.contains(OpenFlags::TRUNC) && rights.file_type().is_file() {
            return Err(Errno::EPERM);
        }
    }
    if flags.contains(OpenFlags::NOATIME) && !who.acts_as_owner(rights.uid()) {
        return Err(Errno::EPERM);
    }
    Ok(())
}

/// Finishes an open that has passed its checks, outside the read section: the back end's open, then
/// `O_TRUNC`.
#[inline(never)]
fn open_allowed(mut file: SharedFile, by_name: bool, attempt: &Attempt) -> Result<SharedFile> {
    file.get_mut().map_or(Ok(()), |file| file.open_in_backend(by_name))?;
    let opener = &file.opener;
    if !file.place.sb().is_resident() && !opener.credentials.is_privileged() {
        // The earlier check used cached attributes, and the open may have refreshed them.
        let (op, entry, want) =
            (file.place.begin_call(opener)?, &file.place.entry, wanted(file.flags()));
        let attributes = op.attributes(entry)?;
        permits(&attributes, &opener.credentials, want, ask_acl(&op, entry, &attributes, want)?)?;
    }
    // Trying again would report a second close.
    finish(&file).inspect_err(|_| attempt.confirm())?;
    if file.flags().contains(OpenFlags::TRUNC) {
        let _writing = file.place.mount.peek().want_write()?;
        resize(&file.place.begin_call(&file.opener)?, &file.place.entry, 0, true)?;
    }
    Ok(file)
}

/// Creates `name`, which the walk found absent from `parent`, or opens the file if one has appeared since.
/// `None` if the path has to be walked again.
#[inline(never)]
fn create(
    parent: ResolvedPlace,
    name: &[u8],
    attempt: &Attempt,
    flags: OpenFlags,
    mode: u32,
) -> Result<Option<Opening>> {
    let (op, mount) = (parent.begin_call()?, &parent.place.mount);
    let hashed = op.name(name);
    let lock = op.lock_name(&parent.place.entry, &hashed)?;
    let mut claimed = lock.claim_walked(&hashed, attempt.is_fresh)?;
    if let Some(entry) = claimed.entry.take() {
        drop(claimed);
        drop(lock);
        // Opening a FIFO may wait, which a fork or an unmount must not have to wait for.
        drop(op);
        if entry.leads_on(true) {
            return Ok(None);
        }
        let (place, context) = (Place { entry, mount: mount.clone() }, parent.context.clone());
        let found =
            ResolvedPlace { place, context, freshness: Freshness::Leased, came_by_name: true };
        return found.apply(&MayOpen(flags));
    }
    let writing = mount.peek().want_write()?;
    may_name(&op, name)?;
    let mut inherited = None;
    let new = CreateRequest::of(FileType::File, mode).granted_in(&parent, &op, &mut inherited)?;
    let made = claimed.add(new.now, |dir| op.driver.create(&op.call, dir, Some(name), &new, flags));
    if let Ok((entry, _)) = &made {
        report::created(&op, (lock.dir, name), entry, None);
    }
    drop(claimed);
    drop(lock);
    match made {
        Ok((entry, state)) => {
            let place = Place { entry, mount: mount.clone() };
            Ok(Some(Opening::Open(OpenFile::created(
                place,
                &parent.context.caller,
                flags,
                state,
                writing,
            ))))
        }
        // Another process created the file first. ESTALE retries the call, which then opens that file.
        Err(error) if error == Errno::EEXIST && !flags.contains(OpenFlags::EXCL) => {
            Err(Errno::ESTALE.into())
        }
        Err(error) => Err(error),
    }
}

/// `O_PATH`, with which all but two other flags are ignored.
fn open_path(task: &ContextCell, query: &Query, flags: OpenFlags) -> Result<SharedFile> {
    let resolved = retrying(false, |attempt| resolve(task, query, attempt))?;
    if flags.contains(OpenFlags::DIRECTORY) && !resolved.place.entry.is_dir() {
        return Err(Errno::ENOTDIR.into());
    }
    let kept = OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NOFOLLOW;
    let kept = OpenFlags::from_bits_truncate(flags.bits() & kept.bits());
    Ok(OpenFile::of_path(resolved.place, &resolved.context.caller, kept))
}

/// `O_TMPFILE`.
fn open_unnamed(
    task: &ContextCell,
    query: &Query,
    flags: OpenFlags,
    mode: u32,
) -> Result<SharedFile> {
    if !flags.contains(OpenFlags::TMPFILE) || flags.bits() & 0o3 == 0 {
        return Err(Errno::EINVAL.into());
    }
    retrying(true, |attempt| {
        let parent = resolve(task, query, attempt)?;
        let Place { entry: dir, mount } = &parent.place;
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let writing = mount.peek().want_write()?;
        let op = parent.begin_call()?;
        let mut inherited = None;
        let new =
            CreateRequest::of(FileType::File, mode).granted_in(&parent, &op, &mut inherited)?;
        let (made, state) = op.driver.create(&op.call, op.target(dir).arg(), None, &new, flags)?;
        made.node.update(|attributes| attributes.set_nlink(0));
        made.node.set_linkable(!flags.contains(OpenFlags::EXCL));
        let place = Place { entry: op.unnamed(dir, made.node), mount: mount.clone() };
        let file = OpenFile::created(place, &parent.context.caller, flags, state, writing);
        finish(&file)?;
        Ok(file)
    })
}
