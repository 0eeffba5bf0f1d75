//! Takes a call's arguments one by one, each as its type, and says what is wrong with a bad one.

use anyhow::{Result, anyhow, bail, ensure};
use lightfoot::{Access, FileFlags, OpenFlags, Resolve, SetTime, Timestamp};

use super::acl;
use super::call::{LockRange, OpenHow, PathArg};
use super::flags::{self, Table};
use super::transfer::MAX_READ;
use super::words::{excerpt, unquote};

const RESOLVE_FLAGS: &[(&str, Resolve)] = &[
    ("BENEATH", Resolve::BENEATH),
    ("IN_ROOT", Resolve::IN_ROOT),
    ("NO_SYMLINKS", Resolve::NO_SYMLINKS),
    ("NO_XDEV", Resolve::NO_XDEV),
    ("NO_MAGICLINKS", Resolve::NO_MAGICLINKS),
];

/// The words of a call that are still to be read.
pub struct Arguments<'a, 'w>(pub &'w [&'a str]);

impl<'a> Arguments<'a, '_> {
    pub fn finish(self) -> Result<()> {
        match self.0 {
            [] => Ok(()),
            [extra, ..] => bail!("`{}` is one argument too many", excerpt(extra)),
        }
    }

    pub fn handle(&mut self) -> Result<&'a str> {
        self.word("a handle")
    }

    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        self.read(what, Some)
    }

    pub fn bytes(&mut self, what: &str) -> Result<Vec<u8>> {
        self.read(what, |word| Some(unquote(word)))
    }

    /// `DATA`, or `DATA*N`: repeated, and cut to `N` bytes.
    pub fn data(&mut self) -> Result<Vec<u8>> {
        let data = self.bytes("data")?;
        if !self.0.first().is_some_and(|word| word.starts_with('*')) {
            return Ok(data);
        }
        let what = format!("`*` and a length of at most {MAX_READ}");
        let length: usize =
            self.read(&what, |word| word[1..].parse().ok().filter(|&n| n <= MAX_READ))?;
        ensure!(!data.is_empty(), "empty data cannot be repeated");
        let mut repeated = data.repeat(length.div_ceil(data.len()));
        repeated.truncate(length);
        Ok(repeated)
    }

    /// The data of each buffer of a vector, up to the last `words_after` words.
    pub fn pieces(&mut self, words_after: usize) -> Result<Vec<Vec<u8>>> {
        let (mut pieces, mut total) = (Vec::new(), 0);
        while self.0.len() > words_after {
            let piece = self.data()?;
            total += piece.len();
            ensure!(total <= MAX_READ, "this writes over {} MiB", MAX_READ >> 20);
            pieces.push(piece);
        }
        Ok(pieces)
    }

    pub fn sizes(&mut self) -> Result<Vec<usize>> {
        self.read(&format!("sizes joined by commas, of at most {MAX_READ} in all"), |word| {
            let sizes: Vec<usize> =
                word.split(',').map(|n| n.parse().ok()).collect::<Option<_>>()?;
            let total = sizes.iter().try_fold(0, |total, &size| size.checked_add(total))?;
            (total <= MAX_READ).then_some(sizes)
        })
    }

    pub fn path(&mut self) -> Result<Vec<u8>> {
        self.bytes("a path")
    }

    pub fn path_arg(&mut self) -> Result<PathArg<'a>> {
        let start = self.0.first().and_then(|word| word.strip_prefix('@'));
        if start.is_some() {
            self.0 = &self.0[1..];
        }
        Ok(PathArg { start, path: self.path()? })
    }

    pub fn number(&mut self, what: &str) -> Result<i64> {
        self.read(&format!("{what} (a 64-bit decimal number)"), |word| word.parse().ok())
    }

    pub fn small_number(&mut self, what: &str) -> Result<u32> {
        self.read(&format!("{what} (a 32-bit decimal number)"), |word| word.parse().ok())
    }

    pub fn offset(&mut self) -> Result<i64> {
        self.number("an offset")
    }

    /// A handle and an offset, or `-` for the file's own.
    pub fn position(&mut self) -> Result<(&'a str, Option<i64>)> {
        let handle = self.handle()?;
        let offset = self.read("an offset or `-`", |word| match word {
            "-" => Some(None),
            _ => word.parse().ok().map(Some),
        })?;
        Ok((handle, offset))
    }

    pub fn lock_range(&mut self) -> Result<LockRange> {
        Ok(LockRange { start: self.number("a start")?, length: self.number("a length")? })
    }

    /// An ACL as its extended attribute.
    pub fn acl(&mut self) -> Result<Vec<u8>> {
        self.read("an ACL such as u::rw-,u:1000:r--,g::r--,m::r--,o::---", acl::encode)
    }

    /// Names joined by `|`, or `-` for none.
    pub fn flags(&mut self, table: &Table) -> Result<u32> {
        self.read(&format!("`-` or some of {}, joined by `|`", names(table)), |word| match word {
            "-" => Some(0),
            _ => word.split('|').try_fold(0, |bits, name| Some(bits | find(table, name)?)),
        })
    }

    /// A last argument that may be left out.
    pub fn open_flags(&mut self) -> Result<OpenFlags> {
        let bits = if self.0.is_empty() { 0 } else { self.flags(flags::OPEN)? };
        Ok(OpenFlags::from_bits_truncate(bits))
    }

    pub fn file_flags(&mut self) -> Result<FileFlags> {
        self.flags(flags::FILE).map(FileFlags::from_bits_truncate)
    }

    pub fn mode(&mut self) -> Result<u32> {
        self.read("an octal mode", |word| {
            u16::from_str_radix(word.strip_prefix("0o").unwrap_or(word), 8).ok().map(u32::from)
        })
    }

    pub fn id(&mut self) -> Result<u32> {
        self.read("a user or group number", id)
    }

    pub fn groups(&mut self) -> Result<Vec<u32>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        self.read("group numbers joined by commas", |word| {
            word.split(',').filter(|group| !group.is_empty()).map(id).collect()
        })
    }

    /// An id for `chown`, which the kernel takes as 32 bits: -1 and 4294967295 change nothing.
    pub fn new_id(&mut self) -> Result<Option<u32>> {
        self.read("a user or group number, or -1", |word| {
            let id = word.parse().or_else(|_| word.parse().map(i32::cast_unsigned)).ok()?;
            Some((id != u32::MAX).then_some(id))
        })
    }

    pub fn time(&mut self) -> Result<SetTime> {
        self.read("`now` or a number of seconds", |word| match word {
            "now" => Some(SetTime::Now),
            _ => Some(SetTime::To(Timestamp::new(word.parse().ok()?, 0))),
        })
    }

    pub fn access(&mut self) -> Result<Access> {
        const RIGHTS: &[(u8, Access)] = &[
            (b'f', Access::EXISTS),
            (b'r', Access::READ),
            (b'w', Access::WRITE),
            (b'x', Access::EXECUTE),
        ];
        self.read("`f` or some of `rwx`", |word| {
            let named = RIGHTS.iter().filter(|(letter, _)| word.as_bytes().contains(letter));
            let each_once = named.clone().count() == word.len();
            each_once.then(|| named.fold(Access::empty(), |all, &(_, right)| all | right))
        })
    }

    /// `FLAGS [MODE]`.
    pub fn open_how(&mut self) -> Result<OpenHow> {
        let (mut flags, mut resolve) = (OpenFlags::empty(), Resolve::empty());
        for word in self.read("flags joined by `|`", Some)?.split('|') {
            if let Some(flag) = find(flags::OPEN, word) {
                flags |= OpenFlags::from_bits_truncate(flag);
            } else if let Some(flag) = find(RESOLVE_FLAGS, word) {
                resolve |= flag;
            } else {
                let (open, resolve) = (names(flags::OPEN), names(RESOLVE_FLAGS));
                bail!("`{}` is not a flag; the flags are {open}, {resolve}", excerpt(word));
            }
        }
        let mode = if self.0.is_empty() { 0 } else { self.mode()? };
        Ok(OpenHow { flags, resolve, mode })
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.read(&format!("one of {}", names(choices)), |word| find(choices, word))
    }

    /// A last argument that may be left out.
    pub fn choice_or<T: Copy>(&mut self, default: T, choices: &[(&str, T)]) -> Result<T> {
        if self.0.is_empty() { Ok(default) } else { self.choice(choices) }
    }

    /// Whether a last word that may be left out is there.
    pub fn has(&mut self, word: &str) -> Result<bool> {
        self.choice_or(false, &[(word, true)])
    }

    fn read<T>(&mut self, what: &str, convert: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let [word, rest @ ..] = self.0 else { bail!("missing {what}") };
        self.0 = rest;
        convert(word).ok_or_else(|| anyhow!("`{}` is not {what}", excerpt(word)))
    }
}

fn id(word: &str) -> Option<u32> {
    word.parse().ok().filter(|&id| id != u32::MAX)
}

fn find<T: Copy>(choices: &[(&str, T)], word: &str) -> Option<T> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, value)| value)
}

fn names<T>(choices: &[(&str, T)]) -> String {
    choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ")
}
