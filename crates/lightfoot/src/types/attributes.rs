//! A file's attributes: as a back end states them, and packed as a node stores them.

use super::Timestamp;

/// What kind of thing a name leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum FileType {
    /// A named pipe.
    Fifo = 0o01,
    /// A character device.
    CharDevice = 0o02,
    /// A directory.
    Directory = 0o04,
    /// A block device.
    BlockDevice = 0o06,
    /// A regular file.
    File = 0o10,
    /// A symbolic link.
    Symlink = 0o12,
    /// A Unix socket.
    Socket = 0o14,
}

impl FileType {
    /// The type in the `S_IFMT` bits of `mode`, if they name one.
    #[inline]
    pub const fn from_mode(mode: u32) -> Option<FileType> {
        Some(match (mode >> 12) & 0o17 {
            0o01 => FileType::Fifo,
            0o02 => FileType::CharDevice,
            0o04 => FileType::Directory,
            0o06 => FileType::BlockDevice,
            0o10 => FileType::File,
            0o12 => FileType::Symlink,
            0o14 => FileType::Socket,
            _ => return None,
        })
    }

    /// This type's `S_IFMT` bits.
    #[inline]
    pub const fn to_mode(self) -> u32 {
        (self as u32) << 12
    }

    /// Whether it is a directory.
    #[inline]
    pub const fn is_dir(self) -> bool {
        matches!(self, FileType::Directory)
    }

    /// Whether it is a regular file.
    #[inline]
    pub const fn is_file(self) -> bool {
        matches!(self, FileType::File)
    }

    /// Whether it is a symbolic link.
    #[inline]
    pub const fn is_symlink(self) -> bool {
        matches!(self, FileType::Symlink)
    }

    pub(crate) const fn is_device(self) -> bool {
        matches!(self, FileType::CharDevice | FileType::BlockDevice)
    }
}

/// A check on top of the mode bits, as Linux makes on a process's files in `/proc`.
///
/// A caller passes if it is privileged, or if it has the node's user and group and the owner is not
/// privileged. Each variant says what happens to other callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Privacy {
    /// The mode bits decide alone.
    #[default]
    Public,
    /// They can read its attributes, but opening, searching, reading or following it is EACCES.
    OwnerOnly,
    /// As `OwnerOnly`, but the error is EPERM.
    Forbidden,
    /// Looking it up is ENOENT.
    Hidden,
}

/// A node's attributes, as a back end states them. Start from [`Attributes::new`], and set the rest:
///
/// ```
/// use lightfoot::FileType;
/// use lightfoot::backend::Attributes;
///
/// let mut attributes = Attributes::new(7, FileType::File, 0o644);
/// attributes.size = 12;
/// attributes.modified = std::time::SystemTime::now().into();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The inode number.
    pub ino: u64,
    /// The type, which never changes.
    pub file_type: FileType,
    /// The permission, set-id and sticky bits.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The number of names. Zero means that the node is gone for good.
    pub nlink: u32,
    /// The length in bytes.
    pub size: u64,
    /// The space taken, in units of 512 bytes. Always zero for a device.
    pub blocks: u64,
    /// A device's number. Always zero for anything else.
    pub rdev: u64,
    /// When it was last read.
    pub accessed: Timestamp,
    /// When its contents last changed.
    pub modified: Timestamp,
    /// When its contents or attributes last changed.
    pub changed: Timestamp,
    /// When it was made, if that is known.
    pub created: Option<Timestamp>,
    /// Who else may see and use it.
    pub privacy: Privacy,
    /// Whether the owner is privileged. If so, a caller with the same ids does not pass the
    /// [`Privacy`] check unless it is privileged too.
    pub has_privileged_owner: bool,
}

impl Attributes {
    /// An empty node with one name, owned by root, with every time at the epoch.
    #[inline(always)]
    pub fn new(ino: u64, file_type: FileType, mode: u32) -> Attributes {
        Attributes {
            ino,
            file_type,
            mode: mode & 0o7777,
            uid: 0,
            gid: 0,
            nlink: if file_type.is_dir() { 2 } else { 1 },
            size: 0,
            blocks: 0,
            rdev: 0,
            accessed: Timestamp::default(),
            modified: Timestamp::default(),
            changed: Timestamp::default(),
            created: None,
            privacy: Privacy::Public,
            has_privileged_owner: false,
        }
    }
}

