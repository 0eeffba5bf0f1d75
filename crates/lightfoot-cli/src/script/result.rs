//! What a call gave, how a script writes that, and whether it is what the script recorded.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use lightfoot::{FileType, Metadata, MountInfo};

use super::words::{quote, quote_name};

/// A modification time below this was set by `utimes`, so it is the same in every run.
const SET_BY_SCRIPT: i64 = 1_000_000;

/// The value of a call that succeeded.
pub enum Value {
    Nothing,
    Number(u64),
    Same(bool),
    /// A result that its call has already written out.
    Text(String),
    List(Vec<String>),
    Data(Vec<u8>),
    Path(PathBuf),
    Names(Vec<Vec<u8>>),
    Status(Metadata),
    Mounts(Vec<MountInfo>),
}

impl From<()> for Value {
    fn from((): ()) -> Self {
        Self::Nothing
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("ok"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Same(same) => f.write_str(if *same { "yes" } else { "no" }),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => write!(f, "[{}]", items.join(" ")),
            Self::Data(data) => f.write_str(&quote(data)),
            Self::Path(path) => f.write_str(&quote_name(path.as_os_str().as_bytes())),
            Self::Names(names) => {
                let mut sorted: Vec<_> = names.iter().collect();
                sorted.sort_unstable();
                let quoted: Vec<_> = sorted.into_iter().map(|name| quote_name(name)).collect();
                write!(f, "[{}]", quoted.join(" "))
            }
            Self::Status(metadata) => describe(metadata, f),
            Self::Mounts(mounts) => {
                let mut described: Vec<_> = mounts.iter().map(describe_mount).collect();
                described.sort_unstable();
                write!(f, "[{}]", described.join(" "))
            }
        }
    }
}

fn describe_mount(mount: &MountInfo) -> String {
    let [point, root] =
        [mount.mount_point(), mount.root()].map(|path| quote_name(path.as_os_str().as_bytes()));
    format!("{point}={root}:{}", mount.options().devices(true))
}

pub fn kind_name(file_type: FileType) -> &'static str {
    match file_type {
        FileType::File => "file",
        FileType::Directory => "dir",
        FileType::Symlink => "link",
        FileType::Socket => "sock",
        FileType::Fifo => "fifo",
        FileType::CharDevice => "char",
        FileType::BlockDevice => "block",
        _ => "unknown",
    }
}

fn describe(metadata: &Metadata, f: &mut fmt::Formatter) -> fmt::Result {
    let (kind, mode) = (kind_name(metadata.file_type()), metadata.permissions().mode());
    write!(f, "{kind} {mode:o} {}:{}", metadata.uid(), metadata.gid())?;
    if !metadata.is_dir() {
        write!(f, " nlink={} size={}", metadata.nlink(), metadata.len())?;
    }
    if metadata.mtime() < SET_BY_SCRIPT {
        write!(f, " mtime={}", metadata.mtime())?;
    }
    Ok(())
}

/// Whether a recorded result equals the actual one, ignoring tabs and extra spaces outside quotes.
pub fn agrees(recorded: &str, got: &str) -> bool {
    recorded == got || tidy(recorded) == got
}

fn tidy(result: &str) -> String {
    let (mut tidied, mut quoted) = (String::new(), false);
    for character in result.chars() {
        quoted ^= character == '"';
        if quoted || !character.is_whitespace() {
            tidied.push(character);
        } else if !tidied.ends_with(' ') {
            tidied.push(' ');
        }
    }
    tidied
}
