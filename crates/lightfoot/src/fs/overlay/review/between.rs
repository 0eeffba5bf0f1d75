//! Comparing two overlays that no longer change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::diff::{Change, MAX_LISTED_PATH, Version, sort_by_path};
use crate::api::File;
use crate::fs::overlay::path::join;
use crate::fs::overlay::store::Name;
use crate::fs::overlay::view::{MergedDir, MergedFile, MergedFs, MergedView};
use crate::types::{AclKind, Attributes, Errno, FileType, Result, Whence};

const COMPARED_AT_ONCE: u64 = 64 << 10;

/// What each of the two has at one path. A directory comes ready to be searched.
type Pair = [Option<(MergedFile, Option<MergedDir>)>; 2];

fn entered(
    view: MergedView,
    at: Option<(&MergedDir, &[u8])>,
    file: Option<MergedFile>,
) -> Result<Option<(MergedFile, Option<MergedDir>)>> {
    let Some(file) = file else { return Ok(None) };
    let dir = file.attributes.file_type.is_dir().then(|| view.enter(at, &file)).transpose()?;
    Ok(Some((file, dir)))
}

pub(crate) fn changes_between(sides: [&Arc<MergedFs>; 2]) -> Result<Vec<Change>> {
    // Copies, because both sides may be one, whose lock cannot be taken twice.
    let states = sides.map(|fs| fs.store().state().clone());
    let views = [0, 1].map(|side| sides[side].view_of(&states[side]));
    // A directory without a record can still differ: a change to a lower file shows under its other names too.
    let skips_none = states[0].settings().patterns != states[1].settings().patterns
        || states.iter().flat_map(|state| state.records()).any(|r| r.1.had_several_names());
    let root = |view: MergedView| entered(view, None, view.recorded(view.state().root(), false)?.0);
    let (mut pending, mut changes) =
        (vec![(Vec::new(), [root(views[0])?, root(views[1])?])], Vec::new());
    while let Some((path, pair)) = pending.pop() {
        if path.len() > MAX_LISTED_PATH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let version =
            |side: usize| Some(Version::frozen(sides[side], views[side], &pair[side].as_ref()?.0));
        match &pair {
            [Some((old, old_dir)), Some((new, new_dir))]
                if old_dir.is_some() == new_dir.is_some() =>
            {
                let is_untouched =
                    !old.is_recorded && !new.is_recorded && is_one_original(old, new);
                if is_untouched && !skips_none {
                    continue;
                }
                let xattrs = [views[0].xattrs(old)?, views[1].xattrs(new)?];
                if xattrs[0] != xattrs[1] || !is_alike(views, old, new)? {
                    let acls = xattrs.map(|mut all| {
                        all.retain(|xattr| AclKind::from_xattr_name(&xattr.0).is_some());
                        all
                    });
                    let flags =
                        Some(new.attributes.flags).filter(|&flags| flags != old.attributes.flags);
                    changes.push(
                        Change::new(&path, version(0), version(1))
                            .with_restrictions(acls[0] != acls[1], flags),
                    );
                }
            }
            _ => {
                changes.extend(version(0).map(|old| Change::new(&path, Some(old), None)));
                changes.extend(version(1).map(|new| Change::new(&path, None, Some(new))));
            }
        }
        pending.extend(
            children(views, &pair)?.into_iter().map(|(name, pair)| (join(&path, &name), pair)),
        );
    }
    sort_by_path(&mut changes);
    Ok(changes)
}

fn is_one_original(old: &MergedFile, new: &MergedFile) -> bool {
    let originals = old.original.as_ref().zip(new.original.as_ref());
    originals.is_some_and(|(old, new)| old.handle.is_same_file(&new.handle))
}

fn children(views: [MergedView; 2], pair: &Pair) -> Result<BTreeMap<Name, Pair>> {
    let mut all = BTreeMap::<Name, Pair>::new();
    for (side, view) in views.into_iter().enumerate() {
        let Some((_, Some(dir))) = &pair[side] else { continue };
        for listed in view.names(dir)? {
            let file = entered(
                view,
                Some((dir, &listed.name)),
                view.find(dir, &listed.name, false)?.0.found(),
            )?;
            all.entry(listed.name).or_default()[side] = file;
        }
    }
    Ok(all)
}

/// Whether both have the same attributes and contents. Extended attributes are left to the caller.
fn is_alike(views: [MergedView; 2], old: &MergedFile, new: &MergedFile) -> Result<bool> {
    let compared =
        |own: &Attributes| (own.file_type, own.mode, own.uid, own.gid, own.rdev, own.flags);
    if compared(&old.attributes) != compared(&new.attributes) {
        return Ok(false);
    }
    match old.attributes.file_type {
        FileType::Symlink => Ok(views[0].link_target(old)? == views[1].link_target(new)?),
        FileType::File if old.attributes.size != new.attributes.size => Ok(false),
        FileType::File if is_one_data_file(views, old, new) => Ok(true),
        FileType::File => has_same_data([views[0].open_data(old)?, views[1].open_data(new)?]),
        _ => Ok(true),
    }
}

/// Two states of one directory of changes each open its data files for themselves.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn is_one_data_file(views: [MergedView; 2], old: &MergedFile, new: &MergedFile) -> bool {
    #[cfg(target_os = "linux")]
    {
        let [old, new] = [(views[0], old), (views[1], new)]
            .map(|(view, file)| Some((view.store().upper_dir()?.path(), view.record(file)?.data?)));
        old.is_some() && old == new
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// Both files have the same length. What is a hole in both is not read.
fn has_same_data(files: [File; 2]) -> Result<bool> {
    if files[0].handle().is_same_file(&files[1].handle()) {
        return Ok(true);
    }
    let (len, mut offset) = (files[0].metadata()?.len(), 0);
    let next_data = |file: &File, offset: u64| file.seek_to(offset as i64, Whence::Data).ok();
    while let Some(start) = files.iter().filter_map(|file| next_data(file, offset)).min() {
        offset = len.min(start + COMPARED_AT_ONCE);
        let mut parts = [(); 2].map(|()| vec![0; (offset - start) as usize]);
        for (file, part) in files.iter().zip(&mut parts) {
            file.read_exact_at(part, start)?;
        }
        if parts[0] != parts[1] {
            return Ok(false);
        }
    }
    Ok(true)
}
