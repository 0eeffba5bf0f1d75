//! The walk from a path to a place.
//!
//! The walk is written once, in [`steps`], over Linux's two modes. The [RCU walk](rcu_walk) runs inside a
//! read section and, once warm, writes no shared memory. The [ref walk](ref_walk) holds references, and so may block.
//!
//! A call first asks the [path cache](cached), which knows where earlier walks have led. Otherwise it walks
//! in RCU mode. At a step that would block it takes references, and goes on in ref mode from that step. If
//! a writer interferes it starts again, a few times, and then uses ref mode throughout.
//!
//! `ops` enters by [`inspect`], [`find_or_create`], [`resolve`] or [`in_known_directory`].

mod attempt;
mod cached;
mod context;
mod context_cell;
mod dots;
mod end;
mod heuristic;
mod mode;
mod permission;
mod query;
mod rcu_walk;
mod recorder;
mod ref_walk;
mod rest;
mod steps;

pub(crate) use attempt::{Attempt, retrying};
pub(crate) use context::{Context, Settings};
pub(crate) use context_cell::ContextCell;
pub(crate) use end::{Rule, WalkEnd};
pub(crate) use permission::{ask_acl, check_access, check_privacy, permits};
pub(crate) use query::{Goal, LastName, Query};
pub(crate) use rcu_walk::RcuWalk;
pub(crate) use ref_walk::{Freshness, ResolvedPlace};

use std::hint::cold_path;

use cached::CacheHit;
use end::RcuEnd;
use mode::{Step, Stop};
use recorder::DependencyCell;
use ref_walk::RefWalk;
use steps::{End, Walk};

use crate::mount::PlaceRef;
use crate::sync::{Idea, pin};
use crate::testing::{WalkMode, path_cache_is_on, walk_mode};
use crate::types::{Errno, Result};

/// How often a walk is tried in RCU mode before it uses ref mode throughout.
const RCU_TRIES: u32 = 3;

/// What a call does with its place, inside the read section.
trait Quick<T>: for<'g> Fn(&mut RcuWalk<'g>, PlaceRef<'g>) -> Step<T> {}

impl<T, F: for<'g> Fn(&mut RcuWalk<'g>, PlaceRef<'g>) -> Step<T>> Quick<T> for F {}

#[inline(always)]
fn starts_in_rcu() -> bool {
    walk_mode() != WalkMode::HeldOnly && !Idea::SharedLookups.is_off()
}

#[inline(always)]
fn uses_path_cache() -> bool {
    starts_in_rcu() && walk_mode() == WalkMode::PinnedFirst && path_cache_is_on()
}

/// Runs a call that changes nothing, such as `stat`: it walks, and applies `rule` to the place. The call is
/// retried if a back end says that a cached answer is stale.
///
/// It is inlined into each call, so that a warm call keeps its state in registers.
#[inline(always)]
pub(crate) fn inspect<R: Rule>(task: &ContextCell, query: &Query, rule: R) -> Result<R::Output> {
    if uses_path_cache() {
        let (guard, attempt) = (pin(), Attempt::first(false));
        let mut rcu = RcuWalk::new(task.peek(&guard), &attempt, &guard);
        match rcu.lookup_cached(query) {
            Some(CacheHit::Absent(..)) => return Err(Errno::ENOENT.into()),
            Some(CacheHit::Goal(at)) => {
                rcu.adds_up = false;
                match rule.apply(&mut RcuEnd { walk: &mut rcu, at }) {
                    Ok(result) => return Ok(result),
                    Err(Stop::Failed(errno)) => return Err(errno.into()),
                    Err(Stop::Blocked | Stop::Conflict) => {}
                }
            }
            None => {}
        }
    }
    cold_path();
    inspect_by_walking(task, *query, rule)
}

#[inline(never)]
fn inspect_by_walking<R: Rule>(task: &ContextCell, query: Query, rule: R) -> Result<R::Output> {
    retrying(false, |attempt| {
        walk(task, &query, attempt, &in_read_section(&rule), |resolved, _| resolved.apply(&rule))
    })
}

#[inline(always)]
fn in_read_section<R: Rule>(rule: &R) -> impl Quick<R::Output> {
    #[inline(always)]
    move |walk: &mut RcuWalk<'_>, at: PlaceRef<'_>| rule.apply(&mut RcuEnd { walk, at })
}

/// Walks for an `open`, and applies `rule` to the place. If a walk for `O_CREAT` finds its last name
/// absent, the directory and that name go to `create_directly`, inside the read section. If that declines,
/// they go to `create`, with references taken.
#[inline(always)]
pub(crate) fn find_or_create<R: Rule>(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    rule: R,
    create_directly: impl for<'g> FnOnce(&RcuWalk<'g>, PlaceRef<'g>, &[u8]) -> Option<R::Output>,
    create: impl FnOnce(ResolvedPlace, &[u8]) -> Result<R::Output>,
) -> Result<R::Output> {
    let slow = |resolved: ResolvedPlace, absent: Option<&[u8]>| match absent {
        Some(name) => create(resolved, name),
        None => resolved.apply(&rule),
    };
    find(task, query, attempt, in_read_section(&rule), create_directly, slow)
}

