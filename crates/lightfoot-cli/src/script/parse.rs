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

/// Fields are evaluated as they are written, which is the order of the arguments.
fn call<'a>(name: &str, mut args: Arguments<'a, '_>) -> Result<Call<'a>> {
    let call = match name {
        "as" => Call::As { uid: args.id()?, gid: args.id()?, groups: args.groups()? },
        "umask" => Call::Umask { mask: args.mode()? },
        "chdir" => Call::Chdir { path: args.path()? },
        "fchdir" => Call::Fchdir { handle: args.handle()? },
        "chroot" => Call::Chroot { path: args.path()? },
        "getcwd" => Call::Getcwd,

        "mkdir" => Call::Mkdir { place: args.place()?, mode: args.mode()? },
        "mksock" => Call::Mksock { place: args.place()?, mode: args.mode()? },
        "rmdir" => Call::Rmdir { place: args.place()? },
        "unlink" => Call::Unlink { place: args.place()? },
        "symlink" => Call::Symlink { target: args.bytes("a target")?, place: args.place()? },
        "link" => Call::Link {
            from: args.place()?,
            to: args.place()?,
            source: args.choice_or(LinkSource::Name, LINK_SOURCES)?,
        },
        "rename" => Call::Rename {
            from: args.place()?,
            to: args.place()?,
            mode: args.choice_or(RenameMode::Replace, RENAME_MODES)?,
        },
        "readlink" => Call::Readlink { place: args.place()? },
        "realpath" => Call::Realpath { path: args.path()? },
        "ls" => Call::Ls { place: args.place()? },

        "stat" => Call::Stat { place: args.place()? },
        "lstat" => Call::Lstat { place: args.place()? },
        "fstat" => Call::Fstat { handle: args.handle()? },
        "same" => Call::Same { first: args.place()?, second: args.place()? },
        "access" => Call::Access { place: args.place()?, wanted: args.access()? },
        "chmod" => Call::Chmod { place: args.place()?, mode: args.mode()? },
        "chown" => Call::Chown { place: args.place()?, uid: args.new_id()?, gid: args.new_id()? },
        "lchown" => Call::Lchown { place: args.place()?, uid: args.new_id()?, gid: args.new_id()? },
        "utimes" => Call::Utimes { place: args.place()?, time: args.time()? },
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
            Call::Open { handle: args.handle()?, place: args.place()?, how: args.open_how()? }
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
