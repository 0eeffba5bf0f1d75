//! Writing changes as a patch in git's format.
//!
//! The patch goes out line by line, each with its kind, so that the caller can colour it.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lightfoot::FileType;
use lightfoot::overlay::{Change, ConflictKind, Version};
use miniz_oxide::deflate::core::{
    CompressorOxide, TDEFLFlush, compress_to_output, create_comp_flags_from_zip_params,
};
use sha2::Digest;

use super::lines;
use super::patch_line::{PatchLine, Sink};
use crate::change;
use crate::git::{self, Filters};
use crate::quote::quoted_word;

/// `git apply` refuses a patch of this length or more.
pub const MAX_LEN: u64 = 1 << 30;
const SYMLINK: u32 = 0o120000;
/// How many bytes one line of a binary patch encodes.
const LINE_BYTES: usize = 52;

/// A file as git knows it.
struct Blob<'a> {
    path: &'a Path,
    mode: u32,
    data: Vec<u8>,
}

/// The [plain](crate::Group::Plain) changes that a patch does not have.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Omitted {
    /// How many changes git's format cannot express, such as times and empty directories.
    pub inexpressible: usize,
    /// The other files that are left out.
    pub files: Vec<OmittedFile>,
}

/// A changed file that a patch does not have.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OmittedFile {
    /// The path, which starts at the tree's root unless it is absolute.
    pub path: PathBuf,
    /// Why the file is left out, as text for the user.
    pub reason: String,
}

struct Writer<'a> {
    /// The tree's path in its checkout. `git apply` takes paths from the top of the checkout,
    /// wherever it is run.
    prefix: Vec<u8>,
    uses_sha256: bool,
    filters: Filters<'a>,
    output: Sink<'a>,
}

/// Writes the patch from the versions that the command started from to the command's own.
pub fn write(tree: &Path, changes: &[Change], output: Sink) -> io::Result<Omitted> {
    let (prefix, uses_sha256) = (git::prefix(tree), git::uses_sha256(tree));
    let filters = Filters::new(tree, changes.iter().flat_map(change::paths));
    let (mut writer, mut omitted) =
        (Writer { prefix, uses_sha256, filters, output }, Omitted::default());
    let parents: HashSet<_> = changes.iter().filter_map(|change| change.path().parent()).collect();
    for change in changes {
        match writer.blobs(change) {
            Err(error) => omitted
                .files
                .push(OmittedFile { path: change.path().to_owned(), reason: format!("{error:#}") }),
            Ok([None, None]) => {
                omitted.inexpressible += usize::from(!parents.contains(change.path()))
            }
            Ok([Some(old), Some(new)])
                if (old.path, old.mode, &old.data) == (new.path, new.mode, &new.data) =>
            {
                omitted.inexpressible += 1
            }
            Ok([Some(old), Some(new)]) if (old.mode == SYMLINK) != (new.mode == SYMLINK) => {
                writer.write(Some(&old), None)?;
                writer.write(None, Some(&new))?;
            }
            Ok([old, new]) => writer.write(old.as_ref(), new.as_ref())?,
        }
    }
    Ok(omitted)
}

