//! A back end for tests whose nodes depend on the caller, as those of /proc do.

use lightfoot::backend::{
    Attributes, Call, CallerText, Found, Inode, Jump, Lease, Link, Lookup, Privacy,
};
use lightfoot::{Backend, FileType, OpenFlags, Result};

pub const OWNER: u32 = 1000;

/// Every directory has all of the special names, and any other name is a directory.
pub struct Special(pub Jump);

/// Too strictly aligned to be stored inline.
#[repr(align(64))]
pub struct Aligned(u8);

impl Backend for Special {
    type Node = Aligned;
    type File = ();

    fn root(&self) -> Found<Aligned> {
        Found::new(Aligned(7), Attributes::new(1, FileType::Directory, 0o555), Lease::FOREVER)
    }

    fn lookup(&self, _: &Call, dir: Inode<Aligned>, name: &[u8]) -> Result<Lookup<Aligned>> {
        assert_eq!((dir.0, std::ptr::from_ref(dir.get()).addr() % 64), (7, 0));
        let (link, privacy) = match name {
            b"self" => (Some(Link::Caller(CallerText::Process)), Privacy::Public),
            b"thread-self" => (Some(Link::Caller(CallerText::Thread)), Privacy::Public),
            b"jump" => (Some(Link::Jump(self.0.clone())), Privacy::Public),
            b"own-jump" => (Some(Link::Jump(self.0.clone())), Privacy::OwnerOnly),
            b"empty" => (Some(Link::Text(Vec::new())), Privacy::Public),
            b"closed" => (None, Privacy::OwnerOnly),
            b"hidden" => (None, Privacy::Hidden),
            _ => (None, Privacy::Public),
        };
        let ino = name
            .iter()
            .fold(dir.metadata().ino(), |ino, &byte| ino.wrapping_mul(257) ^ u64::from(byte));
        let file_type = if link.is_some() { FileType::Symlink } else { FileType::Directory };
        let mut attributes = Attributes::new(ino, file_type, 0o777);
        (attributes.uid, attributes.gid, attributes.privacy) = (OWNER, OWNER, privacy);
        Ok(Lookup::Found(
            link.into_iter().fold(Found::new(Aligned(7), attributes, Lease::FOREVER), Found::link),
        ))
    }

    fn open(&self, _: &Call, _: Inode<Aligned>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Call, _: Inode<Aligned>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        Ok(0)
    }
}
