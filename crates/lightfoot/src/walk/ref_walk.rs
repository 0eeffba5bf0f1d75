//! The mode of the walk that may block, Linux's ref-walk. It owns a reference to its present place, and so
//! may take locks and call back ends.

use super::mode::{Mode, Step, Stop};
use super::recorder::Recorder;
use super::steps::{End, Progress, Walk};
use super::{Attempt, Context, Goal, LastName, Query, check_access};
use crate::mount::{Place, PlaceRef};
use crate::names::{ActiveCall, NameBuffer};
use crate::sync::{Guard, Ref, Shared, pin};
use crate::types::{Access, Errno, Error, Packed, Result};

/// The end of a walk, with references taken.
pub(crate) struct ResolvedPlace {
    pub(crate) place: Place,
    pub(crate) context: Shared<Context>,
    pub(crate) freshness: Freshness,
    /// The last step found a name, as opposed to a parent or a magic link's target.
    pub(crate) came_by_name: bool,
}

/// How far a node's cached attributes can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// They were fetched during this call.
    Current,
    /// They may be used while their lease is valid.
    Leased,
    /// The call is a retry, so they must be fetched again whatever their lease.
    Suspect,
}

impl Freshness {
    fn of(is_current: bool, attempt: &Attempt) -> Freshness {
        match (is_current, attempt.is_fresh) {
            (true, _) => Freshness::Current,
            (false, false) => Freshness::Leased,
            (false, true) => Freshness::Suspect,
        }
    }

    #[inline]
    pub(crate) fn attributes(self, op: &ActiveCall, place: &Place) -> Result<Packed> {
        match self {
            Freshness::Current => Ok(place.node().attributes()),
            Freshness::Leased => op.attributes(&place.entry),
            Freshness::Suspect => op.fetch_attributes(&place.entry),
        }
    }
}

impl ResolvedPlace {
    #[inline(always)]
    pub(crate) fn begin_call(&self) -> Result<ActiveCall<'_>> {
        Ok(self.place.begin_call(&self.context.caller)?.by_name(self.came_by_name))
    }

    #[inline]
    pub(crate) fn attributes(&self, op: &ActiveCall) -> Result<Packed> {
        self.freshness.attributes(op, &self.place)
    }

    /// The attributes to base a change on. A back end that reaches by path is asked even under a valid
    /// lease.
    pub(crate) fn exact_attributes(&self, op: &ActiveCall) -> Result<Packed> {
        match self.freshness {
            Freshness::Leased => op.exact_attributes(&self.place.entry),
            _ => self.attributes(op),
        }
    }
}

/// An RCU walk's state with references taken, so that it can leave its read section and go on as a ref
/// walk.
pub(super) struct Handover {
    pub(super) at: Place,
    pub(super) context: Shared<Context>,
    pub(super) progress: Progress,
    pub(super) trail: Option<Vec<Place>>,
    /// How the walk ended, if it has.
    pub(super) end: Option<End>,
}

impl Handover {
    #[inline]
    pub(super) fn resume(
        self,
        query: &Query,
        attempt: &Attempt,
    ) -> Result<(ResolvedPlace, Option<NameBuffer>)> {
        let Some(end) = self.end else { return self.run(query, attempt, false) };
        let absent = absent(end, &self.progress, query);
        let (freshness, came_by_name) = (Freshness::of(false, attempt), end == End::Named);
        Ok((
            ResolvedPlace { place: self.at, context: self.context, freshness, came_by_name },
            absent,
        ))
    }

    #[inline(never)]
    fn run(
        self,
        query: &Query,
        attempt: &Attempt,
        from_start: bool,
    ) -> Result<(ResolvedPlace, Option<NameBuffer>)> {
        let Handover { at, context, progress, trail, .. } = self;
        let stand = |place| HeldPlace { place, freshness: Freshness::of(false, attempt) };
        let mode = RefWalk { context: context.peek(), attempt, error: None };
        let trail = trail.map(|trail| trail.into_iter().map(stand).collect());
        let mut walk = Walk { mode, query, progress, at: stand(at), trail };
        let end = walk.run_ref(from_start).map_err(|stop| match stop {
            Stop::Failed(errno) => walk.mode.error.take().unwrap_or(errno.into()),
            // A ref walk gets these only in a rare race: the next place lost its last user. ESTALE retries
            // the call.
            Stop::Blocked | Stop::Conflict => Errno::ESTALE.into(),
        })?;
        let absent = absent(end, &walk.progress, query);
        let HeldPlace { place, freshness } = walk.at;
        drop(walk.trail);
        Ok((ResolvedPlace { place, context, freshness, came_by_name: end == End::Named }, absent))
    }
}

#[inline]
fn absent(end: End, progress: &Progress, query: &Query) -> Option<NameBuffer> {
    (end == End::Absent)
        .then(|| NameBuffer::from_slice(progress.rest.last(query.path.unwrap_or_default()).0))
}

/// The state of a walk in ref mode.
pub(super) struct RefWalk<'a> {
    context: Ref<'a, Context>,
    attempt: &'a Attempt,
    /// The error that stopped the walk, with its reason. A [`Stop`] has room only for the errno.
    error: Option<Error>,
}

