//! Which changes have to be applied along with those that were asked for.

use std::collections::HashMap;

use crate::fs::overlay::path::{error_at, names, tidied};
use crate::fs::overlay::review::compare::Comparison;
use crate::fs::overlay::review::paths::{PathId, Paths, ROOT};
use crate::types::{Errno, Error, Result};

pub(crate) struct Selection {
    /// The selected paths, each with all that is below it. None is below another.
    pub(crate) tops: Vec<PathId>,
    has: Vec<bool>,
}

impl Selection {
    pub(crate) fn has(&self, path: PathId) -> bool {
        self.has[path as usize]
    }
}

fn refusal(what: &str, path: &[u8], reason: impl Into<String>) -> Error {
    error_at(what, path, Error::with_reason(Errno::EINVAL, reason))
}

/// Gives each of the caller's paths a number. EINVAL if one has a `..`.
pub(crate) fn numbered(paths: &mut Paths, given: &[Vec<u8>]) -> Result<Vec<PathId>> {
    match given.iter().find(|path| names(path).any(|name| name == b"..")) {
        Some(path) => Err(refusal("cannot apply", path, "it has a `..`")),
        None => Ok(given.iter().map(|path| paths.add(&tidied(path))).collect()),
    }
}

/// Selects the changes below `asked` but not below `excepted`, with those that are tied to them.
/// EINVAL if an excepted change would have to come along.
pub(crate) fn select(
    comparison: &Comparison,
    paths: &Paths,
    asked: &[PathId],
    excepted: &[PathId],
) -> Result<Selection> {
    let (inside, around) =
        (paths.within(excepted.iter().copied()), paths.above(excepted.iter().copied()));
    let is_touched = |path: &PathId| inside[*path as usize] || around[*path as usize];
    // A path with an exception below it is replaced by the other changes below it.
    let (wide, mut wanted): (Vec<_>, Vec<_>) = asked.iter().copied().partition(is_touched);
    let (wide, changed) = (paths.within(wide), comparison.items.iter().map(|item| item.path));
    wanted.extend(changed.filter(|path| wide[*path as usize] && !is_touched(path)));

    let selection = with_partners(comparison, paths, wanted)?;
    let Some(top) = selection.tops.iter().find(|top| is_touched(top)) else { return Ok(selection) };
    let is_near =
        |path: &&PathId| selection.has(**path) || paths.upwards(*top).any(|above| above == **path);
    let path = paths.bytes(*excepted.iter().find(is_near).unwrap_or(top));
    Err(refusal("cannot leave out", &path, "a rename or a link ties it to the other changes"))
}

fn with_partners(
    comparison: &Comparison,
    paths: &Paths,
    mut pending: Vec<PathId>,
) -> Result<Selection> {
    if pending.contains(&ROOT) {
        return Ok(Selection { tops: vec![ROOT], has: vec![true; paths.count()] });
    }
    // The two ends of a move go together, as do the names of one file.
    let (mut partners, mut first_names) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    let mut tie = |one, other| {
        partners.entry(one).or_default().push(other);
        partners.entry(other).or_default().push(one);
    };
    comparison.ties.iter().for_each(|&(path, origin)| tie(path, origin));
    for (item, new) in comparison.items.iter().filter_map(|item| Some((item, item.new.as_ref()?))) {
        let first = *first_names.entry(new.ino).or_insert(item.path);
        let is_remade = item.is_dir() && item.was_dir() && !item.is_in_place() && !item.is_merged();
        for other in
            new.source.into_iter().chain([first]).filter(|&other| other != item.path || is_remade)
        {
            tie(item.path, other);
        }
    }

    let mut by_parent: Vec<_> = (1..paths.count() as PathId).collect();
    by_parent.sort_by_key(|&path| paths.parent(path));
    let mut has = vec![false; paths.count()];
    while let Some(path) = pending.pop() {
        if !std::mem::replace(&mut has[path as usize], true) {
            let rest = &by_parent[by_parent.partition_point(|&other| paths.parent(other) < path)..];
            pending.extend(rest.iter().take_while(|&&other| paths.parent(other) == path));
            pending.extend(partners.get(&path).into_iter().flatten());
        }
    }
    let is_top = |&path: &PathId| has[path as usize] && !has[paths.parent(path) as usize];
    let tops: Vec<_> = (1..paths.count() as PathId).filter(is_top).collect();
    let tied =
        paths.derive(None, |above, path| above.or(partners.contains_key(&path).then_some(path)));
    match tops.iter().find_map(|&top| Some((top, tied[paths.parent(top) as usize]?))) {
        Some((top, above)) => {
            let above = paths.bytes(above).escape_ascii().to_string();
            let reason =
                format!("\"{above}\" was renamed or replaced, so it has to be applied whole");
            Err(refusal("cannot apply", &paths.bytes(top), reason))
        }
        None => Ok(Selection { tops, has }),
    }
}
