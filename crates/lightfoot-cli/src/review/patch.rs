//! Changes as a patch in git's format.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lightfoot::FileType;
use lightfoot::overlay::{Change, Version};
use similar::TextDiff;

use crate::quote::quoted_word;

/// `git apply` reads no longer patch.
const MAX_LEN: u64 = 1 << 30;
/// After this, the rest of a file's lines are taken as all different.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const SYMLINK: u32 = 0o120000;

/// A file as git knows it.
struct Blob<'a> {
    path: &'a Path,
    mode: u32,
    data: Vec<u8>,
}

fn blob<'a>(path: &'a Path, version: Option<&Version>) -> Result<Option<Blob<'a>>> {
    let Some(version) = version else { return Ok(None) };
    let mode = match version.file_type() {
        FileType::Symlink => SYMLINK,
        FileType::File if version.permissions().mode() & 0o100 == 0 => 0o100644,
        FileType::File => 0o100755,
        _ => return Ok(None),
    };
    ensure!(version.len() < MAX_LEN, "{path:?} is too large for a patch");
    Ok(Some(Blob {
        path,
        mode,
        data: version.read().with_context(|| format!("cannot read {path:?}"))?,
    }))
}

/// Returns how many changes it had no words for.
pub fn write(changes: &[Change], output: &mut impl Write) -> Result<usize> {
    let mut left_out = 0;
    let parents: HashSet<_> = changes.iter().filter_map(|change| change.path().parent()).collect();
    for change in changes {
        let old = blob(change.renamed_from().unwrap_or(change.path()), change.before())?;
        match (old, blob(change.path(), change.after())?) {
            (None, None) => left_out += usize::from(!parents.contains(change.path())),
            (Some(old), Some(new))
                if (old.path, old.mode, &old.data) == (new.path, new.mode, &new.data) =>
            {
                left_out += 1
            }
            (Some(old), Some(new)) if (old.mode == SYMLINK) != (new.mode == SYMLINK) => {
                write_one(Some(&old), None, output)?;
                write_one(None, Some(&new), output)?;
            }
            (old, new) => write_one(old.as_ref(), new.as_ref(), output)?,
        }
    }
    Ok(left_out)
}

fn name(prefix: &str, path: &Path) -> String {
    quoted_word(&[prefix.as_bytes(), path.as_os_str().as_bytes()].concat())
}

fn object_id(blob: Option<&Blob>) -> String {
    blob.map_or("0".repeat(40), |blob| {
        let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", blob.data.len()));
        hash.update(&blob.data);
        hash.digest().to_string()
    })
}

fn write_one(old: Option<&Blob>, new: Option<&Blob>, output: &mut impl Write) -> Result<()> {
    let Some((first, last)) = old.or(new).zip(new.or(old)) else { return Ok(()) };
    writeln!(output, "diff --git {} {}", name("a/", first.path), name("b/", last.path))?;
    match (old, new) {
        (None, _) => writeln!(output, "new file mode {:o}", last.mode)?,
        (_, None) => writeln!(output, "deleted file mode {:o}", first.mode)?,
        _ if first.mode != last.mode => {
            writeln!(output, "old mode {:o}\nnew mode {:o}", first.mode, last.mode)?
        }
        _ => {}
    }
    if first.path != last.path {
        writeln!(
            output,
            "rename from {}\nrename to {}",
            name("", first.path),
            name("", last.path)
        )?;
    }
    let [before, after] = [old, new].map(|blob| blob.map_or(&[][..], |blob| &blob.data));
    if before == after {
        return Ok(());
    }
    let is_mode_told = old.is_none() || new.is_none() || first.mode != last.mode;
    let mode = if is_mode_told { String::new() } else { format!(" {:o}", last.mode) };
    writeln!(output, "index {}..{}{mode}", object_id(old), object_id(new))?;

    // Only plain text is shown, so that the patch can be read on a terminal.
    let is_plain = |text: &&str| {
        !text.contains(|letter: char| letter.is_control() && !"\n\r\t\x0c".contains(letter))
    };
    let [Some(before), Some(after)] =
        [before, after].map(|data| str::from_utf8(data).ok().filter(is_plain))
    else {
        writeln!(output, "GIT binary patch")?;
        return [after, before].into_iter().try_for_each(|data| write_literal(data, output));
    };
    for (mark, prefix, blob) in [("---", "a/", old), ("+++", "b/", new)] {
        writeln!(
            output,
            "{mark} {}",
            blob.map_or("/dev/null".into(), |blob| name(prefix, blob.path))
        )?;
    }
    // Only a line feed ends a line, as for git.
    let [before, after] =
        [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(SEARCH_TIME).diff_slices(&before, &after);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(output, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            let end =
                if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            write!(output, "{}{}{end}", line.tag(), line.value())?;
        }
    }
    Ok(())
}

/// Compressed, and in lines of base 85 that each start with their length.
fn write_literal(data: &[u8], output: &mut impl Write) -> Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    writeln!(output, "literal {}", data.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(data, 6).chunks(52) {
        output.write_all(&[DIGITS[9 + line.len()]])?;
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            output.write_all(
                &[4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85_u32.pow(power) % 85) as usize]),
            )?;
        }
        writeln!(output)?;
    }
    Ok(writeln!(output)?)
}
