//! Passing on the changes that a watched lower tree reports.

use super::MergedFs;
use super::path::join;
use super::state::State;

impl MergedFs {
    /// The lower tree has forgotten `path` already.
    pub(super) fn follow(&self, path: &[u8], subtree: bool) {
        self.origins.lock().clear();
        if subtree {
            self.merge_all_new_dirs();
        } else {
            self.merge_new_dirs(|state| Vec::from_iter(state.entry_key_of(path)));
        }
        // Nothing can have been moved out of a directory that has no record, so these show all of it.
        let shown = self.state.read().shown_at(path);
        match shown {
            Some(paths) => paths.iter().for_each(|path| self.recall.path(path, subtree)),
            None => self.recall.everything(),
        }
    }
}

impl State {
    /// The overlay's paths that may show a lower one: its name, and where it has been moved. `None`
    /// if it has been given more names, or is a recorded directory, which lends its leases to all in it.
    fn shown_at(&self, path: &[u8]) -> Option<Vec<Vec<u8>>> {
        let (mut at, mut names) = (self.settings.root, path.split(|&byte| byte == b'/'));
        let mut paths = Vec::new();
        while let Some(name) = names.next().filter(|name| !name.is_empty()) {
            let origin = self.entry(at, name).and_then(|entry| entry.origin);
            if origin.is_none() || names.clone().next().is_none() {
                let named = join(&self.location(at).ok()?, name);
                paths.push(names.by_ref().fold(named, |path, name| join(&path, name)));
            }
            let Some(origin) = origin else { return Some(paths) };
            at = origin;
        }
        let attributes = &self.record(at)?.attributes;
        paths.push(self.location(at).ok()?);
        paths.dedup();
        (!attributes.file_type.is_dir() && attributes.nlink <= 1).then_some(paths)
    }
}
