//! One call of a script, as the parser hands it to the runner.
//!
//! Sizes and offsets are signed because a negative one is no malformed line: it has a result.

use lightfoot::{
    Access, MountOptions, OpenFlags, RenameMode, Resolve, SetTime, Unmount, Whence, XattrMode,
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
pub struct OpenHow {
    pub flags: OpenFlags,
    pub resolve: Resolve,
    pub mode: u32,
}

pub enum Call<'a> {
    As { uid: u32, gid: u32, groups: Vec<u32> },
    Umask { mask: u32 },
    Chdir { path: Vec<u8> },
    Fchdir { handle: &'a str },
    Chroot { path: Vec<u8> },
    Getcwd,

    Mkdir { arg: PathArg<'a>, mode: u32 },
    Mksock { arg: PathArg<'a>, mode: u32 },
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
    Utimes { arg: PathArg<'a>, time: SetTime },
    Truncate { path: Vec<u8>, size: i64 },
    Setxattr { path: Vec<u8>, name: Vec<u8>, value: Vec<u8>, mode: XattrMode },
    Getxattr { path: Vec<u8>, name: Vec<u8> },
    Listxattr { path: Vec<u8> },
    Removexattr { path: Vec<u8>, name: Vec<u8> },

    Open { handle: &'a str, arg: PathArg<'a>, how: OpenHow },
    Close { handle: &'a str },
    Dup { new: &'a str, handle: &'a str },
    Read { handle: &'a str, count: i64 },
    Pread { handle: &'a str, count: i64, offset: i64 },
    Write { handle: &'a str, data: Vec<u8> },
    Pwrite { handle: &'a str, data: Vec<u8>, offset: i64 },
    Seek { handle: &'a str, offset: i64, whence: Whence },
    Ftruncate { handle: &'a str, size: i64 },

    Tmpfs { path: Vec<u8> },
    Bind { from: Vec<u8>, to: Vec<u8>, recursive: bool },
    Move { from: Vec<u8>, to: Vec<u8> },
    Remount { path: Vec<u8>, options: MountOptions },
    Umount { path: Vec<u8>, how: Unmount },
    PivotRoot { new_root: Vec<u8>, put_old: Vec<u8> },
    Mounts,
    Unshare { locked: bool },
    Task { name: &'a str },
}
