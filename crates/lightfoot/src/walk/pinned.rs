//! The lock-free mode. It takes no lock and no reference, and runs no back end's code.
//!
//! Its only writes to shared memory are two marks, each made only if it is missing: that an entry
//! is in a memo, and that it has been used since the last eviction.

use super::held::Checkpoint;
use super::memo::{self, Key, Recalled};
use super::mode::{Mode, Step, Stop};
use super::notes::Notes;
use super::steps::{End, Progress, Walk};
use super::{Attempt, Context, LastName, Query, permits};
use crate::backend::Tokens;
use crate::mount::Spot;
use crate::names::Name;
use crate::sync::{Guard, Idea, Ref};
use crate::testing::{Stall, WalkMode, memo_is_on, stall, walk_mode};
use crate::types::{Access, Deadline, Errno, Moment, Packed, Resolve, Rights};

pub(crate) struct Pinned<'g> {
    pub(crate) context: &'g Context,
    pub(crate) guard: &'g Guard,
    attempt: &'g Attempt,
    /// Every lease is held against one moment of the call, as reading the clock is not free.
    pub(super) now: Moment,
    notes: Notes,
    steps: u32,
    /// The last step found a name, as opposed to a parent or a jump's target.
    pub(crate) came_by_name: bool,
    /// The path that was walked is known to be the place's real one.
    pub(crate) is_canonical: bool,
}

impl<'g> Pinned<'g> {
    #[inline]
    pub(super) fn new(context: &'g Context, attempt: &'g Attempt, guard: &'g Guard) -> Pinned<'g> {
        Pinned {
            context,
            guard,
            attempt,
            now: Moment::UNREAD,
            notes: Notes::none(),
            steps: 0,
            came_by_name: false,
            is_canonical: false,
        }
    }

    /// The attributes, if their lease holds.
    #[inline(always)]
    pub(crate) fn attributes_of<const N: usize>(&mut self, spot: Spot<'g>) -> Step<Packed<N>> {
        self.check_lease(spot)?;
        spot.node().try_attributes().ok_or(Stop::Conflict)
    }

    #[inline(always)]
    fn check_lease(&mut self, spot: Spot<'g>) -> Step<()> {
        let Some(leased) = spot.node().leased() else { return Ok(()) };
        let (deadline, tokens) = leased.terms(self.guard);
        self.rely_on(deadline, tokens)
    }

    #[inline(always)]
    fn rely_on(&mut self, deadline: Deadline, tokens: Option<&Tokens>) -> Step<()> {
        self.notes.note_lease(deadline, tokens);
        if self.now.is_past(deadline) || tokens.is_some_and(|tokens| !tokens.hold()) {
            return Err(Stop::Blocked);
        }
        Ok(())
    }

    /// EACCES unless the caller may do all of `want` with `spot`. Returns its owner and mode.
    #[inline(always)]
    pub(crate) fn check_access(&mut self, spot: Spot<'g>, want: Access) -> Step<Rights> {
        let rights = self.attributes_of(spot)?;
        permits(&rights, self.context.credentials(), want)?;
        self.check_verdict(spot, want)?;
        Ok(rights)
    }

    #[inline(always)]
    fn check_verdict(&mut self, spot: Spot<'g>, want: Access) -> Step<()> {
        if !spot.mount.tree.checks_access {
            return Ok(());
        }
        let verdict = spot
            .node()
            .leased()
            .and_then(|leased| leased.verdict(self.context.credentials(), self.guard));
        let (allowed, lease) = verdict.ok_or(Stop::Blocked)?;
        self.rely_on(lease.deadline, lease.tokens.as_deref())?;
        if allowed.contains(want) { Ok(()) } else { Err(Errno::EACCES.into()) }
    }

    /// What `name` leads to in `dir`, in the same mount.
    #[inline(always)]
    pub(super) fn search(&mut self, dir: Spot<'g>, name: &Name) -> Step<Option<Spot<'g>>> {
        let table = dir.entry.get();
        let ticket = table.seq.begin();
        stall(Stall::BeforeSearch);
        let found =
            table.child(name, self.guard).map(|(entry, word)| (Spot { entry, ..dir }, word));
        if let Some((child, _)) = found {
            self.notes.note_entry(child.entry);
        }
        let answer = match dir.mount.tree.is_resident() {
            true if found.is_none() && table.is_shut_down() => Err(Stop::Conflict),
            true => Ok(found.map(|(child, _)| child)),
            false => self.vet(dir, found),
        };
        if table.seq.validate(ticket) { answer } else { Err(Stop::Conflict) }
    }

    /// What a cached directory's table says, which may be no answer.
    #[inline(always)]
    fn vet(&mut self, dir: Spot<'g>, found: Option<(Spot<'g>, u64)>) -> Step<Option<Spot<'g>>> {
        if Idea::LockFreeProc.is_off() && dir.mount.tree.kind == "proc" {
            return Err(Stop::Blocked);
        }
        let Some((child, word)) = found else {
            return if dir.entry.is_removed() { Ok(None) } else { Err(Stop::Blocked) };
        };
        let entry = child.entry;
        self.rely_on(Deadline(word), entry.tokens(self.guard))?;
        // The back end vouches for the names that it finds a node by, and these are not among them.
        if self.attempt.is_exact
            && dir.mount.tree.reaches_by_path
            && (entry.is_absent() || entry.is_symlink())
        {
            return Err(Stop::Blocked);
        }
        entry.mark_used();
        Ok((!entry.is_absent()).then_some(child))
    }
}

