//! `--paths`: checks and times `stat` of the paths that a program looked up, in the program's order,
//! on a fresh mount of the host's root.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use lightfoot::Task;

use super::answer::Answer;
use super::check::{RECHECKS, TICK, Verdict};
use super::mount;
use crate::bench::kernel::Kernel;
use crate::bench::passes::{Passes, time};
use crate::bench::report::{Measurement, Report};
use crate::bench::system::System;
use crate::bench::workload::Workload;

const MAX_FILE_BYTES: u64 = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const PASSES: u32 = 20;

pub struct Replay {
    /// Absolute paths, in the order of the file's lines.
    paths: Vec<PathBuf>,
}

impl Replay {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || {
            let mut text = Vec::new();
            File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
            ensure!(text.len() as u64 <= MAX_FILE_BYTES, "over {} MiB", MAX_FILE_BYTES >> 20);
            Self::parse(&text)
        };
        read().with_context(|| format!("--paths {file:?}"))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let mut paths = Vec::new();
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            ensure!(!line.contains(&0), "line {number} has a NUL byte, which no path can have");
            let path = Path::new(OsStr::from_bytes(line));
            if path.is_absolute() {
                paths.push(path.to_owned());
            } else if !line.trim_ascii().is_empty() {
                paths.push(env::current_dir()?.join(path));
            }
        }
        ensure!(!paths.is_empty(), "it holds no paths");
        Ok(Self { paths })
    }

    /// Returns whether lightfoot and the kernel agree on every path; nothing is timed if they do not.
    pub fn measure(&self, report: &mut Report) -> Result<bool> {
        let verdict = self.compare(|| self.fresh())?;
        if !verdict.announce(self.paths.len(), "of --paths", report) {
            return Ok(false);
        }
        let missing = self.paths.iter().filter(|path| fs::metadata(path).is_err()).count();
        report.facts.push(format!("Missing or out of reach on both sides: {missing}."));
        report.measurements.extend(self.time()?);
        Ok(true)
    }

    fn fresh(&self) -> Result<Task> {
        mount::fresh_at(Path::new("/"), self.paths.len())
    }

    fn compare(&self, fresh: impl Fn() -> Result<Task>) -> Result<Verdict> {
        let (task, mut verdict) = (fresh()?, Verdict::default());
        for path in &self.paths {
            // A difference counts only if it shows again on fresh mounts while the path holds still.
            let mut ours = Answer::of_lightfoot_following(&task, path);
            let kernel = Answer::of_kernel_following(path);
            let mut holds_still = true;
            for _ in 0..RECHECKS {
                if ours == kernel || !holds_still {
                    break;
                }
                ours = Answer::of_lightfoot_following(&fresh()?, path);
                thread::sleep(TICK);
                holds_still = Answer::of_kernel_following(path) == kernel;
            }
            if !holds_still {
                verdict.unsettled += 1;
            } else if ours != kernel {
                verdict.disagreements.push(format!("{path:?}: lightfoot {ours}; kernel {kernel}"));
            }
        }
        Ok(verdict)
    }

    fn time(&self) -> Result<[Measurement; 2]> {
        let c_string = |path: &PathBuf| Kernel::path(path.as_os_str().as_bytes());
        let c_strings = self.paths.iter().map(c_string).collect::<Result<Vec<_>>>()?;
        let lightfoot = || {
            let task = self.fresh()?;
            time(|| {
                for path in &self.paths {
                    black_box(&task.metadata(path));
                }
                Ok(())
            })
        };
        let kernel = || {
            time(|| {
                for path in &c_strings {
                    black_box(&rustix::fs::stat(path.as_c_str()));
                }
                Ok(())
            })
        };
        Passes { workload: Workload::PathsCold, count: PASSES, operations: self.paths.len() }
            .measure(lightfoot, kernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_path_as_it_stands_but_for_its_ending() {
        let replay = Replay::parse(b"\xef\xbb\xbf/a\r\n\r\n \t\n/b c \n/a\n/\xff/").unwrap();
        let paths: Vec<_> = replay.paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
        assert_eq!(paths, [&b"/a"[..], b"/b c ", b"/a", b"/\xff/"]);
    }

    #[test]
    fn a_wrong_answer_is_reported() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let replay = Replay { paths: vec![file.path().into(), file.path().with_extension("no")] };
        assert!(replay.compare(|| replay.fresh()).unwrap().disagreements.is_empty());
        let verdict = replay.compare(|| Ok(Task::new(lightfoot::Tmpfs::new()))).unwrap();
        assert_eq!(verdict.disagreements.len(), 1);
    }
}
