//! The lock-free mode of the walk, Linux's RCU-walk. It runs in a read section, takes no lock and no
//! reference, and runs no back end's code.
//!
//! Once warm it writes no shared memory. Before that it may add to the [path cache](super::cached), mark an
//! entry as used since the last eviction, and lock a guest's namespace to inherit a mount.

use super::end::{RcuEnd, WalkEnd};
use super::mode::{Mode, Step, Stop};
use super::recorder::Recorder;
use super::ref_walk::{Freshness, Handover, ResolvedPlace};
use super::steps::{End, Progress, Walk};
use super::{Attempt, Context, Query};
use crate::backend::Tokens;
use crate::mount::PlaceRef;
use crate::names::Name;
use crate::node::Node;
use crate::sync::{Guard, Idea, Ref};
use crate::testing::{Stall, WalkMode, stall, walk_mode};
use crate::types::{Access, Deadline, Errno, Moment, Packed, Rights};

/// The state of a walk in RCU mode. Everything that it borrows is valid until `guard` is dropped.
pub(crate) struct RcuWalk<'g> {
    pub(crate) context: Ref<'g, Context>,
    pub(crate) guard: &'g Guard,
    attempt: &'g Attempt,
    /// The time that every lease is compared with. The clock is read at most once, as that is not free.
    pub(super) now: Moment,
    pub(super) recorder: Recorder<'g>,
    steps: u32,
    /// Whether to add up a striped directory's attributes. The warm path turns this off, so that it can
    /// keep attributes in registers; on a striped directory it then falls back to the walk.
    pub(super) adds_up: bool,
    /// The last step found a name, as opposed to a parent or a magic link's target.
    pub(crate) came_by_name: bool,
    /// The path that was walked is known to be the place's canonical path, as `realpath` would give it.
    pub(crate) is_canonical: bool,
}

impl<'g> RcuWalk<'g> {
    #[inline]
    pub(super) fn new(
        context: Ref<'g, Context>,
        attempt: &'g Attempt,
        guard: &'g Guard,
    ) -> RcuWalk<'g> {
        RcuWalk {
            context,
            guard,
            attempt,
            now: Moment::UNREAD,
            recorder: Recorder::NONE,
            steps: 0,
            adds_up: true,
            came_by_name: false,
            is_canonical: false,
        }
    }

    /// Takes references on the place that was found, and on the context. `None` if one has lost its last
    /// user.
    #[inline(always)]
    pub(super) fn arrive(&self, at: PlaceRef<'g>) -> Option<ResolvedPlace> {
        Some(ResolvedPlace {
            place: at.try_hold()?,
            context: self.context.try_share()?,
            freshness: Freshness::Leased,
            came_by_name: self.came_by_name,
        })
    }

    /// The node's attributes. [`Stop::Blocked`] if their lease has expired or was revoked.
    #[inline(always)]
    pub(super) fn attributes_of(&mut self, node: &Node) -> Step<Packed> {
        self.check_lease(node)?;
        node.try_attributes(self.adds_up).ok_or(Stop::Conflict)
    }

    /// The same, as far as a permission check needs them.
    #[inline(always)]
    pub(super) fn rights_of(&mut self, node: &Node) -> Step<Rights> {
        self.check_lease(node)?;
        node.try_rights().ok_or(Stop::Conflict)
    }

    #[inline(always)]
    fn check_lease(&mut self, node: &Node) -> Step<()> {
        let Some(leased) = node.leased() else { return Ok(()) };
        let (deadline, tokens) = leased.terms(self.guard);
        self.rely_on(deadline, tokens)
    }

    #[inline(always)]
    fn rely_on(&mut self, deadline: Deadline, tokens: Option<&Tokens>) -> Step<()> {
        self.recorder.note_lease(deadline, tokens);
        if self.now.is_past(deadline) || tokens.is_some_and(|tokens| !tokens.hold()) {
            return Err(Stop::Blocked);
        }
        Ok(())
    }

    /// What a back end that checks access last allowed the caller, if that answer's lease holds.
    #[inline(always)]
    pub(super) fn cached_access(&mut self, node: &Node) -> Step<Access> {
        let known =
            node.leased().and_then(|leased| leased.verdict(self.context.credentials(), self.guard));
        let (allowed, lease) = known.ok_or(Stop::Blocked)?;
        self.rely_on(lease.deadline, lease.tokens.as_deref())?;
        Ok(allowed)
    }

    /// What `name` leads to in `dir`, in the same mount.
    #[inline(always)]
    pub(super) fn search(&mut self, dir: PlaceRef<'g>, name: &Name) -> Step<Option<PlaceRef<'g>>> {
        let shard = dir.entry.get().shard_for(name);
        let ticket = shard.seq.begin();
        stall(Stall::BeforeSearch);
        let found = shard.find(name, self.guard).map(|entry| PlaceRef { entry, ..dir });
        if let Some(child) = found {
            self.recorder.note_entry(child.entry);
        }
        let answer = match (dir.sb().is_resident(), found) {
            (true, None) if dir.entry.is_shut_down() => Err(Stop::Conflict),
            (true, _) => Ok(found),
            (false, None) if dir.entry.is_removed() => Ok(None),
            (false, None) => Err(Stop::Blocked),
            (false, Some(child)) => {
                self.revalidate(child).map(|()| found.filter(|_| !child.entry.is_absent()))
            }
        };
        if shard.seq.validate(ticket) { answer } else { Err(Stop::Conflict) }
    }

    /// Checks that an entry of a name cache may still be used, like Linux's `d_revalidate` in RCU mode.
    /// [`Stop::Blocked`] if the back end has to be asked.
    #[inline(always)]
    pub(super) fn revalidate(&mut self, PlaceRef { entry, mount }: PlaceRef<'g>) -> Step<()> {
        // After a fork, the thread that revokes the leases may be gone. The ref walk reports the error.
        if mount.sb().creator.refusal().is_some()
            || Idea::LockFreeProc.is_off() && mount.sb().kind == "proc"
        {
            return Err(Stop::Blocked);
        }
        let (deadline, tokens) = entry.terms(self.guard);
        self.rely_on(deadline, tokens)?;
        // A back end that reaches by path confirms the names on the way to a node when it uses that node.
        // An absent name or a symlink is on no such path, so an exact call has to ask about it.
        if self.attempt.is_exact
            && mount.sb().protocol.reaches_by_path()
            && (entry.is_absent() || entry.is_symlink())
        {
            return Err(Stop::Blocked);
        }
        entry.mark_used();
        Ok(())
    }
}