/// [`Attributes`] in ten words, so that `stat` is a plain copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packed<const N: usize = 10>(pub(crate) [u64; N]);

/// The first two words, which are all that a permission check needs.
pub(crate) type Rights = Packed<2>;

/// The word with the type and mode in bits 0 to 15, the privacy in 16 to 31, and the link count
/// above.
const SUMMARY: usize = 0;
const OWNER: usize = 1;
const SIZE: usize = 2;
const BLOCKS_OR_RDEV: usize = 3;
const INO: usize = 4;
/// Users can set these two times to anything, so each has a whole word for its seconds.
const ACCESSED_SECONDS: usize = 5;
const MODIFIED_SECONDS: usize = 6;
const NANOSECONDS: usize = 7;
const CHANGED: usize = 8;
const CREATED: usize = 9;
const UNKNOWN_TIME: u64 = i64::MIN as u64;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl<const N: usize> Packed<N> {
    #[inline]
    pub(crate) fn file_type(&self) -> FileType {
        // Only `new` writes these bits, from a `FileType`.
        const TYPES: [FileType; 16] = {
            let (mut types, mut bits) = ([FileType::File; 16], 0);
            while bits < 16 {
                if let Some(file_type) = FileType::from_mode((bits as u32) << 12) {
                    types[bits] = file_type;
                }
                bits += 1;
            }
            types
        };
        TYPES[(self.0[SUMMARY] >> 12) as usize % 16]
    }

    #[inline]
    pub(crate) fn mode(&self) -> u32 {
        self.0[SUMMARY] as u32 & 0o7777
    }

    #[inline]
    pub(crate) fn privacy(&self) -> Privacy {
        match (self.0[SUMMARY] >> 16) as u8 {
            0 => Privacy::Public,
            1 => Privacy::OwnerOnly,
            2 => Privacy::Forbidden,
            _ => Privacy::Hidden,
        }
    }

    #[inline]
    pub(crate) fn has_privileged_owner(&self) -> bool {
        self.0[SUMMARY] & 1 << 24 != 0
    }

    #[inline]
    pub(crate) fn nlink(&self) -> u32 {
        (self.0[SUMMARY] >> 32) as u32
    }

    #[inline]
    pub(crate) fn uid(&self) -> u32 {
        self.0[OWNER] as u32
    }

    #[inline]
    pub(crate) fn gid(&self) -> u32 {
        (self.0[OWNER] >> 32) as u32
    }
}

impl Packed {
    pub(crate) const WORDS: usize = 10;
    /// The index of the word that [`Packed::is_searchable_by_all`] and [`Packed::is_public`] take.
    pub(crate) const SUMMARY: usize = SUMMARY;
    pub(crate) const INO: usize = INO;

    #[inline]
    pub(crate) fn is_searchable_by_all(summary: u64) -> bool {
        summary & 0xffff_0049 == 0o111
    }

    #[inline]
    pub(crate) fn is_public(summary: u64) -> bool {
        summary & 0xffff_0000 == 0
    }

    #[inline(always)]
    pub(crate) fn new(from: &Attributes) -> Packed {
        let mut words = [0; Packed::WORDS];
        let mode = from.file_type.to_mode() | from.mode & 0o7777;
        let is_guarded = from.has_privileged_owner && from.privacy != Privacy::Public;
        words[SUMMARY] =
            pair(mode | (from.privacy as u32) << 16 | u32::from(is_guarded) << 24, from.nlink);
        words[OWNER] = pair(from.uid, from.gid);
        words[SIZE] = from.size;
        words[BLOCKS_OR_RDEV] = if from.file_type.is_device() { from.rdev } else { from.blocks };
        words[INO] = from.ino;
        words[ACCESSED_SECONDS] = from.accessed.seconds() as u64;
        words[MODIFIED_SECONDS] = from.modified.seconds() as u64;
        words[NANOSECONDS] = pair(from.accessed.nanoseconds(), from.modified.nanoseconds());
        words[CHANGED] = from.changed.to_nanos() as u64;
        words[CREATED] = from.created.map_or(UNKNOWN_TIME, |time| time.to_nanos() as u64);
        Packed(words)
    }

