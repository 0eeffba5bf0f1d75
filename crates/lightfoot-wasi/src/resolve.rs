//! Where a guest's path leads.
//!
//! Every path is first walked with `Resolve::BENEATH`, which fails with EXDEV at a `..` that leaves the directory and at
//! an absolute symlink. Only then is the path gone through here, to tell those two apart. What follows an absolute
//! symlink is walked with `Resolve::IN_ROOT` from the pre-opened directory. So it is always lightfoot's own walk that
//! confines a call, and a rename between the two attempts cannot lead out.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Handle, Location, Resolve, Result};

use crate::descriptor::Descriptor;

/// Linux's `MAXSYMLINKS`.
const MAX_SYMLINKS: u32 = 40;
const PATH_MAX: usize = 4096;

/// What a call does if the last name in its path is a symlink.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Last {
    Follow,
    /// It is followed only if the path ends in a slash.
    NoFollow,
    /// The call makes or removes that name, so it is never followed.
    Name,
}

impl Last {
    #[inline]
    pub(crate) fn following(follows: bool) -> Last {
        if follows { Last::Follow } else { Last::NoFollow }
    }
}

/// A path that starts again at a pre-opened directory.
struct Restart {
    root: Handle,
    path: Vec<u8>,
}

impl Restart {
    fn location(&self, last: Last) -> Location<'_> {
        self.root.at(&self.path).resolve(Resolve::IN_ROOT).follow(last == Last::Follow)
    }
}

impl Descriptor {
    #[inline]
    fn beneath<'a>(&'a self, path: &'a [u8], last: Last) -> Location<'a> {
        self.file.at(path).resolve(Resolve::BENEATH).follow(last == Last::Follow)
    }

    pub(crate) fn allows_absolute_symlinks(&self) -> bool {
        self.guest.allows_absolute_symlinks.load(Relaxed)
    }

    /// Makes a call on `path`. EPERM if that leads out.
    #[inline(always)]
    pub(crate) fn at<R>(
        &self,
        path: &[u8],
        last: Last,
        call: impl Fn(Location) -> Result<R>,
    ) -> Result<R> {
        match call(self.beneath(path, last)) {
            Err(error) if error == Errno::EXDEV => self.at_restart(path, last, &call),
            Err(_) if last == Last::Name && self.names_the_outside(path) => {
                Err(Errno::EPERM.into())
            }
            result => result,
        }
    }

    /// Whether `path` ends in a `..` that leads out. Linux fails to make or remove such a name without going there.
    #[cold]
    fn names_the_outside(&self, path: &[u8]) -> bool {
        path.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) == Some(b"..")
            && self.leads_out(path, Last::Name)
    }

    pub(crate) fn leads_out(&self, path: &[u8], last: Last) -> bool {
        self.restart(path, last).is_err_and(|error| error == Errno::EPERM)
    }

    #[cold]
    fn at_restart<R>(
        &self,
        path: &[u8],
        last: Last,
        call: &dyn Fn(Location) -> Result<R>,
    ) -> Result<R> {
        let restart = self.allows_absolute_symlinks().then(|| self.restart(path, last));
        let restart = restart.transpose()?.flatten().ok_or(Errno::EPERM)?;
        call(restart.location(last))
            .map_err(|error| if error == Errno::EXDEV { Errno::EPERM.into() } else { error })
    }

    /// Makes a call on `from`, and on the name `to` in `dir`. Here EXDEV may also mean that they are on different mounts.
    /// That must stay EXDEV, so that the guest falls back to copying.
    pub(crate) fn at_both(
        &self,
        (from, last): (&[u8], Last),
        (dir, to): (&Descriptor, &[u8]),
        call: impl Fn(Location, Location) -> Result<()>,
    ) -> Result<()> {
        let ends = [self.beneath(from, last), dir.beneath(to, Last::Name)];
        match call(ends[0], ends[1]) {
            Err(error) if error == Errno::EXDEV => {
                match (self.restart(from, last)?, dir.restart(to, Last::Name)?) {
                    (None, None) => Err(error),
                    (from, to) => call(
                        from.as_ref().map_or(ends[0], |from| from.location(last)),
                        to.as_ref().map_or(ends[1], |to| to.location(Last::Name)),
                    ),
                }
            }
            Err(_) if self.names_the_outside(from) || dir.names_the_outside(to) => {
                Err(Errno::EPERM.into())
            }
            result => result,
        }
    }

    /// Goes through `path` as far as its first absolute symlink. `None` if it has none, and EPERM if it leads out.
    fn restart(&self, path: &[u8], last: Last) -> Result<Option<Restart>> {
        if path.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        } else if path.starts_with(b"/") {
            return Err(Errno::EPERM.into());
        }
        let (task, mut dirs) = (&self.guest.task, vec![self.file.handle()]);
        let (mut path, mut start, mut symlinks) = (path.to_vec(), 0, 0);
        while start < path.len() {
            let name = path[start..].split(|&byte| byte == b'/').next().unwrap_or_default();
            let rest = &path[start + name.len()..];
            start += name.len() + 1;
            let is_kept = match last {
                Last::Follow => false,
                Last::NoFollow => rest.is_empty(),
                Last::Name => rest.iter().all(|&byte| byte == b'/'),
            };
            match name {
                b"" | b"." => {}
                b".." if dirs.len() == 1 => return Err(Errno::EPERM.into()),
                b".." => drop(dirs.pop()),
                _ if is_kept => {}
                _ => {
                    let next = task.handle(dirs[dirs.len() - 1].at(name).follow(false))?;
                    if !next.file_type().is_symlink() {
                        dirs.push(next);
                        continue;
                    }
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Errno::ELOOP.into());
                    }
                    let target = task.read_link(&next)?.into_os_string().into_encoded_bytes();
                    (path, start) = ([&target, rest].concat(), 0);
                    if path.starts_with(b"/") {
                        return self.restart_at_root(path).map(Some);
                    }
                }
            }
        }
        Ok(None)
    }

    fn restart_at_root(&self, path: Vec<u8>) -> Result<Restart> {
        if !self.allows_absolute_symlinks() {
            return Err(Errno::EPERM.into());
        }
        let roots = self.guest.roots.read().unwrap_or_else(PoisonError::into_inner);
        Ok(Restart { root: roots[self.root as usize].clone(), path })
    }
}
