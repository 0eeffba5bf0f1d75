//! `lightfoot ufs`: making and checking images.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use lightfoot::Task;
use lightfoot_ufs::{ImageFile, Layout, Options};

use crate::files::copy::{Choices, copy, on_host};
use crate::interrupt;
use crate::mount::parse_size;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a UFS2 image, laid out as FreeBSD's newfs would
    New(NewArgs),
    /// Check an image; exit 0 only if it is consistent
    Check(CheckArgs),
}

#[derive(clap::Args)]
pub struct NewArgs {
    /// The file to make, which must not exist
    image: PathBuf,

    /// The image's size, such as 64M
    #[arg(long, value_name = "N", value_parser = parse_size)]
    size: u64,

    /// Fill it with what is in this directory, owners included
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the image is consistent, or is now; 1 if it is not; 2 if \
                        it cannot be checked."
)]
pub struct CheckArgs {
    /// A file or device
    image: PathBuf,

    /// Mend what a crash of lightfoot's can leave
    #[arg(long)]
    repair: bool,

    /// Which partition of a disk, if several are UFS
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::New(args) => interrupt::after_cleanup(|| {
            let file = File::create_new(&args.image)
                .with_context(|| format!("cannot make {:?}", args.image))?;
            fill(file, &args).inspect_err(|_| drop(fs::remove_file(&args.image)))
        }),
        Command::Check(args) => check(&args),
    }
}

fn fill(file: File, args: &NewArgs) -> Result<ExitCode> {
    file.set_len(args.size).context("cannot give the image that size")?;
    drop(file);
    Layout::new().format(ImageFile::open(&args.image, true)?)?;
    let Some(dir) = &args.from else { return Ok(ExitCode::SUCCESS) };
    ensure!(dir.is_dir(), "--from {dir:?} is no directory");
    let is_inside = args.image.canonicalize()?.starts_with(dir.canonicalize()?);
    ensure!(!is_inside, "the image would be copied into itself; put it outside {dir:?}");
    let ((host, from), ufs) = (on_host(dir)?, Options::new().write(true).open(&args.image)?);
    let monitor = ufs.monitor();
    let choices = Choices { owners: true, devices: true, ..Choices::default() };
    let status = copy(&host, &from, &Task::new(ufs), Path::new("/"), &choices)?;
    monitor.outcome().transpose()?;
    Ok(status)
}

fn check(args: &CheckArgs) -> Result<ExitCode> {
    let options = args.partition.into_iter().fold(Options::new(), Options::partition);
    let open = |write| ImageFile::open(&args.image, write);
    let (found, mut output) = (options.check(open(false)?)?, io::stdout().lock());
    for problem in found.problems() {
        writeln!(output, "{problem}")?;
    }
    if let more @ 1.. = found.count() - found.problems().len() as u64 {
        writeln!(output, "and {more} more problems")?;
    }
    let (is_consistent, verdict) = if found.is_consistent() {
        (true, "consistent")
    } else if !found.is_repairable() {
        (false, "damaged in a way that no crash leaves; run FreeBSD's fsck on it")
    } else if !args.repair && found.obstacle().is_some() {
        (false, "not consistent, and of a kind that only FreeBSD's fsck can mend")
    } else if !args.repair {
        (false, "not consistent; --repair mends this")
    } else if options.repair(open(true)?).and_then(|_| options.check(open(false)?))?.is_consistent()
    {
        (true, "repaired")
    } else {
        (false, "still not consistent; run FreeBSD's fsck on it")
    };
    writeln!(output, "The filesystem is {verdict}.")?;
    Ok(if is_consistent { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