    pub(crate) fn unpack(&self) -> Attributes {
        Attributes {
            ino: self.ino(),
            file_type: self.file_type(),
            mode: self.mode(),
            uid: self.uid(),
            gid: self.gid(),
            nlink: self.nlink(),
            size: self.size(),
            blocks: self.blocks(),
            rdev: self.rdev(),
            accessed: self.accessed(),
            modified: self.modified(),
            changed: self.changed(),
            created: self.created(),
            privacy: self.privacy(),
            has_privileged_owner: self.has_privileged_owner(),
        }
    }

    #[inline]
    pub(crate) fn rights(&self) -> Rights {
        Packed([self.0[SUMMARY], self.0[OWNER]])
    }

    #[inline]
    pub(crate) fn size(&self) -> u64 {
        self.0[SIZE]
    }

    #[inline]
    pub(crate) fn blocks(&self) -> u64 {
        if self.file_type().is_device() { 0 } else { self.0[BLOCKS_OR_RDEV] }
    }

    pub(crate) fn rdev(&self) -> u64 {
        if self.file_type().is_device() { self.0[BLOCKS_OR_RDEV] } else { 0 }
    }

    #[inline]
    pub(crate) fn ino(&self) -> u64 {
        self.0[INO]
    }

    #[inline]
    pub(crate) fn accessed(&self) -> Timestamp {
        Timestamp::new(self.0[ACCESSED_SECONDS] as i64, self.0[NANOSECONDS] as u32)
    }

    #[inline]
    pub(crate) fn modified(&self) -> Timestamp {
        Timestamp::new(self.0[MODIFIED_SECONDS] as i64, (self.0[NANOSECONDS] >> 32) as u32)
    }

    #[inline]
    pub(crate) fn changed(&self) -> Timestamp {
        Timestamp::from_nanos(self.0[CHANGED] as i64)
    }

    /// Whether its change time is before that of `other`, with no division to unpack them.
    #[inline]
    pub(crate) fn changed_before(&self, other: &Packed) -> bool {
        (self.0[CHANGED] as i64) < other.0[CHANGED] as i64
    }

    pub(crate) fn created(&self) -> Option<Timestamp> {
        (self.0[CREATED] != UNKNOWN_TIME).then(|| Timestamp::from_nanos(self.0[CREATED] as i64))
    }

    /// Whether the same callers may do the same things with both.
    pub(crate) fn has_same_rights(&self, other: &Packed) -> bool {
        self.0[SUMMARY] as u32 == other.0[SUMMARY] as u32 && self.0[OWNER] == other.0[OWNER]
    }

    pub(crate) fn set_mode(&mut self, mode: u32) {
        self.0[SUMMARY] = self.0[SUMMARY] & !0o7777 | u64::from(mode & 0o7777);
    }

    #[inline]
    pub(crate) fn set_nlink(&mut self, nlink: u32) {
        self.0[SUMMARY] = pair(self.0[SUMMARY] as u32, nlink);
    }

    pub(crate) fn set_owner(&mut self, uid: u32, gid: u32) {
        self.0[OWNER] = pair(uid, gid);
    }

    #[inline]
    pub(crate) fn set_size(&mut self, size: u64) {
        self.0[SIZE] = size;
    }

    #[inline]
    pub(crate) fn set_blocks(&mut self, blocks: u64) {
        if !self.file_type().is_device() {
            self.0[BLOCKS_OR_RDEV] = blocks;
        }
    }

    pub(crate) fn set_accessed(&mut self, time: Timestamp) {
        self.0[ACCESSED_SECONDS] = time.seconds() as u64;
        self.0[NANOSECONDS] = pair(time.nanoseconds(), (self.0[NANOSECONDS] >> 32) as u32);
    }

    #[inline]
    pub(crate) fn set_modified(&mut self, time: Timestamp) {
        self.0[MODIFIED_SECONDS] = time.seconds() as u64;
        self.0[NANOSECONDS] = pair(self.0[NANOSECONDS] as u32, time.nanoseconds());
    }

    #[inline]
    pub(crate) fn set_changed(&mut self, time: Timestamp) {
        self.0[CHANGED] = time.to_nanos() as u64;
    }

    /// Records a change of contents.
    #[inline]
    pub(crate) fn touch(&mut self, now: Timestamp) {
        self.set_modified(now);
        self.set_changed(now);
    }
}
