//! The walk itself, a component at a time, written once for both [modes](super::mode): Linux's
//! `link_path_walk`.
//!
//! A step that fails leaves the walk where it was, so an RCU walk that would block can be resumed at the
//! same step as a ref walk.

use smallvec::SmallVec;

use super::mode::{Mode, Step, Stop};
use super::query::{Goal, LastName, Query};
use super::rest::Remaining;
use super::{check_privacy, dots};
use crate::mount::{JumpCell, PlaceRef};
use crate::node::LinkRef;
use crate::sync::Ref;
use crate::testing::{Stall, stall};
use crate::types::{Errno, NAME_MAX, Packed, Resolve};

const MAX_LINKS: u8 = 40;

/// How a walk ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// At its goal, which the last name led to.
    Named,
    /// At its goal, but not by a name: by `.`, `..`, a magic link or a mount's root, or at the start or
    /// parent.
    Object,
    /// In the directory that lacks the last name.
    Absent,
}

/// The part of a walk that is the same in both modes.
pub(super) struct Progress {
    pub(super) rest: Remaining,
    pub(super) links: u8,
    /// Whether the walk has started from the root, or has met `..`.
    knows_root: bool,
}

/// One walk in progress: Linux's `nameidata`.
pub(super) struct Walk<'a, M: Mode<'a>> {
    pub(super) mode: M,
    pub(super) query: &'a Query<'a>,
    pub(super) progress: Progress,
    pub(super) at: M::Place,
    /// For a walk with `BENEATH` or `IN_ROOT`, the directories that it came through. `..` goes back along
    /// them and not to the entry's parent, so that no rename can lead it outside. `None` for any other
    /// walk, and if the path cache skipped those directories.
    pub(super) trail: Option<SmallVec<[M::Place; 8]>>,
}

/// Where a component led.
enum Reached<P> {
    Here,
    Above(P),
    Below(P),
    Nothing,
}

impl Progress {
    #[inline]
    pub(super) fn new(query: &Query) -> Progress {
        let path = query.path.unwrap_or_default();
        let knows_root = path.starts_with(b"/") || query.is_scoped();
        Progress { rest: Remaining::new(path), links: 0, knows_root }
    }
}