/// A ref walk's present place, and how fresh its attributes are.
#[derive(Clone)]
pub(super) struct HeldPlace {
    place: Place,
    freshness: Freshness,
}

impl RefWalk<'_> {
    /// Runs a whole walk in ref mode.
    pub(super) fn walk(
        context: Shared<Context>,
        query: &Query,
        attempt: &Attempt,
    ) -> Result<(ResolvedPlace, Option<NameBuffer>)> {
        let at = query.first_place(context.peek()).try_hold().ok_or(Errno::ESTALE)?;
        let handover =
            Handover { at, context, progress: Progress::new(query), trail: None, end: None };
        handover.run(query, attempt, true)
    }

    fn inside<T>(&mut self, place: &Place, call: impl FnOnce(&ActiveCall) -> Result<T>) -> Step<T> {
        place.begin_call(&self.context.caller).and_then(|op| call(&op)).map_err(|error| {
            let errno = error.errno();
            self.error = Some(error);
            errno.into()
        })
    }

    fn hold(&self, at: PlaceRef<'_>) -> Step<HeldPlace> {
        if at.mount.is_aborted() {
            return Err(Errno::EIO.into());
        }
        let place = at.try_hold().ok_or(Stop::Conflict)?;
        Ok(HeldPlace { place, freshness: Freshness::of(false, self.attempt) })
    }
}

impl<'a> Walk<'a, RefWalk<'a>> {
    fn run_ref(&mut self, from_start: bool) -> Step<End> {
        if self.at.place.mount.is_aborted() {
            return Err(Errno::EIO.into());
        }
        if self.query.path.is_none() {
            return Ok(End::Object);
        }
        if from_start {
            self.begin()?;
        }
        self.reach_last()?;
        if let (Goal::Parent, true, (LastName::Name(name), _)) =
            (self.query.goal, self.mode.attempt.is_fresh, self.query.last())
        {
            // Look the last name up now. If it is a directory that was moved here behind the cache's back,
            // its entry can be moved only before the parent is locked. Any error but EINTR will recur under the lock,
            // in the right order among the call's checks.
            if let Err(stop @ Stop::Failed(Errno::EINTR)) = self.mode.child(&self.at, name, false) {
                return Err(stop);
            }
        }
        self.finish()
    }
}

impl<'a> Mode<'a> for RefWalk<'a> {
    type Place = HeldPlace;

    fn context(&self) -> Ref<'a, Context> {
        self.context
    }

    fn attempt(&self) -> &'a Attempt {
        self.attempt
    }

    fn recorder(&self) -> Recorder<'a> {
        Recorder::NONE
    }

    fn place_ref(stand: &HeldPlace) -> PlaceRef<'_> {
        stand.place.place_ref()
    }

    fn adopt(&mut self, at: PlaceRef<'a>) -> Step<HeldPlace> {
        self.hold(at)
    }

    fn begin_step(&mut self) -> Step<()> {
        Ok(())
    }

    fn attributes(&mut self, HeldPlace { place, freshness }: &HeldPlace) -> Step<Packed> {
        self.inside(place, |op| freshness.attributes(op, place))
    }

    fn may_search(&mut self, HeldPlace { place, freshness }: &HeldPlace) -> Step<()> {
        let sb = place.sb();
        if sb.protocol.reaches_by_path() {
            self.attempt.assume();
        }
        if self.context.credentials().is_privileged() && !sb.protocol.checks_access() {
            return Ok(());
        }
        self.inside(place, |op| {
            check_access(op, &place.entry, &freshness.attributes(op, place)?, Access::EXECUTE)
        })
    }

    fn child(
        &mut self,
        HeldPlace { place: dir, .. }: &HeldPlace,
        name: &[u8],
        fresh: bool,
    ) -> Step<Option<HeldPlace>> {
        let attempt = self.attempt;
        let is_exact = attempt.is_exact && dir.sb().protocol.reaches_by_path();
        let mut fresh = fresh || attempt.is_fresh;
        let mut child = self.inside(dir, |op| op.lookup(&dir.entry, name, fresh))?;
        // The back end confirms a file or directory when it reaches it by path. It never reaches an absent
        // name or a symlink that way, so ask about those afresh.
        if is_exact && !fresh && child.as_ref().is_none_or(|child| child.entry.is_symlink()) {
            fresh = true;
            child = self.inside(dir, |op| op.lookup(&dir.entry, name, true))?;
        }
        // That fresh lookup has confirmed the path so far. A file or directory stays unconfirmed until the
        // back end reaches it, since checks on its cached attributes are still to come.
        if is_exact && fresh && child.as_ref().is_none_or(|child| child.entry.is_symlink()) {
            attempt.confirm();
        }
        Ok(child.map(|child| HeldPlace {
            place: Place { entry: child.entry, mount: dir.mount.clone() },
            freshness: Freshness::of(child.is_current, attempt),
        }))
    }

    fn go(
        &mut self,
        from: &HeldPlace,
        route: impl for<'g> FnOnce(PlaceRef<'g>, &'g Guard, Recorder) -> Step<PlaceRef<'g>>,
    ) -> Step<HeldPlace> {
        let guard = pin();
        self.hold(route(from.place.place_ref(), &guard, Recorder::NONE)?)
    }
}
