//! Measures `lightfoot-ufs` against `rufs` on one image file, in interleaved rounds.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lightfoot::Task;
use lightfoot_ufs::{ImageFile, Layout, Options};
use rufs::InodeNum;

const DIRECTORIES: usize = 25;
const FILES: usize = 64;
const LARGE: usize = 32 << 20;
const READ: usize = 128 << 10;
const ROUND: Duration = Duration::from_millis(15);
const ROUNDS: usize = 20;

trait Reader {
    fn len(&mut self, path: &str) -> Result<u64>;
    /// Without `.` and `..`.
    fn count(&mut self, path: &str) -> Result<usize>;
    fn read_large(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize>;
}

struct Lightfoot(Task, lightfoot::File);

impl Lightfoot {
    fn open(image: &Path, options: Options) -> Result<Box<dyn Reader>> {
        let task = Task::new(options.open(image)?);
        let large = task.open("large")?;
        Ok(Box::new(Lightfoot(task, large)))
    }
}

impl Reader for Lightfoot {
    fn len(&mut self, path: &str) -> Result<u64> {
        Ok(self.0.symlink_metadata(path)?.len())
    }

    fn count(&mut self, path: &str) -> Result<usize> {
        Ok(self.0.read_dir(path)?.flatten().map(black_box).count())
    }

    fn read_large(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(self.1.read_at(buffer, offset)?)
    }
}

struct Rufs(rufs::Ufs<File>, InodeNum);

impl Rufs {
    fn open(image: &Path) -> Result<Box<dyn Reader>> {
        let mut rufs = Rufs(rufs::Ufs::open(image, false)?, InodeNum::ROOT);
        rufs.1 = rufs.find("large")?;
        Ok(Box::new(rufs))
    }

    fn find(&mut self, path: &str) -> std::io::Result<InodeNum> {
        path.split('/').try_fold(InodeNum::ROOT, |dir, name| self.0.dir_lookup(dir, name.as_ref()))
    }
}

impl Reader for Rufs {
    fn len(&mut self, path: &str) -> Result<u64> {
        let found = self.find(path)?;
        Ok(self.0.inode_attr(found)?.size)
    }

    fn count(&mut self, path: &str) -> Result<usize> {
        let (dir, mut count) = (self.find(path)?, 0);
        self.0.dir_iter(dir, |name, _, _| {
            count += usize::from(black_box(name) != "." && name != "..");
            None::<()>
        })?;
        Ok(count)
    }

    fn read_large(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(self.0.inode_read(self.1, offset, buffer)?)
    }
}

/// The time of one operation over a round, in ns. It is given a rising number.
fn time(mut operation: impl FnMut(usize) -> Result<bool>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0);
    while count % 16 != 0 || start.elapsed() < ROUND {
        ensure!(operation(count)?, "an answer was wrong");
        count += 1;
    }
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

fn main() -> Result<()> {
    let image = tempfile::NamedTempFile::new()?;
    image.as_file().set_len(128 << 20)?;
    Layout::new().format(ImageFile::open(&image, true)?)?;
    let dirs: Vec<_> = (0..DIRECTORIES).map(|dir| format!("usr/{}/{}", dir / 5, dir % 5)).collect();
    let in_dir = |dir| (0..FILES).map(move |file| format!("{dir}/file-{file}"));
    let mut files: Vec<_> = dirs.iter().flat_map(in_dir).collect();
    let task = Task::new(Options::new().write(true).open(&image)?);
    dirs.iter().try_for_each(|dir| task.create_dir_all(dir))?;
    files.iter().try_for_each(|file| task.write(file, "x"))?;
    task.write("large", vec![7; LARGE])?;
    drop(task);
    fastrand::Rng::with_seed(1).shuffle(&mut files);

    let mut readers = [
        Lightfoot::open(image.path(), Options::new())?,
        Lightfoot::open(image.path(), Options::new().cache_budget(0))?,
        Rufs::open(image.path())?,
    ];
    let (mut best, mut buffer) = ([[f64::MAX; 3]; 3], vec![0; READ]);
    for _ in 0..ROUNDS {
        for (column, reader) in readers.iter_mut().enumerate() {
            let times = [
                time(|turn| Ok(reader.len(&files[turn % files.len()])? == 1))?,
                time(|turn| Ok(reader.count(&dirs[turn % DIRECTORIES])? == FILES))?,
                time(|turn| {
                    Ok(reader.read_large(&mut buffer, (turn * READ % LARGE) as u64)? == READ)
                })?,
            ];
            best.iter_mut().zip(times).for_each(|(row, time)| row[column] = time.min(row[column]));
        }
    }
    println!("{:24}{:>18}{:>18}{:>10}", "ns (× rufs)", "lightfoot", "no name cache", "rufs");
    let names = ["lstat, four names", "list 64 names", "read the next 128 KiB"];
    for (name, [cached, uncached, rufs]) in names.into_iter().zip(best) {
        let [cached, uncached] =
            [cached, uncached].map(|time| format!("{time:.0} ({:.1}×)", rufs / time));
        println!("{name:24}{cached:>18}{uncached:>18}{rufs:10.0}");
    }
    Ok(())
}