impl<'a> Query<'a> {
    /// Where an absolute path starts, and `..` stops.
    #[inline]
    fn root(&self, context: Ref<'a, super::Context>) -> PlaceRef<'a> {
        if self.is_scoped() { self.relative_start(context) } else { context.root() }
    }

    #[inline]
    fn relative_start(&self, context: Ref<'a, super::Context>) -> PlaceRef<'a> {
        self.start.map_or_else(|| context.cwd(), |place| place.place_ref())
    }

    #[inline(always)]
    pub(super) fn first_place(&self, context: Ref<'a, super::Context>) -> PlaceRef<'a> {
        match self.path {
            Some([b'/', ..]) => self.root(context),
            _ => self.relative_start(context),
        }
    }
}

impl<'a, M: Mode<'a>> Walk<'a, M> {
    #[inline]
    pub(super) fn path(&self) -> &'a [u8] {
        self.query.path.unwrap_or_default()
    }

    /// The checks before the first step.
    #[inline]
    pub(super) fn begin(&mut self) -> Step<()> {
        let path = self.path();
        if path.contains(&0) {
            return Err(Errno::EINVAL.into());
        }
        if path.starts_with(b"/") && self.query.resolve.contains(Resolve::BENEATH) {
            return Err(Errno::EXDEV.into());
        }
        if !M::place_ref(&self.at).entry.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        self.trail = self.query.is_scoped().then(SmallVec::new);
        Ok(())
    }

    /// Goes on to the directory of the last component, and checks that it may be searched.
    pub(super) fn reach_last(&mut self) -> Step<()> {
        let path = self.path();
        while let Some(len) = self.progress.rest.next_directory(path).map(<[u8]>::len) {
            self.mode.may_search(&self.at)?;
            match self.look(len, false)? {
                Reached::Nothing => return Err(Errno::ENOENT.into()),
                Reached::Below(next) if M::place_ref(&next).entry.is_symlink() => {
                    self.follow(&next, len, true)?
                }
                Reached::Below(next) if !M::place_ref(&next).entry.is_dir() => {
                    return Err(Errno::ENOTDIR.into());
                }
                reached => self.enter(reached, len),
            }
        }
        if self.progress.rest.last(path).0.is_empty() {
            return Ok(());
        }
        self.mode.may_search(&self.at)
    }

    /// Takes the last component, after [`Walk::reach_last`].
    #[inline]
    pub(super) fn finish(&mut self) -> Step<End> {
        let (path, goal) = (self.path(), self.query.goal);
        loop {
            let (name, has_slash) = self.progress.rest.last(path);
            if goal == Goal::Parent {
                return Ok(End::Object);
            }
            if has_slash
                && goal == Goal::ObjectOrAbsent
                && matches!(LastName::of(name), LastName::Name(_))
            {
                return Err(Errno::EISDIR.into());
            }
            let len = name.len();
            match self.look(len, self.query.rechecks_in(M::place_ref(&self.at)))? {
                Reached::Nothing if goal == Goal::ObjectOrAbsent => return Ok(End::Absent),
                Reached::Nothing => return Err(Errno::ENOENT.into()),
                Reached::Below(next)
                    if (has_slash || self.query.follow)
                        && M::place_ref(&next).entry.is_symlink() =>
                {
                    let is_jump =
                        matches!(M::place_ref(&next).node().link(), Some(LinkRef::Jump(_)));
                    self.follow(&next, len, has_slash)?;
                    if is_jump {
                        return Ok(End::Object);
                    }
                    self.reach_last()?;
                }
                Reached::Below(next) if has_slash && !M::place_ref(&next).entry.is_dir() => {
                    return Err(Errno::ENOTDIR.into());
                }
                Reached::Below(next) => {
                    self.at = next;
                    // The name led to the mount point, not to the mount's root, whose own name may be long
                    // gone.
                    let is_named = !M::place_ref(&self.at).is_mount_root();
                    return Ok(if is_named { End::Named } else { End::Object });
                }
                Reached::Above(next) => {
                    self.at = next;
                    return Ok(End::Object);
                }
                Reached::Here => return Ok(End::Object),
            }
        }
    }

    /// Finds where the next component, of `len` bytes, leads, but does not go there.
    #[inline]
    fn look(&mut self, len: usize, fresh: bool) -> Step<Reached<M::Place>> {
        stall(Stall::Step);
        self.mode.begin_step()?;
        let name = match LastName::of(self.progress.rest.next(self.path(), len)) {
            LastName::Name(name) => name,
            LastName::Root | LastName::Dot => return Ok(Reached::Here),
            LastName::DotDot => return self.up().map(Reached::Above),
        };
        if len > NAME_MAX {
            let is_removed = M::place_ref(&self.at).entry.is_removed();
            return Err(if is_removed { Errno::ENOENT } else { Errno::ENAMETOOLONG }.into());
        }
        let Some(child) = self.mode.child(&self.at, name, fresh)? else {
            return Ok(Reached::Nothing);
        };
        if !Packed::is_public(M::place_ref(&child).node().word(Packed::SUMMARY))
            && self.is_hidden(&child)?
        {
            return Err(Errno::ENOENT.into());
        }
        self.cross_mounts(child).map(Reached::Below)
    }

    #[cold]
    fn is_hidden(&mut self, place: &M::Place) -> Step<bool> {
        let attributes = self.mode.attributes(place)?;
        Ok(check_privacy(&attributes, self.mode.context().credentials()) == Err(Errno::ENOENT))
    }

    #[inline]
    fn enter(&mut self, reached: Reached<M::Place>, len: usize) {
        self.progress.rest.advance(len);
        match reached {
            Reached::Below(next) => {
                let from = std::mem::replace(&mut self.at, next);
                if let Some(trail) = &mut self.trail {
                    trail.push(from);
                }
            }
            Reached::Above(next) => {
                self.trail.as_mut().map(SmallVec::pop);
                (self.at, self.progress.knows_root) = (next, true);
            }
            Reached::Here | Reached::Nothing => {}
        }
    }

    #[inline]
    fn cross_mounts(&mut self, place: M::Place) -> Step<M::Place> {
        if !M::place_ref(&place).entry.is_mounted_on() {
            return Ok(place);
        }
        let resolve = self.query.resolve;
        let who = self.mode.context().get().credentials();
        self.mode.go(&place, |at, guard, recorder| dots::descend(at, resolve, who, guard, recorder))
    }

    /// Where `..` leads.
    #[inline(never)]
    fn up(&mut self) -> Step<M::Place> {
        // The back end confirms only the names on the final path, and `..` takes a name off that path. So
        // retry with fresh lookups.
        if self.mode.attempt().has_assumed.get() && !self.mode.attempt().is_fresh {
            return Err(Errno::ESTALE.into());
        }
        let (root, resolve) = (self.query.root(self.mode.context()), self.query.resolve);
        let above = if !self.query.is_scoped() {
            self.mode.go(&self.at, |at, guard, recorder| {
                dots::ascend(at, root, resolve, guard, recorder)
            })?
        } else {
            match self.trail.as_ref().ok_or(Stop::Conflict)?.last() {
                Some(previous) => self.mode.go(previous, dots::check_connected)?,
                None if resolve.contains(Resolve::BENEATH) => return Err(Errno::EXDEV.into()),
                None => self.at.clone(),
            }
        };
        self.cross_mounts(above)
    }

    /// Follows `link`, which is the next component and has `len` bytes.
    #[inline(never)]
    fn follow(&mut self, link: &M::Place, len: usize, needs_dir: bool) -> Step<()> {
        let (context, resolve) = (self.mode.context(), self.query.resolve);
        if self.progress.links == MAX_LINKS
            || resolve.contains(Resolve::NO_SYMLINKS)
            || M::place_ref(link).mount.walk_options().is_no_symfollow()
        {
            return Err(Errno::ELOOP.into());
        }
        if self.query.is_scoped() && self.trail.is_none() {
            return Err(Stop::Conflict);
        }
        let node = M::place_ref(link).node();
        if !Packed::is_public(node.word(Packed::SUMMARY)) {
            check_privacy(&self.mode.attributes(link)?, context.credentials())?;
        }
        let text = match node.link().ok_or(Errno::EIO)? {
            LinkRef::Text(text) => text,
            LinkRef::Caller(which) => {
                // The link's text depends on the caller, and other tasks share the path cache.
                self.mode.recorder().abandon();
                context.get().text(which)
            }
            LinkRef::Jump(_) => {
                self.at = self.jump(link, needs_dir)?;
                self.progress.links += 1;
                self.progress.rest.advance(len);
                return Ok(());
            }
        };
        if text.starts_with(b"/") {
            let root = self.query.root(context);
            // For NO_XDEV, Linux compares with the walk's root, which it sets only once the walk needs it.
            // An unset root counts as another mount.
            let crosses = !self.progress.knows_root || root.mount != M::place_ref(&self.at).mount;
            if resolve.contains(Resolve::BENEATH) || resolve.contains(Resolve::NO_XDEV) && crosses {
                return Err(Errno::EXDEV.into());
            }
            self.at = self.mode.adopt(root)?;
            self.trail.as_mut().map(SmallVec::clear);
        }
        self.progress.links += 1;
        self.progress.rest.splice(self.path(), len, text);
        Ok(())
    }

    /// Where a magic link leads.
    fn jump(&mut self, link: &M::Place, needs_dir: bool) -> Step<M::Place> {
        let (resolve, is_scoped) = (self.query.resolve, self.query.is_scoped());
        let caller = &self.mode.context().get().caller;
        self.mode.go(link, |link, guard, recorder| {
            // A magic link's target changes without invalidating the path cache.
            recorder.abandon();
            let target = JumpCell::target_of(link, caller, guard)?;
            if resolve.contains(Resolve::NO_MAGICLINKS) {
                Err(Errno::ELOOP.into())
            } else if is_scoped || resolve.contains(Resolve::NO_XDEV) && target.mount != link.mount
            {
                Err(Errno::EXDEV.into())
            } else if needs_dir && !target.entry.is_dir() {
                Err(Errno::ENOTDIR.into())
            } else {
                Ok(target)
            }
        })
    }
}