/// Asks the path cache, or else walks. One of three closures finishes the call.
///
/// - `quick` gets the place inside the read section.
/// - `slow` gets the place with references taken, if `quick` or the walk would have to block. If the last
///   name is absent and the query allows that, `slow` gets the directory and the name instead.
/// - `fill` gets such an absent name before `slow` does, inside the read section, if the path cache found
///   it.
#[inline(always)]
fn find<T>(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    quick: impl Quick<T>,
    fill: impl for<'g> FnOnce(&RcuWalk<'g>, PlaceRef<'g>, &[u8]) -> Option<T>,
    slow: impl FnOnce(ResolvedPlace, Option<&[u8]>) -> Result<T>,
) -> Result<T> {
    if !attempt.is_fresh && uses_path_cache() {
        attempt.has_walked.set(attempt.has_walked.get() || query.path.is_some());
        let guard = pin();
        let mut rcu = RcuWalk::new(task.peek(&guard), attempt, &guard);
        let blocked = match rcu.lookup_cached(query) {
            Some(CacheHit::Absent(dir, name)) if query.goal == Goal::ObjectOrAbsent => {
                match fill(&rcu, dir, name) {
                    Some(result) => return Ok(result),
                    None => Some((dir, Some(name))),
                }
            }
            Some(CacheHit::Absent(..)) => return Err(Errno::ENOENT.into()),
            Some(CacheHit::Goal(at)) => match quick(&mut rcu, at) {
                Ok(result) => return Ok(result),
                Err(Stop::Failed(errno)) => return Err(errno.into()),
                Err(Stop::Blocked) => Some((at, None)),
                Err(Stop::Conflict) => None,
            },
            None => None,
        };
        if let Some((at, absent)) = blocked
            && let Some(resolved) = rcu.arrive(at)
        {
            drop(guard);
            return slow(resolved, absent);
        }
    }
    cold_path();
    walk(task, query, attempt, &quick, slow)
}

/// Gives `change` the query's last name and its directory, inside the read section. `None` unless the
/// name is a plain one and the path cache knows the directory.
#[inline(always)]
pub(crate) fn in_known_directory<T>(
    task: &ContextCell,
    query: &Query,
    change: impl for<'g> FnOnce(&RcuWalk<'g>, PlaceRef<'g>, &[u8]) -> Option<T>,
) -> Option<T> {
    uses_path_cache().then_some(())?;
    let (guard, attempt) = (pin(), Attempt::first(true));
    let mut rcu = RcuWalk::new(task.peek(&guard), &attempt, &guard);
    let (dir, name) = rcu.lookup_cached_parent(query)?;
    change(&rcu, dir, name)
}

/// The rest of [`find`] and [`inspect`], for when the path cache does not have the whole answer.
#[inline(never)]
fn walk<T>(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
    quick: &impl Quick<T>,
    slow: impl FnOnce(ResolvedPlace, Option<&[u8]>) -> Result<T>,
) -> Result<T> {
    query.check(attempt)?;
    for try_number in (0..RCU_TRIES).take_while(|_| !attempt.is_fresh && starts_in_rcu()) {
        let (guard, dependencies) = (pin(), DependencyCell::new(None));
        let mut walk = Walk::new(RcuWalk::new(task.peek(&guard), attempt, &guard), query);
        let uses_cache = try_number == 0 && path_cache_is_on();
        let (stop, end) = match walk.run_rcu(uses_cache.then_some(&dependencies)) {
            Ok(End::Absent) => (Stop::Blocked, Some(End::Absent)),
            // The filesystem was inherited through a fork and is refused. Only a ref walk can return an
            // error with a reason.
            Ok(end) if walk.at.sb().creator.refusal().is_some() => (Stop::Blocked, Some(end)),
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
                if let Some(handover) = walk.handover(end) {
                    drop(guard);
                    let (resolved, absent) = handover.resume(query, attempt)?;
                    return slow(resolved, absent.as_deref());
                }
            }
        }
    }
    let (resolved, absent) = RefWalk::walk(task.hold(), query, attempt)?;
    slow(resolved, absent.as_deref())
}

/// Walks, and takes references on the place.
#[inline(never)]
pub(crate) fn resolve(
    task: &ContextCell,
    query: &Query,
    attempt: &Attempt,
) -> Result<ResolvedPlace> {
    find(
        task,
        query,
        attempt,
        |_, _| Err(Stop::Blocked),
        |_, _, _| None,
        |resolved, _| Ok(resolved),
    )
}
