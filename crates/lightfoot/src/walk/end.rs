//! The end of a walk, as a call's [`Rule`] sees it in either mode.
//!
//! A warm call applies its rule inside the read section. If the rule would have to block, it is applied
//! again with references taken. [`WalkEnd`] hides the difference, so each rule is written once.

use super::permission::{acl_allows, ask_acl, consults_acl, decide_access, permits};
use super::{Context, RcuWalk, ResolvedPlace, Step, Stop};
use crate::backend::Credentials;
use crate::mount::{JumpCell, Place, PlaceRef, Printed, print_lock_free, print_locked};
use crate::node::{KnownAcl, Node};
use crate::sync::{Guard, Ref, pin};
use crate::types::{Access, AclKind, Errno, Error, Packed, Result, Rights};

/// What a call checks and returns, once its walk has found the place.
pub(crate) trait Rule {
    type Output;

    /// This may run several times for one call, so it must have no side effect before its last fallible
    /// step.
    fn apply<'a, E: WalkEnd<'a>>(&self, end: &mut E) -> Result<Self::Output, E::Error>;
}

/// The place that a walk found, and the questions that a [`Rule`] may ask about it.
pub(crate) trait WalkEnd<'a> {
    /// An errno. In an RCU walk it can also mean "go on as a ref walk" or "start again".
    type Error: From<Errno>;

    fn place(&self) -> PlaceRef<'a>;

    fn context(&self) -> Ref<'a, Context>;

    /// The last step found a name, as opposed to a parent or a magic link's target.
    fn came_by_name(&self) -> bool;

    /// The path that was walked is known to be the place's canonical path, as `realpath` would give it.
    fn is_canonical(&self) -> bool;

    /// The error to return so that the path is walked again, because its result has changed meanwhile.
    fn restart(&self) -> Self::Error;

    /// Restarts an RCU walk if the place's mount has left its namespace.
    fn confirm_mount(&self) -> Result<(), Self::Error>;

    /// Lets the back end report that the node is stale, before the rule decides anything from the node's
    /// type.
    fn confirm_node(&mut self) -> Result<(), Self::Error>;

    fn attributes(&mut self) -> Result<Packed, Self::Error>;

    /// The attributes, as far as a permission check needs them.
    fn rights(&mut self) -> Result<Rights, Self::Error>;

    /// What the back end allows the caller, if it [checks access](crate::backend::Traits::checks_access).
    fn backend_access(&mut self) -> Result<Access, Self::Error>;

    /// The verdict of the access ACL, or `None` if there is none.
    fn ask_acl(&self, rights: Rights, want: Access) -> Result<Option<bool>, Self::Error>;

    /// The place's path.
    fn print(&self) -> Result<Printed, Self::Error>;

    /// The path of the target, if the place is a magic link.
    fn print_link_target(&self) -> Result<Printed, Self::Error>;

    /// Takes references on the place.
    fn hold(&self) -> Result<Place, Self::Error> {
        self.place().try_hold().ok_or_else(|| self.restart())
    }

    /// Runs a step that may block. An RCU walk fails with [`Stop::Blocked`] instead, and the whole rule is
    /// applied again with references taken.
    fn blocking<T>(&self, step: impl FnOnce(&ResolvedPlace) -> Result<T>)
    -> Result<T, Self::Error>;

    /// EACCES unless the caller may do all of `want`. Returns the owner and mode.
    #[inline(always)]
    fn check_access(&mut self, want: Access) -> Result<Rights, Self::Error> {
        let rights = self.rights()?;
        let (context, asks) = (self.context(), self.place().sb().protocol.checks_access());
        let who = context.credentials();
        // This is the rule below, with its rare tests folded into one.
        if rights.has_only_a_mode() && !asks {
            permits(&rights, who, want, None)?;
            return Ok(rights);
        }
        let by_acl = if consults_acl(&rights, who) { self.ask_acl(rights, want)? } else { None };
        decide_access(&rights, who, want, by_acl, asks.then_some(|| self.backend_access()))?;
        Ok(rights)
    }
}

/// The end of an RCU walk, still inside the read section.
pub(super) struct RcuEnd<'w, 'g> {
    pub(super) walk: &'w mut RcuWalk<'g>,
    pub(super) at: PlaceRef<'g>,
}

impl<'g> RcuEnd<'_, 'g> {
    #[inline]
    fn print_place(&self, at: PlaceRef<'g>) -> Step<Printed> {
        Ok(print_lock_free(at, self.walk.context.root(), self.walk.guard)
            .ok_or(Stop::Conflict)??)
    }
}

impl<'g> WalkEnd<'g> for RcuEnd<'_, 'g> {
    type Error = Stop;

