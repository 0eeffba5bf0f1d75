//! The names of flags, which a script both reads and prints. The numbers are Linux's.

use lightfoot::{FileFlags, OpenFlags};

pub type Table = [(&'static str, u32)];

/// `TMPFILE` contains `DIRECTORY` and `SYNC` contains `DSYNC`, so each comes before its part.
pub const OPEN: &Table = &[
    ("RDONLY", OpenFlags::RDONLY.bits()),
    ("WRONLY", OpenFlags::WRONLY.bits()),
    ("RDWR", OpenFlags::RDWR.bits()),
    ("CREAT", OpenFlags::CREAT.bits()),
    ("EXCL", OpenFlags::EXCL.bits()),
    ("TRUNC", OpenFlags::TRUNC.bits()),
    ("APPEND", OpenFlags::APPEND.bits()),
    ("TMPFILE", OpenFlags::TMPFILE.bits()),
    ("DIRECTORY", OpenFlags::DIRECTORY.bits()),
    ("NOFOLLOW", OpenFlags::NOFOLLOW.bits()),
    ("PATH", OpenFlags::PATH.bits()),
    ("NONBLOCK", OpenFlags::NONBLOCK.bits()),
    ("CLOEXEC", OpenFlags::CLOEXEC.bits()),
    ("NOCTTY", OpenFlags::NOCTTY.bits()),
    ("LARGEFILE", OpenFlags::LARGEFILE.bits()),
    ("DIRECT", OpenFlags::DIRECT.bits()),
    ("ASYNC", OpenFlags::ASYNC.bits()),
    ("NOATIME", OpenFlags::NOATIME.bits()),
    ("SYNC", OpenFlags::SYNC.bits()),
    ("DSYNC", OpenFlags::DSYNC.bits()),
];

pub const FILE: &Table = &[
    ("IMMUTABLE", FileFlags::IMMUTABLE.bits()),
    ("APPEND", FileFlags::APPEND.bits()),
    ("NODUMP", FileFlags::NODUMP.bits()),
];

pub const NOT_OPEN: u32 = 0x20;
pub const READINESS: &Table =
    &[("IN", 0x1), ("OUT", 0x4), ("ERR", 0x8), ("HUP", 0x10), ("NVAL", NOT_OPEN)];

/// `ALL_EVENTS` is last, so that a result names each kind of event instead.
pub const WATCH: &Table = &[
    ("ACCESS", 1 << 0),
    ("MODIFY", 1 << 1),
    ("ATTRIB", 1 << 2),
    ("CLOSE_WRITE", 1 << 3),
    ("CLOSE_NOWRITE", 1 << 4),
    ("OPEN", 1 << 5),
    ("MOVED_FROM", 1 << 6),
    ("MOVED_TO", 1 << 7),
    ("CREATE", 1 << 8),
    ("DELETE", 1 << 9),
    ("DELETE_SELF", 1 << 10),
    ("MOVE_SELF", 1 << 11),
    ("UNMOUNT", 1 << 13),
    ("Q_OVERFLOW", 1 << 14),
    ("IGNORED", 1 << 15),
    ("ONLYDIR", 1 << 24),
    ("DONT_FOLLOW", 1 << 25),
    ("EXCL_UNLINK", 1 << 26),
    ("MASK_CREATE", 1 << 28),
    ("MASK_ADD", 1 << 29),
    ("ISDIR", 1 << 30),
    ("ONESHOT", 1 << 31),
    ("ALL_EVENTS", 0xfff),
];

/// The names of the flags in `bits`, joined by `|`, or `-` if there are none.
pub fn describe(table: &Table, mut bits: u32) -> String {
    let mut names = Vec::new();
    for &(name, flag) in table {
        if flag != 0 && bits & flag == flag {
            names.push(name.to_owned());
            bits &= !flag;
        }
    }
    names.extend((bits != 0).then(|| format!("{bits:#x}")));
    if names.is_empty() { "-".into() } else { names.join("|") }
}

/// What `F_GETFL` gives. `RDONLY` is no bit, but is named all the same.
pub fn describe_status(flags: OpenFlags) -> String {
    let is_read_only = !flags.contains(OpenFlags::WRONLY) && !flags.contains(OpenFlags::RDWR);
    match describe(OPEN, flags.bits()) {
        _ if flags.bits() == 0 => "RDONLY".into(),
        names if is_read_only => format!("RDONLY|{names}"),
        names => names,
    }
}
