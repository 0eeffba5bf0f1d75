//! The grammar of a line: `CALL ARGS [=> RESULT]`. Nothing here touches a filesystem.

use anyhow::{Context, Result, bail};
use lightfoot::{
    AclKind, Allocate, FileType, LockKind, LockOwner, MountOptions, RenameMode, SetTime, Unmount,
    WatchMask, Whence, XattrMode,
};

use super::arguments::Arguments;
use super::call::{Call, Control, LinkSource, Locking, Shown, Transfer, Turn};
use super::flags;
use super::words::{excerpt, split_first};

const LINK_SOURCES: &[(&str, LinkSource)] =
    &[("FOLLOW", LinkSource::Followed), ("EMPTY_PATH", LinkSource::HandleIfEmpty)];
const RENAME_MODES: &[(&str, RenameMode)] =
    &[("NOREPLACE", RenameMode::NoReplace), ("EXCHANGE", RenameMode::Exchange)];
const XATTR_MODES: &[(&str, XattrMode)] =
    &[("CREATE", XattrMode::Create), ("REPLACE", XattrMode::Replace)];
const WHENCES: &[(&str, Whence)] =
    &[("SET", Whence::Start), ("CUR", Whence::Current), ("END", Whence::End)];
const ACL_KINDS: &[(&str, AclKind)] = &[("access", AclKind::Access), ("default", AclKind::Default)];
const ALLOCATIONS: &[(&str, Allocate)] =
    &[("KEEP_SIZE", Allocate::KeepSize), ("PUNCH_HOLE", Allocate::PunchHole)];
const FLOCK_KINDS: &[(&str, Option<LockKind>)] =
    &[("SH", Some(LockKind::Shared)), ("EX", Some(LockKind::Exclusive)), ("UN", None)];
const RANGE_KINDS: &[(&str, Option<LockKind>)] =
    &[("RD", Some(LockKind::Shared)), ("WR", Some(LockKind::Exclusive)), ("UN", None)];
const OFD: &[(&str, LockOwner)] = &[("OFD", LockOwner::OpenFile)];
const SUM: &[(&str, Shown)] = &[("SUM", Shown::Summed)];

/// A line that makes a call.
pub struct Statement<'a> {
    /// The call as it was written.
    pub text: &'a str,
    pub call: Call<'a>,
    pub recorded: Option<&'a str>,
}

/// Parses a line, giving `None` for a blank one or a comment.
pub fn parse(line: &str) -> Result<Option<Statement<'_>>> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }

    let (mut words, mut rest, mut recorded) = (Vec::new(), line, None);
    while let Some((word, after)) = split_first(rest)? {
        if word == "=>" {
            recorded = Some(after.trim_start());
            break;
        }
        words.push(word);
        rest = after;
    }
    let text = &line[..line.len() - rest.len()];

    let [name, arguments @ ..] = &words[..] else { bail!("no call comes before `=>`") };
    let call = call(name, Arguments(arguments)).with_context(|| excerpt(name))?;
    Ok(Some(Statement { text, call, recorded }))
}

