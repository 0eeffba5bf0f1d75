//! Answering from the namespace's path cache, and adding to it.
//!
//! The cache has two kinds of record. A directory's record replaces every step of a path but the last,
//! including the check that the directory may be searched. A whole path's record adds the last step. The
//! [walk](super::steps) takes over if the last name is `.`, `..`, a mount point, a symlink to follow or a
//! private node, or has a slash after it.

use super::mode::{Mode, Step};
use super::query::split_last_name;
use super::recorder::{DependencyCell, Recorder};
use super::steps::{End, Walk};
use super::{Context, Goal, LastName, Query, RcuWalk, heuristic};
use crate::mount::{PathTerms, PlaceRef};
use crate::names::Name;
use crate::sync::{CachedPath, Guard, PathKey, Ref, Scope, Unmoved};
use crate::testing::{Stall, stall};
use crate::types::{Errno, NAME_MAX, PATH_MAX, Packed, Resolve};

/// The path cache's answer to a query.
pub(super) enum CacheHit<'g, 'p> {
    /// The place that the query asks for.
    Goal(PlaceRef<'g>),
    /// The directory, and the last name, which is absent from it.
    Absent(PlaceRef<'g>, &'p [u8]),
}

#[inline(always)]
fn scope(context: Ref<Context>, query: &Query) -> Scope {
    match (query.start, query.resolve == Resolve::empty(), query.path) {
        (None, true, Some([b'/', ..])) => context.scopes[1],
        (None, true, _) => context.scopes[0],
        _ => context.paths().scope(context.viewer, query.first_place(context), query.resolve),
    }
}

/// The cache key for `path`, which is the query's path or a prefix of it.
#[inline(always)]
fn key<'p>(context: Ref<Context>, query: &Query, path: &'p [u8]) -> PathKey<'p> {
    PathKey::new(scope(context, query), path)
}

impl<'g> RcuWalk<'g> {
    #[inline(always)]
    fn accepts(&mut self, terms: PathTerms) -> bool {
        !(self.attempt().is_exact && terms.has_assumed || self.now.is_past(terms.deadline))
    }

    #[inline(always)]
    fn directory(&self, query: &Query, path: &[u8]) -> Option<(PlaceRef<'g>, PathTerms)> {
        let known =
            self.context.paths().table.directory(&key(self.context, query, path), self.guard)?;
        Some((PlaceRef { entry: known.entry, mount: known.mount }, known.terms))
    }

    /// Answers `query` from the path cache. `None` if it needs the walk, even if only to find the right
    /// error.
    #[inline(always)]
    pub(super) fn lookup_cached<'p>(&mut self, query: &Query<'p>) -> Option<CacheHit<'g, 'p>> {
        let path = query.path.filter(|path| path.len() < PATH_MAX)?;
        let is_whole = query.goal == Goal::Object && heuristic::prefers_whole_paths();
        let whole = if is_whole { self.whole_path(query, path) } else { None };
        let at = match whole {
            Some((at, _)) if at.node().is_resident() => at,
            Some((at, _)) if query.rechecks_in(at) => return None,
            // Check `unmoved` after the lease: an entry that was renamed meanwhile has the lease of its new
            // name.
            Some((at, unmoved)) => {
                (self.revalidate(at).is_ok() && unmoved.holds()).then_some(at)?
            }
            None => {
                let (dir, name) = self.lookup_cached_parent(query)?;
                if query.goal == Goal::Parent {
                    return Some(CacheHit::Goal(dir));
                }
                stall(Stall::Step);
                (!query.rechecks_in(dir)).then_some(())?;
                let hashed = Name::ending(path, path.len() - name.len(), &dir.sb().keys);
                let Some(at) = self.search(dir, &hashed).ok()? else {
                    if query.goal == Goal::Object {
                        heuristic::note_missing();
                    }
                    return Some(CacheHit::Absent(dir, name));
                };
                if query.goal == Goal::Object {
                    heuristic::note_found(at.entry);
                }
                (!at.entry.is_mounted_on()).then_some(())?;
                // Record a path only on its second lookup. Most files are looked up once at most, and a
                // record of those would be wasted.
                if is_whole && at.entry.was_seen() {
                    record_path(self.context, *query, name, at, self.guard);
                }
                at
            }
        };
        self.came_by_name = true;
        let is_the_end = !(query.follow && at.entry.is_symlink())
            && Packed::is_public(at.node().word(Packed::SUMMARY));
        is_the_end.then_some(CacheHit::Goal(at))
    }

    /// The cached directory of the query's last name, and that name. `None` unless the name is a plain one:
    /// not empty, `.`, `..` or too long.
    #[inline(always)]
    pub(super) fn lookup_cached_parent<'p>(
        &mut self,
        query: &Query<'p>,
    ) -> Option<(PlaceRef<'g>, &'p [u8])> {
        let (directories, name) =
            split_last_name(query.path.filter(|path| path.len() < PATH_MAX)?)?;
        let (dir, terms) = self.directory(query, directories)?;
        self.is_canonical = terms.is_canonical;
        let is_plain = name.len() <= NAME_MAX && !matches!(name, b"" | b"." | b"..");
        (self.accepts(terms) && is_plain).then_some((dir, name))
    }

    #[inline(always)]
    fn whole_path(&mut self, query: &Query, path: &[u8]) -> Option<(PlaceRef<'g>, Unmoved)> {
        let (scope, guard) = (scope(self.context, query), self.guard);
        let (known, unmoved) = self.context.paths().table.path(
            scope,
            path,
            #[inline(always)]
            |entry, start| entry.ends(path, start, guard),
            guard,
        )?;
        self.accepts(known.terms).then_some(())?;
        stall(Stall::Step);
        if self.context.paths().table.is_large(guard) {
            heuristic::note_found(known.entry);
        }
        self.is_canonical = known.terms.is_canonical;
        Some((PlaceRef { entry: known.entry, mount: known.mount }, unmoved))
    }
}