impl<'g> Mode<'g> for RcuWalk<'g> {
    type Place = PlaceRef<'g>;

    #[inline]
    fn context(&self) -> Ref<'g, Context> {
        self.context
    }

    #[inline]
    fn attempt(&self) -> &'g Attempt {
        self.attempt
    }

    #[inline]
    fn place_ref<'p>(place: &'p PlaceRef<'g>) -> PlaceRef<'p> {
        *place
    }

    #[inline]
    fn adopt(&mut self, at: PlaceRef<'g>) -> Step<PlaceRef<'g>> {
        if at.mount.is_aborted() {
            return Err(Errno::EIO.into());
        }
        self.recorder.note_place(at);
        Ok(at)
    }

    #[inline]
    fn begin_step(&mut self) -> Step<()> {
        if let WalkMode::HandoverAt(step) = walk_mode() {
            self.steps += 1;
            if self.steps > step {
                return Err(Stop::Blocked);
            }
        }
        Ok(())
    }

    #[inline]
    fn attributes(&mut self, place: &PlaceRef<'g>) -> Step<Packed> {
        self.attributes_of(place.node())
    }

    #[inline(always)]
    fn may_search(&mut self, &dir: &PlaceRef<'g>) -> Step<()> {
        self.recorder.note_search(dir);
        if dir.sb().protocol.reaches_by_path() {
            self.recorder.note_assumption();
            self.attempt.assume();
        }
        if !dir.sb().protocol.checks_access() {
            // The usual cases need no copy of the attributes.
            if self.context.credentials().is_privileged() {
                return Ok(());
            }
            self.check_lease(dir.node())?;
            if Packed::is_searchable_by_all(dir.node().word(Packed::SUMMARY)) {
                return Ok(());
            }
        }
        RcuEnd { walk: self, at: dir }.check_access(Access::EXECUTE).map(drop)
    }

    #[inline(always)]
    fn child(
        &mut self,
        &dir: &PlaceRef<'g>,
        name: &[u8],
        fresh: bool,
    ) -> Step<Option<PlaceRef<'g>>> {
        if fresh {
            return Err(Stop::Blocked);
        }
        self.search(dir, &Name::new(name, &dir.sb().keys))
    }

    #[inline]
    fn recorder(&self) -> Recorder<'g> {
        self.recorder
    }

    #[inline]
    fn go(
        &mut self,
        from: &PlaceRef<'g>,
        route: impl for<'r> FnOnce(PlaceRef<'r>, &'r Guard, Recorder) -> Step<PlaceRef<'r>>,
    ) -> Step<PlaceRef<'g>> {
        let to = route(*from, self.guard, self.recorder);
        // An unmount does not wait for this walk, and may have disconnected the mounts that `route` just
        // read.
        if from.mount.has_left() || to.is_ok_and(|to| to.mount.is_aborted()) {
            return Err(Stop::Conflict);
        }
        to
    }
}

impl<'g> Walk<'g, RcuWalk<'g>> {
    #[inline]
    pub(super) fn new(mode: RcuWalk<'g>, query: &'g Query<'g>) -> Self {
        let at = query.first_place(mode.context);
        Walk { mode, query, progress: Progress::new(query), at, trail: None }
    }

    /// Takes references on the walk's present place, so that a ref walk can go on from there: Linux's
    /// `try_to_unlazy`. `None` if the walk has to start again.
    pub(super) fn handover(self, end: Option<End>) -> Option<Handover> {
        let trail = match self.trail {
            _ if end.is_some() || !self.query.is_scoped() => None,
            trail => Some(trail?.into_iter().map(PlaceRef::try_hold).collect::<Option<_>>()?),
        };
        Some(Handover {
            at: self.at.try_hold()?,
            context: self.mode.context.try_share()?,
            progress: self.progress,
            trail,
            end,
        })
    }
}
