//! The flags that FreeBSD's `chflags` sets, and how they show as Linux's.
//!
//! FreeBSD has most flags twice: one that the file's owner may change, and a system flag that only root may.

use lightfoot::FileFlags;

const USER_NODUMP: u32 = 0x1;
const USER_IMMUTABLE: u32 = 0x2;
const USER_APPEND: u32 = 0x4;
const USER_NOUNLINK: u32 = 0x10;
const SYSTEM_IMMUTABLE: u32 = 0x2_0000;
const SYSTEM_APPEND: u32 = 0x4_0000;
const SYSTEM_NOUNLINK: u32 = 0x10_0000;
const SNAPSHOT: u32 = 0x20_0000;

/// Each of Linux's flags, the bits that show as that flag, and the bit that setting it sets. On Linux only root
/// may clear the first two, so they become system flags.
const MEANINGS: [(FileFlags, u32, u32); 3] = [
    (FileFlags::IMMUTABLE, USER_IMMUTABLE | SYSTEM_IMMUTABLE | SNAPSHOT, SYSTEM_IMMUTABLE),
    (FileFlags::APPEND, USER_APPEND | SYSTEM_APPEND, SYSTEM_APPEND),
    (FileFlags::NODUMP, USER_NODUMP, USER_NODUMP),
];

/// An inode's `di_flags`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flags(pub(super) u32);

impl Flags {
    pub(crate) fn shown(self) -> FileFlags {
        let set = MEANINGS.into_iter().filter(|(_, bits, _)| self.0 & bits != 0);
        set.fold(FileFlags::empty(), |all, (flag, ..)| all | flag)
    }

    /// The least change that makes these flags show as `wanted`.
    pub(crate) fn showing(self, wanted: FileFlags) -> Flags {
        Flags(MEANINGS.into_iter().fold(self.0, |all, (flag, bits, new_bit)| {
            match (wanted.contains(flag), all & bits != 0) {
                (false, _) => all & !bits,
                (true, false) => all | new_bit,
                (true, true) => all,
            }
        }))
    }

    /// Whether the file may not be removed or renamed. Linux has no such flag.
    pub(crate) fn forbid_unlink(self) -> bool {
        self.0 & (USER_NOUNLINK | SYSTEM_NOUNLINK) != 0
    }

    pub(crate) fn is_snapshot(self) -> bool {
        self.0 & SNAPSHOT != 0
    }
}
