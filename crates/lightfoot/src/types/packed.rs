//! A file's attributes, packed as a node stores them.

use super::{AclKind, Attributes, FileFlags, FileType, Privacy, Timestamp};

/// [`Attributes`] in ten words, so that `stat` is a plain copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packed<const N: usize = 10>(pub(crate) [u64; N]);

/// The first two words, which are all that a permission check needs.
pub(crate) type Rights = Packed<2>;

/// The word with the type and mode in bits 0 to 15, the fields below in 16 to 31, and the link count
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
const PRIVACY_SHIFT: u32 = 16;
const PRIVACY: u64 = 0b11 << PRIVACY_SHIFT;
const PRIVILEGED_OWNER: u64 = 1 << 18;
/// Five bits with the block size's logarithm.
const BLOCK_SHIFT: u32 = 20;
/// Moves the bits of [`FileFlags`] to 25, 26 and 27.
const FLAGS_SHIFT: u32 = 21;
const FLAGS: u64 = 0b111 << 25;
/// This bit and the next are for the access ACL and the default one. `node::acls` explains them.
const MAY_HAVE_ACL: u64 = 1 << 28;
const MAY_HAVE_ACLS: u64 = 0b11 * MAY_HAVE_ACL;
/// Likewise: what the core knows of that ACL holds for as long as the change time stays the same.
const ACL_IS_SETTLED: u64 = 1 << 30;
const ACLS_ARE_SETTLED: u64 = 0b11 * ACL_IS_SETTLED;
const ACL_STATE: u64 = MAY_HAVE_ACLS | ACLS_ARE_SETTLED;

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
        match (self.0[SUMMARY] & PRIVACY) >> PRIVACY_SHIFT {
            0 => Privacy::Public,
            1 => Privacy::OwnerOnly,
            2 => Privacy::Forbidden,
            _ => Privacy::Hidden,
        }
    }

    #[inline]
    pub(crate) fn has_privileged_owner(&self) -> bool {
        self.0[SUMMARY] & PRIVILEGED_OWNER != 0
    }

    #[inline]
    pub(crate) fn flags(&self) -> FileFlags {
        FileFlags::from_bits_truncate(((self.0[SUMMARY] & FLAGS) >> FLAGS_SHIFT) as u32)
    }

    /// Whether it is immutable or append-only, either of which fixes its names and attributes.
    #[inline]
    pub(crate) fn is_fixed(&self) -> bool {
        self.flags().intersects(FileFlags::IMMUTABLE | FileFlags::APPEND)
    }

    #[inline]
    pub(crate) fn may_have_acl(&self, kind: AclKind) -> bool {
        self.0[SUMMARY] & MAY_HAVE_ACL << kind as u32 != 0
    }

    #[inline]
    pub(crate) fn may_have_acls(&self) -> bool {
        self.0[SUMMARY] & MAY_HAVE_ACLS != 0
    }

    /// Whether the mode and the owner alone say who may use it.
    #[inline(always)]
    pub(crate) fn has_only_a_mode(&self) -> bool {
        self.0[SUMMARY] & (PRIVACY | FLAGS | MAY_HAVE_ACL) == 0
    }

    /// Whether it has no flags and no ACLs.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.0[SUMMARY] & (FLAGS | MAY_HAVE_ACLS) == 0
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
        summary & (PRIVACY | MAY_HAVE_ACL | 0o111) == 0o111
    }

    #[inline]
    pub(crate) fn is_public(summary: u64) -> bool {
        summary & PRIVACY == 0
    }

    #[inline(always)]
    pub(crate) fn new(from: &Attributes) -> Packed {
        let mut words = [0; Packed::WORDS];
        let mode = from.file_type.to_mode() | from.mode & 0o7777;
        let is_guarded = from.has_privileged_owner && from.privacy != Privacy::Public;
        let block_bits = from.block_size.clamp(1, 1 << 31).next_power_of_two().ilog2();
        let when = |holds: bool, bits: u64| if holds { bits } else { 0 };
        words[SUMMARY] = pair(mode | block_bits << BLOCK_SHIFT, from.nlink)
            | (from.privacy as u64) << PRIVACY_SHIFT
            | when(is_guarded, PRIVILEGED_OWNER)
            | u64::from(from.flags.bits()) << FLAGS_SHIFT
            | when(from.may_have_acl, MAY_HAVE_ACL)
            | when(from.may_have_acl && from.file_type.is_dir(), MAY_HAVE_ACL << 1);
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
            flags: self.flags(),
            block_size: self.block_size(),
            may_have_acl: self.may_have_acls(),
        }
    }

    #[inline]
    pub(crate) fn block_size(&self) -> u32 {
        1 << (self.0[SUMMARY] >> BLOCK_SHIFT & 31)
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

    /// Whether the same callers may do the same things with both, ACLs apart.
    pub(crate) fn has_same_rights(&self, other: &Packed) -> bool {
        ((self.0[SUMMARY] ^ other.0[SUMMARY]) & !ACL_STATE) as u32 == 0
            && self.0[OWNER] == other.0[OWNER]
    }

    /// The attributes without what the core has learnt of the ACLs, which can change while the file does
    /// not.
    pub(crate) fn without_acl_state(mut self) -> Packed {
        self.0[SUMMARY] &= !ACL_STATE;
        self
    }

    pub(crate) fn set_acl(&mut self, kind: AclKind, may_have: bool, is_settled: bool) {
        let bits = u64::from(may_have) * MAY_HAVE_ACL + u64::from(is_settled) * ACL_IS_SETTLED;
        self.0[SUMMARY] &= !((MAY_HAVE_ACL | ACL_IS_SETTLED) << kind as u32);
        self.0[SUMMARY] |= bits << kind as u32;
    }

    pub(crate) fn unsettle_acls(&mut self) {
        self.0[SUMMARY] &= !ACLS_ARE_SETTLED;
    }

    /// Whether what was known of an ACL under these attributes still holds under `new` ones.
    #[inline]
    pub(crate) fn acl_outlasts(&self, kind: AclKind, new: &Packed) -> bool {
        self.0[SUMMARY] & ACL_IS_SETTLED << kind as u32 != 0 && self.0[CHANGED] == new.0[CHANGED]
    }

    pub(crate) fn set_flags(&mut self, flags: FileFlags) {
        self.0[SUMMARY] = self.0[SUMMARY] & !FLAGS | u64::from(flags.bits()) << FLAGS_SHIFT;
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