/// Parses the arguments of the call `name`. Rust evaluates fields in the order in which they are
/// written, so that must be the order of the arguments.
fn call<'a>(name: &str, mut args: Arguments<'a, '_>) -> Result<Call<'a>> {
    let call = match name {
        "as" => Call::As { uid: args.id()?, gid: args.id()?, groups: args.groups()? },
        "umask" => Call::Umask { mask: args.mode()? },
        "chdir" => Call::Chdir { path: args.path()? },
        "fchdir" => Call::Fchdir { handle: args.handle()? },
        "chroot" => Call::Chroot { path: args.path()? },
        "getcwd" => Call::Getcwd,

        "mkdir" => Call::Mkdir { arg: args.path_arg()?, mode: args.mode()? },
        "mksock" => {
            Call::Mknod { arg: args.path_arg()?, kind: FileType::Socket, mode: args.mode()? }
        }
        "mkfifo" => Call::Mknod { arg: args.path_arg()?, kind: FileType::Fifo, mode: args.mode()? },
        "rmdir" => Call::Rmdir { arg: args.path_arg()? },
        "unlink" => Call::Unlink { arg: args.path_arg()? },
        "symlink" => Call::Symlink { target: args.bytes("a target")?, arg: args.path_arg()? },
        "link" => Call::Link {
            from: args.path_arg()?,
            to: args.path_arg()?,
            source: args.choice_or(LinkSource::Name, LINK_SOURCES)?,
        },
        "rename" => Call::Rename {
            from: args.path_arg()?,
            to: args.path_arg()?,
            mode: args.choice_or(RenameMode::Replace, RENAME_MODES)?,
        },
        "readlink" => Call::Readlink { arg: args.path_arg()? },
        "realpath" => Call::Realpath { path: args.path()? },
        "ls" => Call::Ls { arg: args.path_arg()? },

        "stat" => Call::Stat { arg: args.path_arg()? },
        "lstat" => Call::Lstat { arg: args.path_arg()? },
        "fstat" => Call::Fstat { handle: args.handle()? },
        "same" => Call::Same { first: args.path_arg()?, second: args.path_arg()? },
        "access" => Call::Access { arg: args.path_arg()?, wanted: args.access()? },
        "chmod" => Call::Chmod { arg: args.path_arg()?, mode: args.mode()? },
        "chown" => Call::Chown { arg: args.path_arg()?, uid: args.new_id()?, gid: args.new_id()? },
        "lchown" => {
            Call::Lchown { arg: args.path_arg()?, uid: args.new_id()?, gid: args.new_id()? }
        }
        "utimes" => {
            let (arg, time) = (args.path_arg()?, args.time()?);
            let one = [("ATIME", (time, SetTime::Keep)), ("MTIME", (SetTime::Keep, time))];
            let (accessed, modified) = args.choice_or((time, time), &one)?;
            Call::Utimes { arg, accessed, modified }
        }
        "truncate" => Call::Truncate { path: args.path()?, size: args.number("a size")? },
        "setxattr" => Call::Setxattr {
            path: args.path()?,
            name: args.bytes("a name")?,
            value: args.bytes("data")?,
            mode: args.choice_or(XattrMode::Set, XATTR_MODES)?,
        },
        "getxattr" => Call::Getxattr { path: args.path()?, name: args.bytes("a name")? },
        "listxattr" => Call::Listxattr { path: args.path()? },
        "removexattr" => Call::Removexattr { path: args.path()?, name: args.bytes("a name")? },
        "setacl" => Call::Setxattr {
            path: args.path()?,
            name: args.choice(ACL_KINDS)?.xattr_name().into(),
            value: args.acl()?,
            mode: XattrMode::Set,
        },
        "getacl" => Call::Getacl { path: args.path()?, kind: args.choice(ACL_KINDS)? },
        "chattr" => Call::Chattr { arg: args.path_arg()?, flags: args.file_flags()? },
        "lsattr" => Call::Lsattr { arg: args.path_arg()? },
        "statfs" => Call::Statfs { path: args.path()? },

        "open" => {
            Call::Open { handle: args.handle()?, arg: args.path_arg()?, how: args.open_how()? }
        }
        "close" => Call::Close { handle: args.handle()? },
        "dup" => Call::Dup { new: args.handle()?, handle: args.handle()? },
        "read" | "pread" | "readv" | "preadv" | "write" | "pwrite" | "writev" | "pwritev" => {
            Call::Transfer { handle: args.handle()?, transfer: transfer(name, &mut args)? }
        }
        "flock" | "setlk" | "setlkw" | "getlk" => {
            Call::Locking { handle: args.handle()?, locking: locking(name, &mut args)? }
        }
        "copy_range" => Call::CopyRange {
            from: args.position()?,
            to: args.position()?,
            count: args.number("a count")?,
        },
        "pipe" => {
            Call::Pipe { reader: args.handle()?, writer: args.handle()?, flags: args.open_flags()? }
        }
        "poll" => poll(&mut args)?,

        "inotify" => Call::Inotify { handle: args.handle()?, flags: args.open_flags()? },
        "watch" => Call::Watch {
            handle: args.handle()?,
            path: args.path()?,
            mask: WatchMask::from_bits_truncate(args.flags(flags::WATCH)?),
        },
        "unwatch" => Call::Unwatch { handle: args.handle()?, id: args.small_number("a watch")? },
        "events" => Call::Events { handle: args.handle()?, sorted: args.has("SORTED")? },

        "tmpfs" => Call::Tmpfs { path: args.path()? },
        "bind" => Call::Bind { from: args.path()?, to: args.path()?, recursive: args.has("REC")? },
        "move" => Call::Move { from: args.path()?, to: args.path()? },
        "remount" => Call::Remount { path: args.path()?, options: mount_options(&mut args)? },
        "umount" => Call::Umount {
            path: args.path()?,
            how: args.choice_or(Unmount::Plain, &[("DETACH", Unmount::Lazy)])?,
        },
        "pivot_root" => Call::PivotRoot { new_root: args.path()?, put_old: args.path()? },
        "mounts" => Call::Mounts,
        "unshare" => Call::Unshare { locked: args.has("LOCKED")? },

        "task" => Call::Turn { turn: Turn::Switch, task: args.word("a name")? },
        "fork" => Call::Turn { turn: Turn::Fork, task: args.word("a name")? },
        "exit" => Call::Turn { turn: Turn::Exit, task: args.word("a name")? },
        "wait" => Call::Turn { turn: Turn::Wait, task: args.word("a name")? },
        "interrupt" => Call::Turn { turn: Turn::Interrupt, task: args.word("a name")? },
        _ => {
            let Some(control) = control(name) else { bail!("unknown call") };
            Call::Control { handle: args.handle()?, control: control(&mut args)? }
        }
    };
    args.finish()?;
    Ok(call)
}