impl Writer<'_> {
    /// The old and new versions of a changed file. The error says why the file cannot be in the
    /// patch.
    fn blobs<'a>(&self, change: &'a Change) -> Result<[Option<Blob<'a>>; 2]> {
        let base = change.base();
        ensure!(
            change.before().is_some()
                || change::file_type(change).is_dir()
                || change.conflict() != Some(ConflictKind::Changed),
            "you have removed it"
        );
        let is_lost =
            base.is_none() && change.before().is_some_and(|before| !before.file_type().is_dir());
        ensure!(
            !is_lost,
            "you have changed it too, and there is no copy of what the program started from"
        );
        Ok([
            self.blob(change.renamed_from().unwrap_or(change.path()), base.as_ref())?,
            self.blob(change.path(), change.after())?,
        ])
    }

    fn blob<'a>(&self, path: &'a Path, version: Option<&Version>) -> Result<Option<Blob<'a>>> {
        let Some(version) = version else { return Ok(None) };
        let mode = match version.file_type() {
            FileType::Symlink => SYMLINK,
            FileType::File if version.permissions().mode() & 0o100 == 0 => 0o100644,
            FileType::File => 0o100755,
            _ => return Ok(None),
        };
        ensure!(version.len() < MAX_LEN, "it is too large for a patch");
        let data = version.read().context("it cannot be read")?;
        let data = if mode == SYMLINK {
            data
        } else {
            self.filters.clean(path, data).context("its filter has failed")?
        };
        Ok(Some(Blob { path, mode, data }))
    }

    fn name(&self, side: &str, path: &Path) -> String {
        quoted_word(&[side.as_bytes(), &self.prefix, path.as_os_str().as_bytes()].concat())
    }

    fn object_id(&self, blob: Option<&Blob>) -> String {
        let Some(Blob { data, .. }) = blob else {
            return "0".repeat(if self.uses_sha256 { 64 } else { 40 });
        };
        let header = format!("blob {}\0", data.len());
        if self.uses_sha256 {
            return format!(
                "{:x}",
                sha2::Sha256::new().chain_update(header).chain_update(data).finalize()
            );
        }
        let mut hash = sha1_smol::Sha1::from(header);
        hash.update(data);
        hash.digest().to_string()
    }

    fn header(&mut self, line: String) -> io::Result<()> {
        (self.output)(PatchLine::FileHeader, line.as_bytes())
    }

    fn write(&mut self, old: Option<&Blob>, new: Option<&Blob>) -> io::Result<()> {
        let Some((first, last)) = old.or(new).zip(new.or(old)) else { return Ok(()) };
        self.header(format!(
            "diff --git {} {}",
            self.name("a/", first.path),
            self.name("b/", last.path)
        ))?;
        match (old, new) {
            (None, _) => self.header(format!("new file mode {:o}", last.mode))?,
            (_, None) => self.header(format!("deleted file mode {:o}", first.mode))?,
            _ if first.mode != last.mode => {
                self.header(format!("old mode {:o}\nnew mode {:o}", first.mode, last.mode))?
            }
            _ => {}
        }
        if first.path != last.path {
            self.header(format!(
                "rename from {}\nrename to {}",
                self.name("", first.path),
                self.name("", last.path)
            ))?;
        }
        let [before, after] = [old, new].map(|blob| blob.map_or(&[][..], |blob| &blob.data));
        if before == after {
            return Ok(());
        }
        let is_mode_told = old.is_none() || new.is_none() || first.mode != last.mode;
        let mode = if is_mode_told { String::new() } else { format!(" {:o}", last.mode) };
        self.header(format!("index {}..{}{mode}", self.object_id(old), self.object_id(new)))?;

        // Anything but plain text is written as binary, so that the patch is safe to show on a
        // terminal.
        let is_control = |letter: char| letter.is_control() && !"\n\r\t\x0c".contains(letter);
        if [before, after]
            .iter()
            .any(|data| !str::from_utf8(data).is_ok_and(|text| !text.contains(is_control)))
        {
            (self.output)(PatchLine::Other, b"GIT binary patch")?;
            return [after, before]
                .into_iter()
                .try_for_each(|data| write_literal(data, self.output));
        }
        for (mark, side, blob) in [("---", "a/", old), ("+++", "b/", new)] {
            self.header(format!(
                "{mark} {}",
                blob.map_or("/dev/null".into(), |blob| self.name(side, blob.path))
            ))?;
        }
        lines::write_hunks([before, after], self.output)
    }
}

/// Writes one line of a binary patch: a letter for its length, and then the bytes in base 85.
fn write_line(bytes: &[u8], output: Sink) -> io::Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut line = vec![DIGITS[9 + bytes.len()]];
    for group in bytes.chunks(4) {
        let number =
            u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
        line.extend(
            [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85_u32.pow(power) % 85) as usize]),
        );
    }
    output(PatchLine::Other, &line)
}

/// Writes a whole file as a binary hunk. It is compressed a part at a time, to save memory.
fn write_literal(data: &[u8], output: Sink) -> io::Result<()> {
    output(PatchLine::Other, format!("literal {}", data.len()).as_bytes())?;
    let mut compressor = CompressorOxide::new(create_comp_flags_from_zip_params(6, 15, 0));
    let (mut pending, mut written) = (Vec::new(), Ok(()));
    compress_to_output(&mut compressor, data, TDEFLFlush::Finish, |part| {
        pending.extend_from_slice(part);
        let whole = pending.len() - pending.len() % LINE_BYTES;
        written = pending
            .drain(..whole)
            .as_slice()
            .chunks(LINE_BYTES)
            .try_for_each(|line| write_line(line, output));
        written.is_ok()
    });
    written?;
    pending.chunks(LINE_BYTES).try_for_each(|line| write_line(line, output))?;
    output(PatchLine::Other, b"")
}
