//! The grammar of a line: `CALL ARGS [=> RESULT]`. Nothing here touches a filesystem.

use anyhow::{Context, Result, bail};
use lightfoot::{MountOptions, RenameMode, Unmount, Whence, XattrMode};

use super::arguments::Arguments;
use super::call::{Call, LinkSource};
use super::words::{excerpt, split_first};

const LINK_SOURCES: &[(&str, LinkSource)] =
    &[("FOLLOW", LinkSource::Followed), ("EMPTY_PATH", LinkSource::HandleIfEmpty)];
const RENAME_MODES: &[(&str, RenameMode)] =
    &[("NOREPLACE", RenameMode::NoReplace), ("EXCHANGE", RenameMode::Exchange)];
const XATTR_MODES: &[(&str, XattrMode)] =
    &[("CREATE", XattrMode::Create), ("REPLACE", XattrMode::Replace)];
const WHENCES: &[(&str, Whence)] =
    &[("SET", Whence::Start), ("CUR", Whence::Current), ("END", Whence::End)];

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
        "mksock" => Call::Mksock { arg: args.path_arg()?, mode: args.mode()? },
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
        "utimes" => Call::Utimes { arg: args.path_arg()?, time: args.time()? },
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

        "open" => {
            Call::Open { handle: args.handle()?, arg: args.path_arg()?, how: args.open_how()? }
        }
        "close" => Call::Close { handle: args.handle()? },
        "dup" => Call::Dup { new: args.handle()?, handle: args.handle()? },
        "read" => Call::Read { handle: args.handle()?, count: args.number("a count")? },
        "pread" => Call::Pread {
            handle: args.handle()?,
            count: args.number("a count")?,
            offset: args.number("an offset")?,
        },
        "write" => Call::Write { handle: args.handle()?, data: args.bytes("data")? },
        "pwrite" => Call::Pwrite {
            handle: args.handle()?,
            data: args.bytes("data")?,
            offset: args.number("an offset")?,
        },
        "seek" => Call::Seek {
            handle: args.handle()?,
            offset: args.number("an offset")?,
            whence: args.choice(WHENCES)?,
        },
        "ftruncate" => Call::Ftruncate { handle: args.handle()?, size: args.number("a size")? },

        "tmpfs" => Call::Tmpfs { path: args.path()? },
        "bind" => Call::Bind {
            from: args.path()?,
            to: args.path()?,
            recursive: args.choice_or(false, &[("REC", true)])?,
        },
        "move" => Call::Move { from: args.path()?, to: args.path()? },
        "remount" => Call::Remount { path: args.path()?, options: mount_options(&mut args)? },
        "umount" => Call::Umount {
            path: args.path()?,
            how: args.choice_or(Unmount::Plain, &[("DETACH", Unmount::Lazy)])?,
        },
        "pivot_root" => Call::PivotRoot { new_root: args.path()?, put_old: args.path()? },
        "mounts" => Call::Mounts,
        "unshare" => Call::Unshare { locked: args.choice_or(false, &[("LOCKED", true)])? },
        "task" => Call::Task { name: args.word("a name")? },
        _ => bail!("unknown call"),
    };
    args.finish()?;
    Ok(call)
}

fn mount_options(args: &mut Arguments) -> Result<MountOptions> {
    let plain = MountOptions::new().read_only(args.choice(&[("ro", true), ("rw", false)])?);
    args.choice_or(
        plain,
        &[("NOEXEC", plain.no_exec(true)), ("NOSYMFOLLOW", plain.no_symfollow(true))],
    )
}
