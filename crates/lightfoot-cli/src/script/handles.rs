//! A script's named handles, and the locations that start from them.
//!
//! The library knows nothing of these names, so `EBADF` for an unknown one is decided here.

use std::collections::BTreeMap;

use lightfoot::{Errno, File, Location, Resolve, Result, Task};

use super::call::PathArg;

/// Linux refuses a path of this many bytes before it looks at the descriptor.
const PATH_MAX: usize = 4096;

#[derive(Default)]
pub struct Handles(BTreeMap<String, File>);

impl Handles {
    pub fn get(&self, name: &str) -> Result<&File> {
        self.0.get(name).ok_or_else(|| Errno::EBADF.into())
    }

    /// The file, for one call that `task` makes. Dropping it is no close.
    pub fn lend(&self, name: &str, task: &Task) -> Result<File> {
        Ok(self.get(name)?.used_by(task).keeping_process_locks())
    }

    /// Gives a name to a file, or to none, and returns the file that had it.
    pub fn replace(&mut self, name: &str, file: Option<File>) -> Option<File> {
        match file {
            Some(file) => self.0.insert(name.to_owned(), file),
            None => self.0.remove(name),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// The copies that a forked process starts with.
    pub fn inherited_by(&self, child: &Task) -> Self {
        Self(self.0.iter().map(|(name, file)| (name.clone(), file.used_by(child))).collect())
    }

    /// Makes a call on one path argument.
    pub fn at<T>(&self, arg: &PathArg, call: impl FnOnce(Location) -> Result<T>) -> Result<T> {
        self.at_each([arg], Resolve::empty(), |[location]| call(location))
    }

    /// Makes a call on several path arguments.
    ///
    /// Linux notices a bad descriptor only as it starts to walk from it, so bad flags, or the other
    /// path of a `rename`, can fail first. To keep that order without repeating its rules, the
    /// call is made with a location that fails at the same moment, with `EXDEV`.
    pub fn at_each<const N: usize, T>(
        &self,
        args: [&PathArg; N],
        resolve: Resolve,
        call: impl FnOnce([Location; N]) -> Result<T>,
    ) -> Result<T> {
        let locations = args.map(|arg| self.locate(arg, resolve));
        let unknown = locations.iter().any(Option::is_none);
        // If the script has asked for `BENEATH` together with `IN_ROOT`, that invalid pair is kept,
        // so that the call fails as it does on Linux.
        let scope = if resolve.contains(Resolve::BENEATH) { resolve } else { Resolve::BENEATH };
        let failing = Location::new("/").resolve(scope);
        match call(locations.map(|location| location.unwrap_or(failing))) {
            Err(error) if unknown && error.errno() == Errno::EXDEV => Err(Errno::EBADF.into()),
            outcome => outcome,
        }
    }

    /// `None` if the walk would have to start from an unknown handle.
    fn locate<'a>(&'a self, arg: &'a PathArg, resolve: Resolve) -> Option<Location<'a>> {
        let path = &arg.path[..];
        let from_root = path.starts_with(b"/") && !resolve.contains(Resolve::IN_ROOT);
        let never_walked = path.is_empty() || path.len() >= PATH_MAX;
        let location = match arg.start.map(|name| self.0.get(name)) {
            Some(Some(file)) => file.at(path),
            Some(None) if !from_root && !never_walked => return None,
            _ => Location::new(path),
        };
        Some(location.resolve(resolve))
    }
}
