//! The targets of magic links, such as `/proc/PID/cwd`, which lead to a place and not to a path. Following
//! one is Linux's `nd_jump_link`.

use std::any::Any;

use super::{Place, PlaceRef, StoredPlace};
use crate::backend::{Caller, Confinement, Jump, JumpTarget};
use crate::node::LinkRef;
use crate::sync::{Counted, Guard, Shared, Swap};
use crate::types::Errno;

/// The target of one magic link. It can be replaced while walks read it.
pub(crate) struct JumpCell {
    target: Swap<StoredPlace>,
    /// The confinement of the process that the link belongs to, if any. It decides who may follow the link.
    owner: Option<Confinement>,
}

fn cell(target: &dyn JumpTarget) -> Option<&JumpCell> {
    (target as &dyn Any).downcast_ref()
}

impl JumpCell {
    /// Where the magic `link` takes `caller`. ENOENT if it has no target, and EACCES if the caller is
    /// confined away from the link's process.
    pub(crate) fn target_of<'g>(
        link: PlaceRef<'_>,
        caller: &Caller,
        guard: &'g Guard,
    ) -> Result<PlaceRef<'g>, Errno> {
        let node = link.entry.node_ref();
        let Some(LinkRef::Jump(target)) = node.get().link() else { return Err(Errno::ENOENT) };
        let cell = cell(target.peek(node).get()).ok_or(Errno::ENOENT)?;
        if cell.owner.as_ref().is_some_and(|owner| !owner.is_open_to(caller)) {
            return Err(Errno::EACCES);
        }
        let target = cell.target.load(guard).ok_or(Errno::ENOENT)?;
        Ok(target.get().peek(target))
    }
}

impl JumpTarget for JumpCell {
    fn clear(&self) {
        self.target.replace(None);
    }
}

impl Jump {
    pub(crate) fn cleared(owner: Option<Confinement>) -> Jump {
        let cell: Box<Counted<dyn JumpTarget>> =
            Counted::boxed(JumpCell { target: Swap::new(None), owner });
        Jump(cell.into())
    }

    /// A link with no target yet, for a process whose confinement is `owner`.
    pub(crate) fn owned_by(owner: &Confinement) -> Jump {
        Jump::cleared(Some(owner.clone()))
    }

    pub(crate) fn set_place(&self, target: Option<&Place>) {
        if let Some(cell) = cell(&*self.0) {
            cell.target.replace(target.map(|place| Shared::new(StoredPlace::new(place.clone()))));
        }
    }
}
