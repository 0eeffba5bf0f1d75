//! Filling a tmpfs from a tar archive of the host.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use lightfoot::Task;
use lightfoot_tar::Unpack;

/// The archive's first bytes say how it is compressed, whatever its name.
fn open(path: &Path) -> Result<Box<dyn Read>> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(6).read_to_end(&mut start)?;
    let whole = BufReader::new(io::Cursor::new(start.clone()).chain(file));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        // The second is a frame that is skipped, with which `pzstd` starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            bail!("it is compressed with xz; only gzip and zstd are read")
        }
        _ => Box::new(whole),
    })
}

pub fn unpack(path: &Path, is_layer: bool, task: &Task, dir: &Path) -> Result<()> {
    let mut archive = open(path)?;
    Unpack::new().devices(true).layer(is_layer).run(&mut archive, task, dir)?;
    // A compressed stream has its checksum after the archive's end.
    io::copy(&mut archive, &mut io::sink()).map(drop).context("the archive is damaged")
}
