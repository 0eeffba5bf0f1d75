//! One call of a script, as the parser hands it to the runner.
//!
//! Sizes and offsets are signed because a negative one is no malformed line: it has a result.

use lightfoot::{
    Access, AclKind, Allocate, FileFlags, FileType, LockKind, LockOwner, MountOptions, OpenFlags,
    RenameMode, Resolve, SetTime, Unmount, WatchMask, Whence, XattrMode,
};

/// A path argument, `[@HANDLE] PATH`. With a handle, it is resolved from there, as by `openat`.
pub struct PathArg<'a> {
    pub start: Option<&'a str>,
    pub path: Vec<u8>,
}

/// What the source of a `link` names.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkSource {
    /// The last name, even if it is a symlink.
    Name,
    /// What a last symlink leads to.
    Followed,
    /// The handle itself if the path is empty, and otherwise the last name.
    HandleIfEmpty,
}

/// The arguments of `open` other than its path, as in `struct open_how`.
#[derive(Clone, Copy)]
pub struct OpenHow {
    pub flags: OpenFlags,
    pub resolve: Resolve,
    pub mode: u32,
}

/// How a read's data is shown.
#[derive(Clone, Copy)]
pub enum Shown {
    Whole,
    Summed,
}

/// A range of a file as `struct flock` gives it: a length of 0 has no end, and one below 0 lies
/// before the start.
#[derive(Clone, Copy)]
pub struct LockRange {
    pub start: i64,
    pub length: i64,
}

/// A call that moves data. With an offset it is the `p` form, such as `pread`.
#[derive(Clone)]
pub enum Transfer {
    Read { count: i64, offset: Option<i64>, shown: Shown },
    Readv { sizes: Vec<usize>, offset: Option<i64>, shown: Shown },
    Write { data: Vec<u8>, offset: Option<i64> },
    Writev { pieces: Vec<Vec<u8>>, offset: Option<i64> },
}

/// A call on locks. A kind of `None` unlocks.
#[derive(Clone, Copy)]
pub enum Locking {
    Flock { kind: Option<LockKind>, waits: bool },
    Set { kind: Option<LockKind>, range: LockRange, owner: LockOwner, waits: bool },
    Get { kind: Option<LockKind>, range: LockRange, owner: LockOwner },
}

/// Any other call that needs only an open file.
pub enum Control {
    Seek { offset: i64, whence: Whence },
    Ftruncate { size: i64 },
    Fallocate { offset: i64, length: i64, mode: Allocate },
    Fsync,
    Syncfs,
    Getfl,
    Setfl { flags: OpenFlags },
    Getflags,
    Setflags { flags: FileFlags },
    Fionread,
    Blksize,
    Getpipesz,
    Setpipesz { size: u32 },
    Getdents { room: u32, counts: bool },
}

/// A call that changes which tasks there are or which runs, or asks after a blocked one.
#[derive(Clone, Copy)]
pub enum Turn {
    Switch,
    Fork,
    Exit,
    Wait,
    Interrupt,
}

pub enum Call<'a> {
    As { uid: u32, gid: u32, groups: Vec<u32> },
    Umask { mask: u32 },
    Chdir { path: Vec<u8> },
    Fchdir { handle: &'a str },
    Chroot { path: Vec<u8> },
    Getcwd,

    Mkdir { arg: PathArg<'a>, mode: u32 },
    Mknod { arg: PathArg<'a>, kind: FileType, mode: u32 },
    Rmdir { arg: PathArg<'a> },
    Unlink { arg: PathArg<'a> },
    Symlink { target: Vec<u8>, arg: PathArg<'a> },
    Link { from: PathArg<'a>, to: PathArg<'a>, source: LinkSource },
    Rename { from: PathArg<'a>, to: PathArg<'a>, mode: RenameMode },
    Readlink { arg: PathArg<'a> },
    Realpath { path: Vec<u8> },
    Ls { arg: PathArg<'a> },

    Stat { arg: PathArg<'a> },
    Lstat { arg: PathArg<'a> },
    Fstat { handle: &'a str },
    Same { first: PathArg<'a>, second: PathArg<'a> },
    Access { arg: PathArg<'a>, wanted: Access },
    Chmod { arg: PathArg<'a>, mode: u32 },
    Chown { arg: PathArg<'a>, uid: Option<u32>, gid: Option<u32> },
    Lchown { arg: PathArg<'a>, uid: Option<u32>, gid: Option<u32> },
    Utimes { arg: PathArg<'a>, accessed: SetTime, modified: SetTime },
    Truncate { path: Vec<u8>, size: i64 },
    Setxattr { path: Vec<u8>, name: Vec<u8>, value: Vec<u8>, mode: XattrMode },
    Getxattr { path: Vec<u8>, name: Vec<u8> },
    Listxattr { path: Vec<u8> },
    Removexattr { path: Vec<u8>, name: Vec<u8> },
    Getacl { path: Vec<u8>, kind: AclKind },
    Chattr { arg: PathArg<'a>, flags: FileFlags },
    Lsattr { arg: PathArg<'a> },
    Statfs { path: Vec<u8> },

    Open { handle: &'a str, arg: PathArg<'a>, how: OpenHow },
    Close { handle: &'a str },
    Dup { new: &'a str, handle: &'a str },
    Transfer { handle: &'a str, transfer: Transfer },
    Locking { handle: &'a str, locking: Locking },
    Control { handle: &'a str, control: Control },
    CopyRange { from: (&'a str, Option<i64>), to: (&'a str, Option<i64>), count: i64 },
    Pipe { reader: &'a str, writer: &'a str, flags: OpenFlags },
    Poll { requests: Vec<(&'a str, u32)>, waits: bool },

    Inotify { handle: &'a str, flags: OpenFlags },
    Watch { handle: &'a str, path: Vec<u8>, mask: WatchMask },
    Unwatch { handle: &'a str, id: u32 },
    Events { handle: &'a str, sorted: bool },

    Tmpfs { path: Vec<u8> },
    Bind { from: Vec<u8>, to: Vec<u8>, recursive: bool },
    Move { from: Vec<u8>, to: Vec<u8> },
    Remount { path: Vec<u8>, options: MountOptions },
    Umount { path: Vec<u8>, how: Unmount },
    PivotRoot { new_root: Vec<u8>, put_old: Vec<u8> },
    Mounts,
    Unshare { locked: bool },

    Turn { turn: Turn, task: &'a str },
}
