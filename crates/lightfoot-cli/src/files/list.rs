//! `lightfoot ls`: lists directories in the mounts, in the manner of `ls -A`.

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use lightfoot::{FileType, Handle, Location, Metadata, Task, device_parts};
use lightfoot_sandbox::quote::quoted;

use crate::mount::{Intent, Mounts};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mounts: Mounts,

    /// Show mode, links, owner, group, size and time of change (UTC)
    #[arg(short)]
    long: bool,

    /// List subdirectories too
    #[arg(short = 'R')]
    recursive: bool,

    /// A directory or file in the mounts
    #[arg(default_value = "/")]
    path: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.mounts.run(Intent::Read, |task| {
        let mut lister =
            Lister { task: &task, args: &args, output: BufWriter::new(io::stdout().lock()) };
        let is_whole = lister.list()?;
        lister.output.flush()?;
        Ok(if is_whole { ExitCode::SUCCESS } else { crate::TROUBLE.into() })
    })
}

struct Lister<'a, W> {
    task: &'a Task,
    args: &'a Args,
    output: W,
}

impl<W: Write> Lister<'_, W> {
    /// Returns whether everything could be read.
    fn list(&mut self) -> Result<bool> {
        let (task, path) = (self.task, self.args.path.as_os_str().as_bytes());
        // As with `ls`, a symlink to a directory stands for it, except in the long format.
        let followed = task.handle(path).ok().filter(|_| !self.args.long);
        let top = followed.map_or_else(|| task.handle(Location::new(path).follow(false)), Ok);
        let top = top.with_context(|| format!("cannot list {}", quoted(path)))?;
        if !top.file_type().is_dir() {
            let line = self.line(&top, path)?;
            return Ok(writeln!(self.output, "{line}").map(|()| true)?);
        }

        let (mut pending, mut is_whole, mut gap) = (vec![(path.to_vec(), top)], true, "");
        while let Some((path, dir)) = pending.pop() {
            if self.args.recursive {
                writeln!(self.output, "{}{}:", std::mem::replace(&mut gap, "\n"), quoted(&path))?;
            }
            let mut complain = |path: &[u8], error: lightfoot::Error| {
                is_whole = false;
                writeln!(io::stderr(), "lightfoot: cannot list {}: {error}", quoted(path))
            };
            let mut names = Vec::new();
            let listed = task.read_dir(&dir).and_then(|mut entries| {
                entries.try_for_each(|entry| entry.map(|entry| names.push(entry.name().to_vec())))
            });
            listed.or_else(|error| complain(&path, error))?;
            names.sort_unstable();
            names.dedup();
            let above = pending.len();
            for name in names {
                let path = [path.strip_suffix(b"/").unwrap_or(&path), b"/", &name].concat();
                if !self.args.long && !self.args.recursive {
                    writeln!(self.output, "{}", quoted(&name))?;
                    continue;
                }
                let found = task.handle(dir.at(&name).follow(false));
                match found.and_then(|found| Ok((self.line(&found, &name)?, found))) {
                    Ok((line, found)) => {
                        writeln!(self.output, "{line}")?;
                        let descends = self.args.recursive && found.file_type().is_dir();
                        pending.extend(descends.then_some((path, found)));
                    }
                    Err(error) => complain(&path, error)?,
                }
            }
            pending[above..].reverse();
        }
        Ok(is_whole)
    }

    fn line(&self, object: &Handle, name: &[u8]) -> lightfoot::Result<String> {
        if !self.args.long {
            return Ok(quoted(name));
        }
        let metadata = self.task.symlink_metadata(object)?;
        let size = match (metadata.file_type(), device_parts(metadata.rdev())) {
            (FileType::CharDevice | FileType::BlockDevice, (major, minor)) => {
                format!("{major}, {minor}")
            }
            _ => metadata.len().to_string(),
        };
        let time = jiff::Timestamp::from_second(metadata.mtime())
            .map_or(metadata.mtime().to_string(), |time| time.strftime("%F %R").to_string());
        let (links, uid, gid) = (metadata.nlink(), metadata.uid(), metadata.gid());
        let mut line = format!(
            "{} {links:3} {uid:5} {gid:5} {size:>10} {time} {}",
            mode(&metadata),
            quoted(name)
        );
        if metadata.is_symlink() {
            line = line + " -> " + &quoted(self.task.read_link(object)?.as_os_str().as_bytes());
        }
        Ok(line)
    }
}

fn mode(metadata: &Metadata) -> String {
    let mode = metadata.mode();
    let mut letters = vec![b"?pc?d?b?-?l?s???"[mode as usize >> 12]];
    for (class, special) in [(2, b"Ss"), (1, b"Ss"), (0, b"Tt")] {
        let [read, write, run] = [2, 1, 0].map(|bit| (mode >> (3 * class + bit) & 1) as usize);
        let last = if mode >> (9 + class) & 1 == 1 { special } else { b"-x" };
        letters.extend([b"-r"[read], b"-w"[write], last[run]]);
    }
    letters.into_iter().map(char::from).collect()
}