    #[inline(always)]
    fn place(&self) -> PlaceRef<'g> {
        self.at
    }

    #[inline(always)]
    fn context(&self) -> Ref<'g, Context> {
        self.walk.context
    }

    #[inline(always)]
    fn came_by_name(&self) -> bool {
        self.walk.came_by_name
    }

    #[inline(always)]
    fn is_canonical(&self) -> bool {
        self.walk.is_canonical
    }

    #[inline(always)]
    fn restart(&self) -> Stop {
        Stop::Conflict
    }

    #[inline(always)]
    fn confirm_mount(&self) -> Step<()> {
        if self.at.mount.has_left() { Err(Stop::Conflict) } else { Ok(()) }
    }

    /// Nothing to do: the walk has just checked the lease of the name.
    #[inline(always)]
    fn confirm_node(&mut self) -> Step<()> {
        Ok(())
    }

    #[inline(always)]
    fn attributes(&mut self) -> Step<Packed> {
        let attributes = self.walk.attributes_of(self.at.node())?;
        // The file was unlinked after the lookup. A `stat` by name must not report a link count of 0.
        if attributes.nlink() == 0 && self.came_by_name() && self.at.entry.is_detached() {
            return Err(Stop::Conflict);
        }
        Ok(attributes)
    }

    #[inline(always)]
    fn rights(&mut self) -> Step<Rights> {
        self.walk.rights_of(self.at.node())
    }

    #[inline(always)]
    fn backend_access(&mut self) -> Step<Access> {
        self.walk.cached_access(self.at.node())
    }

    #[inline(always)]
    fn ask_acl(&self, rights: Rights, want: Access) -> Step<Option<bool>> {
        ask_known_acl(
            self.at.node(),
            rights.gid(),
            self.walk.context.credentials(),
            want,
            self.walk.guard,
        )
    }

    #[inline(always)]
    fn print(&self) -> Step<Printed> {
        self.print_place(self.at)
    }

    #[inline(always)]
    fn print_link_target(&self) -> Step<Printed> {
        self.print_place(JumpCell::target_of(self.at, &self.walk.context.caller, self.walk.guard)?)
    }

    #[inline(always)]
    fn hold(&self) -> Step<Place> {
        self.at.try_hold().ok_or(Stop::Conflict)
    }

    #[inline(always)]
    fn blocking<T>(&self, _: impl FnOnce(&ResolvedPlace) -> Result<T>) -> Step<T> {
        Err(Stop::Blocked)
    }
}

/// Out of line, and with plain arguments, so that a walk that meets no ACL keeps its state in registers.
#[cold]
#[inline(never)]
fn ask_known_acl(
    node: &Node,
    group: u32,
    who: &Credentials,
    want: Access,
    guard: &Guard,
) -> Step<Option<bool>> {
    match node.acl(AclKind::Access, guard) {
        // It has just been removed, and the mode that was read may have been its mask.
        KnownAcl::Absent => Err(Stop::Conflict),
        KnownAcl::Present(acl) => Ok(Some(acl_allows(acl, group, who, want))),
        KnownAcl::Unknown => Err(Stop::Blocked),
    }
}

/// The end of a walk that holds references, and so may block.
struct RefEnd<'a> {
    resolved: &'a ResolvedPlace,
    /// Kept, so that the back end is asked at most once.
    attributes: Option<Packed>,
}

impl ResolvedPlace {
    #[inline(never)]
    pub(crate) fn apply<R: Rule>(&self, rule: &R) -> Result<R::Output> {
        rule.apply(&mut RefEnd { resolved: self, attributes: None })
    }
}

impl<'a> WalkEnd<'a> for RefEnd<'a> {
    type Error = Error;

    fn place(&self) -> PlaceRef<'a> {
        self.resolved.place.place_ref()
    }

    fn context(&self) -> Ref<'a, Context> {
        self.resolved.context.peek()
    }

    fn came_by_name(&self) -> bool {
        self.resolved.came_by_name
    }

    fn is_canonical(&self) -> bool {
        false
    }

    fn restart(&self) -> Error {
        Errno::ESTALE.into()
    }

    /// Nothing to do: the reference keeps the mount usable, even after a lazy unmount.
    fn confirm_mount(&self) -> Result<()> {
        Ok(())
    }

    fn confirm_node(&mut self) -> Result<()> {
        self.attributes().map(drop)
    }

    fn attributes(&mut self) -> Result<Packed> {
        match self.attributes {
            Some(known) => Ok(known),
            None => {
                let fetched = self.resolved.attributes(&self.resolved.begin_call()?)?;
                Ok(*self.attributes.insert(fetched))
            }
        }
    }

    fn rights(&mut self) -> Result<Rights> {
        Ok(self.attributes()?.rights())
    }

    fn backend_access(&mut self) -> Result<Access> {
        self.resolved.begin_call()?.backend_access(&self.resolved.place.entry)
    }

    fn ask_acl(&self, rights: Rights, want: Access) -> Result<Option<bool>> {
        ask_acl(&self.resolved.begin_call()?, &self.resolved.place.entry, &rights, want)
    }

    fn print(&self) -> Result<Printed> {
        print_locked(&self.resolved.place, self.context().root())
    }

    fn print_link_target(&self) -> Result<Printed> {
        let caller = &self.resolved.context.caller;
        let target = JumpCell::target_of(self.place(), caller, &pin()).map(PlaceRef::try_hold);
        print_locked(&target?.ok_or(Errno::ESTALE)?, self.context().root())
    }

    fn blocking<T>(&self, step: impl FnOnce(&ResolvedPlace) -> Result<T>) -> Result<T> {
        step(self.resolved)
    }
}
