//! Which changes have to be applied along with those that were asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::compare::Comparison;
use super::plan::located;
use crate::fs::overlay::patterns::ancestors;
use crate::types::{Errno, Error, Result};

/// Paths, each standing for all that is below it too. None is below another.
pub(super) struct Selection(pub(super) BTreeSet<Vec<u8>>);

impl Selection {
    pub(super) fn has(&self, path: &[u8]) -> bool {
        [path, b""].into_iter().chain(ancestors(path)).any(|path| self.0.contains(path))
    }
}

fn cleaned(path: &[u8]) -> Result<Vec<u8>> {
    let names: Vec<_> =
        path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
    if names.contains(&&b".."[..]) {
        return Err(located(
            "cannot apply",
            path,
            Error::with_reason(Errno::EINVAL, "it has a `..`"),
        ));
    }
    Ok(names.join(&b'/'))
}

pub(super) fn select(comparison: &Comparison, paths: &[Vec<u8>]) -> Result<Selection> {
    let mut pending = paths.iter().map(|path| cleaned(path)).collect::<Result<Vec<_>>>()?;
    if paths.is_empty() || pending.contains(&Vec::new()) {
        return Ok(Selection([Vec::new()].into()));
    }
    // The two ends of a move go together, as do the names of one file.
    let (mut partners, mut first_names) = (BTreeMap::<&[u8], Vec<&[u8]>>::new(), HashMap::new());
    let mut tie = |one, other| {
        partners.entry(one).or_default().push(other);
        partners.entry(other).or_default().push(one);
    };
    comparison.ties.iter().for_each(|(path, origin)| tie(path, origin));
    for (item, new) in comparison.items.iter().filter_map(|item| Some((item, item.new.as_ref()?))) {
        let first = *first_names.entry(new.ino()).or_insert(&item.path);
        let is_remade = item.is_dir() && item.was_dir() && !item.is_in_place();
        for other in
            item.source.iter().chain([first]).filter(|&other| *other != item.path || is_remade)
        {
            tie(&item.path, other);
        }
    }
    let mut all = Selection(BTreeSet::new());
    while let Some(path) = pending.pop() {
        if !all.has(&path) {
            let prefix = [&path[..], b"/"].concat();
            let below =
                partners.range(&prefix[..]..).take_while(|below| below.0.starts_with(&prefix));
            let others = below.map(|below| below.1).chain(partners.get(&path[..])).flatten();
            pending.extend(others.map(|other| other.to_vec()));
            all.0.insert(path);
        }
    }
    let tops = all.0.iter().filter(|path| !ancestors(path).any(|above| all.0.contains(above)));
    let tops = Selection(tops.cloned().collect());
    for path in &tops.0 {
        if let Some(above) = ancestors(path).filter(|above| partners.contains_key(above)).last() {
            let reason = format!(
                "\"{}\" was renamed or replaced, so it has to be applied whole",
                above.escape_ascii()
            );
            return Err(located("cannot apply", path, Error::with_reason(Errno::EINVAL, reason)));
        }
    }
    Ok(tops)
}
