//! The interface between the walk in [`steps`](super::steps) and its two modes, RCU and ref.

use super::Context;
use super::recorder::Recorder;
use crate::mount::PlaceRef;
use crate::sync::{Guard, Ref};
use crate::types::{Errno, Packed};

/// Why a step was not taken. The walk stays where it was before the step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Failed(Errno),
    /// The step needs a lock or the back end, so it must be taken in ref mode: Linux's `ECHILD`.
    Blocked,
    /// A writer interfered or a mount has left, so what was read cannot be trusted, and the walk must
    /// start again.
    Conflict,
}

impl From<Errno> for Stop {
    #[inline]
    fn from(errno: Errno) -> Stop {
        Stop::Failed(errno)
    }
}

pub(crate) type Step<T> = Result<T, Stop>;

/// The operations that differ between an RCU walk and a ref walk.
pub(super) trait Mode<'a> {
    type Place: Clone;

    fn context(&self) -> Ref<'a, Context>;

    fn place_ref(place: &Self::Place) -> PlaceRef<'_>;

    /// Converts a place that the context or the query keeps alive into this mode's form.
    fn adopt(&mut self, at: PlaceRef<'a>) -> Step<Self::Place>;

    /// Called before each step.
    fn begin_step(&mut self) -> Step<()>;

    /// The node's attributes, either fresh or under a valid lease.
    fn attributes(&mut self, place: &Self::Place) -> Step<Packed>;

    fn may_search(&mut self, dir: &Self::Place) -> Step<()>;

    /// What `name` leads to in `dir`, in the same mount. With `fresh`, the back end is asked.
    fn child(&mut self, dir: &Self::Place, name: &[u8], fresh: bool) -> Step<Option<Self::Place>>;

    /// Moves from `from` to the place that `route` returns. `route` runs in a read section and must not
    /// block.
    fn go(
        &mut self,
        from: &Self::Place,
        route: impl for<'g> FnOnce(PlaceRef<'g>, &'g Guard, Recorder) -> Step<PlaceRef<'g>>,
    ) -> Step<Self::Place>;

    fn recorder(&self) -> Recorder<'a>;

    fn attempt(&self) -> &'a super::Attempt;
}
