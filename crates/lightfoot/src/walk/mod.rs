//! The walk from a path to a place.
//!
//! It is written once, in [`steps`], over two modes. [`pinned`] runs inside a read section and
//! writes nothing; [`held`] owns references and may block. A walk starts pinned. Where it would
//! have to block it takes references and goes on held from that step. Where a writer interferes it
//! starts again, a few times, and then runs held throughout.

mod attempt;
mod context;
mod dots;
mod held;
mod memo;
mod mode;
mod permission;
mod pinned;
mod query;
mod rest;
mod steps;

pub(crate) use attempt::{Attempt, retrying};
pub(crate) use context::{Context, ContextCell, Settings};
pub(crate) use held::{Arrival, Freshness};
pub(crate) use mode::{Step, Stop};
pub(crate) use permission::{check_access, check_privacy, permits};
pub(crate) use pinned::Pinned;
pub(crate) use query::{Goal, LastName, Query};

use held::Holding;
use steps::{End, Walk};

use crate::mount::Spot;
use crate::sync::pin;
use crate::testing::{WalkMode, walk_mode};
use crate::types::Result;

/// How often a walk starts pinned before it runs held.
const PINNED_TRIES: u32 = 3;

/// Walks, and gives the place to `quick` inside the read section; or, if either would have to
/// block, to `slow` with references taken.
#[inline]
pub(crate) fn inspect<T>(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    quick: impl for<'g> Fn(&mut Pinned<'g>, Spot<'g>) -> Step<T>,
    slow: impl FnOnce(Arrival) -> Result<T>,
) -> Result<T> {
    query.check(attempt)?;
    let starts_pinned = !attempt.is_fresh && walk_mode() != WalkMode::HeldOnly;
    for try_number in (0..PINNED_TRIES).take_while(|_| starts_pinned) {
        let guard = pin();
        let context = task.peek(&guard);
        let mut walk = Walk::new(Pinned::new(context.get(), attempt, &guard), query);
        let (stop, end) = match walk.run_pinned(try_number == 0) {
            Ok(End::Gap) => (Stop::Blocked, Some(End::Gap)),
            Ok(end) => {
                walk.mode.came_by_name = end == End::Named;
                match quick(&mut walk.mode, walk.at) {
                    Ok(result) => return Ok(result),
                    Err(stop) => (stop, Some(end)),
                }
            }
            Err(stop) => (stop, None),
        };
        match stop {
            Stop::Failed(errno) => return Err(errno.into()),
            Stop::Conflict => {}
            Stop::Blocked => {
                if let Some(checkpoint) = walk.checkpoint(context, end) {
                    drop(guard);
                    return slow(checkpoint.resume(query, attempt)?);
                }
            }
        }
    }
    slow(Holding::walk(task.hold(), query, attempt)?)
}

/// Walks, and takes references on the place.
pub(crate) fn resolve(task: &ContextCell, query: &Query, attempt: &Attempt) -> Result<Arrival> {
    inspect(task, query, attempt, |_, _| Err(Stop::Blocked), Ok)
}