/// Records that the query's path, whose last `name` is plain, has just led to `end`.
#[cold]
#[inline(never)]
fn record_path(context: Ref<Context>, query: Query, name: &[u8], end: PlaceRef, guard: &Guard) {
    if !context.paths().wants_more(guard) {
        return;
    }
    let path = query.path.unwrap_or_default();
    let keys = [&path[..path.len() - name.len()], path].map(|path| key(context, &query, path));
    let name = Name::new(name, &end.sb().keys);
    let is_there = |dir: PlaceRef| {
        let shard = dir.entry.shard_for(&name);
        let ticket = shard.seq.begin();
        let found = shard.find(&name, guard).map(|entry| PlaceRef { entry, ..dir });
        found == Some(end) && !end.entry.is_mounted_on() && shard.seq.validate(ticket)
    };
    stall(Stall::BeforeMark);
    context.paths().table.add_path(
        keys.each_ref(),
        (end.entry, end.entry.node_address()),
        |CachedPath { entry, mount, .. }| is_there(PlaceRef { entry, mount }),
        guard,
    );
}

impl<'g> Walk<'g, RcuWalk<'g>> {
    /// Walks as far as it can without blocking. Given `dependencies`, it skips to the last directory if the
    /// path cache has that, and otherwise records the directory there.
    pub(super) fn run_rcu(&mut self, dependencies: Option<&'g DependencyCell>) -> Step<End> {
        if self.at.mount.is_aborted() {
            return Err(Errno::EIO.into());
        }
        let Some(path) = self.query.path else { return Ok(End::Object) };
        let directories = self.progress.rest.directories(path);
        // A record does not say whether its walk crossed a mount, which NO_XDEV has to know.
        let is_cached = directories.len() < path.len()
            && !self.query.resolve.contains(Resolve::NO_XDEV)
            && !path[directories.len()..].contains(&0);
        let dependencies = dependencies.filter(|_| is_cached);
        match dependencies.and_then(|_| self.mode.directory(self.query, directories)) {
            Some((dir, terms)) if self.mode.accepts(terms) => {
                (self.at, self.progress.links) = (dir, terms.links);
                self.progress.rest.advance(directories.len());
            }
            // This exact call cannot use the record, but other calls can, so do not replace it.
            Some((_, terms)) if !self.mode.now.is_past(terms.deadline) => {
                self.reach_last_and_record(directories, None)?
            }
            _ => self.reach_last_and_record(directories, dependencies)?,
        }
        self.finish()
    }

    fn reach_last_and_record(
        &mut self,
        path: &[u8],
        dependencies: Option<&'g DependencyCell>,
    ) -> Step<()> {
        let (context, guard) = (self.mode.context(), self.mode.guard);
        self.begin()?;
        let Some(dependencies) = dependencies.filter(|_| context.paths().wants_more(guard)) else {
            return self.reach_last();
        };
        self.mode.recorder = Recorder::start(dependencies);
        self.mode.recorder.note_place(self.at);
        self.reach_last()?;
        self.mode.recorder = Recorder::NONE;
        let Some(recorded) = &mut *dependencies.borrow_mut() else { return Ok(()) };
        let (PlaceRef { entry, mount }, links) = (self.at, self.progress.links);
        let is_name =
            |name: &[u8]| matches!(LastName::of(&name[..name.len() - 1]), LastName::Name(_));
        let is_canonical = links == 0
            && !recorded.has_folded
            && !self.query.is_scoped()
            && path.starts_with(b"/")
            && path[1..].split_inclusive(|&byte| byte == b'/').all(is_name);
        let terms = PathTerms {
            deadline: recorded.deadline,
            links,
            has_assumed: recorded.has_assumed,
            is_canonical,
        };
        context.paths().table.add_directory(
            &key(context, self.query, path),
            &mut recorded.versions,
            CachedPath { entry, mount, terms },
            |PathTerms { deadline, .. }| deadline < recorded.deadline,
            guard,
        );
        Ok(())
    }
}
