//! Which changes have to be applied along with those that were asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Apply;
use super::compare::Comparison;
use crate::fs::overlay::path::{ancestors, is_within, located, tidied, upwards};
use crate::types::{Errno, Error, Result};

/// Paths, each standing for all that is below it too. None is below another.
pub(super) struct Selection(pub(super) BTreeSet<Vec<u8>>);

impl Selection {
    pub(super) fn has(&self, path: &[u8]) -> bool {
        upwards(path).any(|path| self.0.contains(path))
    }
}

fn refusal(path: &[u8], reason: String) -> Error {
    located("cannot apply", path, Error::with_reason(Errno::EINVAL, reason))
}

fn cleaned(paths: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    match paths.iter().find(|path| path.split(|&byte| byte == b'/').any(|name| name == b"..")) {
        Some(path) => Err(refusal(path, "it has a `..`".into())),
        None => Ok(paths.iter().map(|path| tidied(path)).collect()),
    }
}

pub(super) fn select(comparison: &Comparison, options: &Apply) -> Result<Selection> {
    let (mut asked, excepted) = (cleaned(&options.paths)?, cleaned(&options.excepted)?);
    asked.extend(asked.is_empty().then(Vec::new));
    let touched = |path: &[u8]| {
        excepted.iter().find(|other| is_within(path, other) || is_within(other, path))
    };
    // A path with an exception in it stands for the other changes there.
    let (wide, mut paths): (Vec<_>, _) =
        asked.into_iter().partition(|path| touched(path).is_some());
    let wide = Selection(wide.into_iter().collect());
    let changed = comparison.items.iter().map(|item| &item.path);
    paths.extend(changed.filter(|path| wide.has(path) && touched(path).is_none()).cloned());

    let selection = with_partners(comparison, paths)?;
    match selection.0.iter().find_map(|path| touched(path)) {
        Some(path) => {
            let reason = "a rename or a link ties it to the other changes";
            Err(located("cannot leave out", path, Error::with_reason(Errno::EINVAL, reason)))
        }
        None => Ok(selection),
    }
}

fn with_partners(comparison: &Comparison, mut pending: Vec<Vec<u8>>) -> Result<Selection> {
    if pending.contains(&Vec::new()) {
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
        let is_remade = item.is_dir() && item.was_dir() && !item.is_in_place() && !item.is_merged();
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
            return Err(refusal(path, reason));
        }
    }
    Ok(tops)
}
