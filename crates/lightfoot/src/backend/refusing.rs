//! Takes the place of a back end that cannot be used, where the call that finds this out cannot fail.

use super::{Attributes, Backend, Call, Found, Inode, Lease, Lookup};
use crate::types::{Error, FileType, OpenFlags, Result};

/// An empty directory in which every lookup and every open fails with this error.
pub(crate) struct Refusing(pub(crate) Error);

impl Backend for Refusing {
    type Node = ();
    type File = ();

    fn root(&self) -> Found<()> {
        Found::new((), Attributes::new(1, FileType::Directory, 0o755), Lease::FOREVER)
    }

    fn lookup(&self, _: &Call, _: Inode<()>, _: &[u8]) -> Result<Lookup<()>> {
        Err(self.0.clone())
    }

    fn open(&self, _: &Call, _: Inode<()>, _: OpenFlags) -> Result<()> {
        Err(self.0.clone())
    }

    fn read(&self, _: &Call, _: Inode<()>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        Err(self.0.clone())
    }
}
