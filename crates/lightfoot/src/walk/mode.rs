//! What the one walk needs from each of its two modes.

use super::Context;
use super::recorder::Recorder;
use crate::mount::PlaceRef;
use crate::sync::{Guard, Ref};
use crate::types::{Errno, Packed};

/// Why a step was not taken. The walk then stands where it stood before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Failed(Errno),
    /// It needs a lock or the back end.
    Blocked,
    /// A writer interfered, so what was read is no answer.
    Conflict,
}

impl From<Errno> for Stop {
    #[inline]
    fn from(errno: Errno) -> Stop {
        Stop::Failed(errno)
    }
}

pub(crate) type Step<T> = Result<T, Stop>;

pub(super) trait Mode<'a> {
    type Place: Clone;

    fn context(&self) -> Ref<'a, Context>;

    fn place_ref(place: &Self::Place) -> PlaceRef<'_>;

    /// A place that the context or the query holds.
    fn adopt(&mut self, at: PlaceRef<'a>) -> Step<Self::Place>;

    /// Called before each step.
    fn begin_step(&mut self) -> Step<()>;

    /// The attributes, under a lease that holds.
    fn attributes(&mut self, place: &Self::Place) -> Step<Packed>;

    fn may_search(&mut self, dir: &Self::Place) -> Step<()>;

    /// What `name` leads to in `dir`, in the same mount. With `fresh`, the back end is asked.
    fn child(&mut self, dir: &Self::Place, name: &[u8], fresh: bool) -> Step<Option<Self::Place>>;

    /// Goes where `route` says, which only reads.
    fn go(
        &mut self,
        from: &Self::Place,
        route: impl for<'g> FnOnce(PlaceRef<'g>, &'g Guard, Recorder) -> Step<PlaceRef<'g>>,
    ) -> Step<Self::Place>;

    fn recorder(&self) -> Recorder<'a>;

    fn attempt(&self) -> &'a super::Attempt;
}
