//! The IOCTL requests behind `lsattr` and `chattr`.
//!
//! The kernel checks the caller's right to change a flag, but does not keep the flags. Lightfoot
//! enforces them, when it gets the request that a flag forbids.

use fuser::StatxAttributes;
use lightfoot::{Errno, FileFlags, Metadata, Result};

use super::Server;
use crate::caller::Caller;

const GETFLAGS: u32 = libc::FS_IOC_GETFLAGS as u32;
const SETFLAGS: u32 = libc::FS_IOC_SETFLAGS as u32;
/// A `struct fsxattr` begins with the flags. The rest is about extents and project quotas.
type FsXattr = [u32; 7];
const FSGETXATTR: u32 = libc::_IOR::<FsXattr>(b'X' as u32, 31) as u32;
const FSSETXATTR: u32 = libc::_IOW::<FsXattr>(b'X' as u32, 32) as u32;

/// A flag's bit in one of the kernel's interfaces.
type Encoding = [(FileFlags, u32); 3];

/// `FS_IMMUTABLE_FL` and the rest. `STATX_ATTR_IMMUTABLE` and the rest have the same values.
const INODE_FLAGS: Encoding =
    [(FileFlags::IMMUTABLE, 0x10), (FileFlags::APPEND, 0x20), (FileFlags::NODUMP, 0x40)];
/// `FS_XFLAG_IMMUTABLE` and the rest.
const XFLAGS: Encoding =
    [(FileFlags::IMMUTABLE, 0x08), (FileFlags::APPEND, 0x10), (FileFlags::NODUMP, 0x80)];

fn encode(flags: FileFlags, encoding: Encoding) -> u32 {
    encoding.iter().filter(|(flag, _)| flags.contains(*flag)).map(|(_, bit)| bit).sum()
}

/// Anything that lightfoot cannot keep is EOPNOTSUPP, as on Linux's tmpfs.
fn decode(argument: &[u8], encoding: Encoding) -> Result<FileFlags> {
    let (bits, rest) = argument.split_first_chunk().ok_or(Errno::EINVAL)?;
    let bits = u32::from_ne_bytes(*bits);
    let known = encoding.iter().filter(|(_, bit)| bits & bit != 0);
    let flags = known.fold(FileFlags::empty(), |flags, (flag, _)| flags | *flag);
    let is_all_kept = encode(flags, encoding) == bits && rest.iter().all(|&byte| byte == 0);
    if is_all_kept { Ok(flags) } else { Err(Errno::EOPNOTSUPP.into()) }
}

pub(super) fn statx_attributes(flags: FileFlags) -> StatxAttributes {
    StatxAttributes::from_bits_truncate(encode(flags, INODE_FLAGS).into())
}

/// Linux before 5.13 passes the request on unchecked. It does not say whether the caller is privileged, so only
/// root is taken to be.
fn check_caller(file: &Metadata, flags: FileFlags, caller: Caller) -> Result<()> {
    let keeps = |flag| flags.contains(flag) == file.flags().contains(flag);
    let is_allowed = caller.uid == Some(0)
        || caller.uid == Some(file.uid())
            && keeps(FileFlags::IMMUTABLE)
            && keeps(FileFlags::APPEND);
    if is_allowed { Ok(()) } else { Err(Errno::EPERM.into()) }
}

impl Server {
    /// Returns the `out_size` bytes that the kernel expects.
    pub(crate) fn ioctl(
        &self,
        id: u64,
        command: u32,
        argument: &[u8],
        out_size: usize,
        caller: Caller,
    ) -> Result<Vec<u8>> {
        let encoding = match command {
            GETFLAGS | SETFLAGS => INODE_FLAGS,
            FSGETXATTR | FSSETXATTR => XFLAGS,
            _ => return Err(Errno::ENOTTY.into()),
        };
        let handle = self.nodes.handle(id)?;
        if matches!(command, SETFLAGS | FSSETXATTR) {
            let flags = decode(argument, encoding)?;
            check_caller(&self.task.metadata(&handle)?, flags, caller)?;
            self.task.set_file_flags(&handle, flags)?;
            // The kernel does not expect an ioctl to change the ctime.
            self.invalidator.invalidate_attributes(id);
            return Ok(Vec::new());
        }
        let mut out = encode(self.task.metadata(&handle)?.flags(), encoding).to_ne_bytes().to_vec();
        out.resize(out_size, 0);
        Ok(out)
    }
}