impl<'g> Mode<'g> for Pinned<'g> {
    type Place = Spot<'g>;

    #[inline]
    fn context(&self) -> &'g Context {
        self.context
    }

    #[inline]
    fn attempt(&self) -> &'g Attempt {
        self.attempt
    }

    #[inline]
    fn spot<'p>(place: &'p Spot<'g>) -> Spot<'p> {
        *place
    }

    #[inline]
    fn adopt(&mut self, spot: Spot<'g>) -> Step<Spot<'g>> {
        if spot.mount.is_killed() {
            return Err(Errno::EIO.into());
        }
        self.notes.note_spot(spot);
        Ok(spot)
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
    fn attributes(&mut self, place: &Spot<'g>) -> Step<Packed> {
        self.attributes_of(*place)
    }

    #[inline(always)]
    fn may_search(&mut self, &dir: &Spot<'g>) -> Step<()> {
        if dir.mount.tree.reaches_by_path {
            self.notes.note_assumption();
            self.attempt.assume();
        }
        if !self.context.credentials().is_privileged() {
            self.check_lease(dir)?;
            if !Packed::is_searchable_by_all(dir.node().word(Packed::SUMMARY)) {
                return self.check_access(dir, Access::EXECUTE).map(drop);
            }
        }
        self.check_verdict(dir, Access::EXECUTE)
    }

    #[inline(always)]
    fn child(&mut self, &dir: &Spot<'g>, name: &[u8], fresh: bool) -> Step<Option<Spot<'g>>> {
        if fresh {
            return Err(Stop::Blocked);
        }
        self.search(dir, &Name::new(name, &dir.mount.tree.keys))
    }

    #[inline]
    fn go(
        &mut self,
        from: &Spot<'g>,
        route: impl for<'r> FnOnce(Spot<'r>, &'r Guard, &mut Notes) -> Step<Spot<'r>>,
    ) -> Step<Spot<'g>> {
        let to = route(*from, self.guard, &mut self.notes);
        // An unmount does not wait for this walk, and may have taken the way away under it.
        if from.mount.has_left() || to.is_ok_and(|to| to.mount.is_killed()) {
            return Err(Stop::Conflict);
        }
        to
    }
}

impl<'g> Walk<'g, Pinned<'g>> {
    #[inline]
    pub(super) fn new(mode: Pinned<'g>, query: &'g Query<'g>) -> Self {
        let at = query.first_spot(mode.context);
        Walk { mode, query, progress: Progress::new(query), at, trail: None }
    }

    /// Walks as far as it can without blocking.
    #[inline]
    pub(super) fn run_pinned(&mut self, may_use_memo: bool) -> Step<End> {
        if self.at.mount.is_killed() {
            return Err(Errno::EIO.into());
        }
        let Some(path) = self.query.path else { return Ok(End::Object) };
        let directories = self.progress.rest.directories(path);
        // NO_XDEV depends on more of the way than the memo keeps.
        let uses_memo = may_use_memo
            && memo_is_on()
            && directories.len() > 1
            && directories.len() < path.len()
            && !self.query.resolve.contains(Resolve::NO_XDEV);
        if !uses_memo {
            self.begin()?;
            self.reach_last()?;
            return self.finish();
        }
        let key = Key::new(self.mode.context, self.query, directories);
        match memo::recall(&key, self.mode.attempt.is_exact, &mut self.mode.now, self.mode.guard) {
            Some(Recalled { dir, links, .. }) => {
                if path[directories.len()..].contains(&0) {
                    return Err(Errno::EINVAL.into());
                }
                (self.at, self.progress.links) = (dir, links);
                self.progress.rest.advance(directories.len());
            }
            None => self.reach_last_and_remember(&key, directories)?,
        }
        self.finish()
    }

    #[inline(never)]
    fn reach_last_and_remember(&mut self, key: &Key, path: &[u8]) -> Step<()> {
        self.begin()?;
        if memo::has_room_for(key) {
            self.mode.notes = Notes::start();
            self.mode.notes.note_spot(self.at);
        }
        self.reach_last()?;
        let notes = std::mem::replace(&mut self.mode.notes, Notes::none());
        if notes.0.is_some() {
            let (dir, links) = (self.at, self.progress.links);
            let is_canonical = links == 0
                && !self.query.is_scoped()
                && path.starts_with(b"/")
                && path[1..path.len() - 1]
                    .split(|&byte| byte == b'/')
                    .all(|name| matches!(LastName::of(name), LastName::Name(_)));
            let hint = dir.entry.hint(self.mode.guard);
            memo::remember(key, notes, &Recalled { dir, hint, links, is_canonical });
        }
        Ok(())
    }

    /// Takes references on where the walk stands, or `None` if it has to start again.
    pub(super) fn checkpoint(
        self,
        context: Ref<'_, Context>,
        end: Option<End>,
    ) -> Option<Checkpoint> {
        let trail = match self.trail {
            _ if end.is_some() || !self.query.is_scoped() => None,
            trail => Some(trail?.into_iter().map(Spot::try_hold).collect::<Option<_>>()?),
        };
        Some(Checkpoint {
            at: self.at.try_hold()?,
            context: context.try_share()?,
            progress: self.progress,
            trail,
            end,
        })
    }
}
