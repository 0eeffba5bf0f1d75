//! Takes a call's arguments one by one, each as its type, and says what is wrong with a bad one.

use anyhow::{Result, anyhow, bail};
use lightfoot::{Access, OpenFlags, Resolve, SetTime, Timestamp};

use super::call::{OpenHow, PathArg};
use super::words::{excerpt, unquote};

const OPEN_FLAGS: &[(&str, OpenFlags)] = &[
    ("RDONLY", OpenFlags::RDONLY),
    ("WRONLY", OpenFlags::WRONLY),
    ("RDWR", OpenFlags::RDWR),
    ("CREAT", OpenFlags::CREAT),
    ("EXCL", OpenFlags::EXCL),
    ("TRUNC", OpenFlags::TRUNC),
    ("APPEND", OpenFlags::APPEND),
    ("DIRECTORY", OpenFlags::DIRECTORY),
    ("NOFOLLOW", OpenFlags::NOFOLLOW),
    ("PATH", OpenFlags::PATH),
    ("TMPFILE", OpenFlags::TMPFILE),
];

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
            if let Some(flag) = find(OPEN_FLAGS, word) {
                flags |= flag;
            } else if let Some(flag) = find(RESOLVE_FLAGS, word) {
                resolve |= flag;
            } else {
                let (open, resolve) = (names(OPEN_FLAGS), names(RESOLVE_FLAGS));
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