fn transfer(name: &str, args: &mut Arguments) -> Result<Transfer> {
    let has_offset = name.starts_with('p');
    let offset = |args: &mut Arguments| has_offset.then(|| args.offset()).transpose();
    Ok(match name {
        "read" | "pread" => Transfer::Read {
            count: args.number("a count")?,
            offset: offset(args)?,
            shown: args.choice_or(Shown::Whole, SUM)?,
        },
        "readv" | "preadv" => Transfer::Readv {
            sizes: args.sizes()?,
            offset: offset(args)?,
            shown: args.choice_or(Shown::Whole, SUM)?,
        },
        "write" | "pwrite" => Transfer::Write { data: args.data()?, offset: offset(args)? },
        _ => Transfer::Writev { pieces: args.pieces(has_offset.into())?, offset: offset(args)? },
    })
}

fn locking(name: &str, args: &mut Arguments) -> Result<Locking> {
    if name == "flock" {
        return Ok(Locking::Flock { kind: args.choice(FLOCK_KINDS)?, waits: !args.has("NB")? });
    }
    let (kind, range) = (args.choice(RANGE_KINDS)?, args.lock_range()?);
    let owner = args.choice_or(LockOwner::Process, OFD)?;
    Ok(match name {
        "getlk" => Locking::Get { kind, range, owner },
        _ => Locking::Set { kind, range, owner, waits: name == "setlkw" },
    })
}

/// How to parse what follows the handle, if `name` is such a call.
fn control(name: &str) -> Option<fn(&mut Arguments) -> Result<Control>> {
    Some(match name {
        "seek" => {
            |args| Ok(Control::Seek { offset: args.offset()?, whence: args.choice(WHENCES)? })
        }
        "ftruncate" => |args| Ok(Control::Ftruncate { size: args.number("a size")? }),
        "fallocate" => |args| {
            Ok(Control::Fallocate {
                offset: args.offset()?,
                length: args.number("a length")?,
                mode: args.choice_or(Allocate::Extend, ALLOCATIONS)?,
            })
        },
        "fsync" => |_| Ok(Control::Fsync),
        "syncfs" => |_| Ok(Control::Syncfs),
        "getfl" => |_| Ok(Control::Getfl),
        "setfl" => |args| Ok(Control::Setfl { flags: args.open_flags()? }),
        "getflags" => |_| Ok(Control::Getflags),
        "setflags" => |args| Ok(Control::Setflags { flags: args.file_flags()? }),
        "fionread" => |_| Ok(Control::Fionread),
        "blksize" => |_| Ok(Control::Blksize),
        "getpipesz" => |_| Ok(Control::Getpipesz),
        "setpipesz" => |args| Ok(Control::Setpipesz { size: args.small_number("a size")? }),
        "getdents" => |args| {
            Ok(Control::Getdents { room: args.small_number("a size")?, counts: args.has("COUNT")? })
        },
        _ => return None,
    })
}

fn poll<'a>(args: &mut Arguments<'a, '_>) -> Result<Call<'a>> {
    let mut requests = Vec::new();
    while requests.is_empty() || args.0.len() > 1 {
        requests.push((args.handle()?, args.flags(flags::READINESS)?));
    }
    Ok(Call::Poll { requests, waits: args.has("WAIT")? })
}

fn mount_options(args: &mut Arguments) -> Result<MountOptions> {
    let plain = MountOptions::new().read_only(args.choice(&[("ro", true), ("rw", false)])?);
    args.choice_or(
        plain,
        &[("NOEXEC", plain.no_exec(true)), ("NOSYMFOLLOW", plain.no_symfollow(true))],
    )
}
