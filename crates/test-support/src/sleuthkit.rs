//! A UFS image as The Sleuth Kit reads it.

use std::path::Path;
use std::process::Command;

use lightfoot::FileType;

use crate::{Object, Snapshot};

fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().expect("this test needs Debian's sleuthkit");
    assert!(output.status.success(), "{command:?}: {}", output.stderr.escape_ascii());
    output.stdout
}

/// From a mode as `fls` prints it, such as `r/rrwsr-xr-x`.
fn mode(text: &str) -> u32 {
    let file_type = match text.as_bytes()[2] {
        b'r' => FileType::File,
        b'd' => FileType::Directory,
        b'l' => FileType::Symlink,
        b'p' => FileType::Fifo,
        b'c' => FileType::CharDevice,
        b'b' => FileType::BlockDevice,
        _ => FileType::Socket,
    };
    let bits = text.bytes().skip(3).zip((0..9).rev()).map(|(letter, bit)| {
        let special = u32::from(b"sStT".contains(&letter)) << (9 + bit / 3);
        special | u32::from(letter.is_ascii_lowercase()) << bit
    });
    file_type.to_mode() | bits.sum::<u32>()
}

fn read(image: &Path, max_read: u64) -> Snapshot {
    let listing = run(Command::new("fls").args(["-r", "-u", "-m", "/"]).arg(image));
    let mut all = Vec::new();
    for line in String::from_utf8(listing).unwrap().lines() {
        let [_, name, ino, modes, uid, gid, len, ..] = line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("fls printed {line:?}");
        };
        let (path, target) = name.split_once(" -> ").unwrap_or((name, ""));
        let mut object = Object {
            mode: mode(modes),
            owner: (uid.parse().unwrap(), gid.parse().unwrap()),
            len: if modes.starts_with('d') { 0 } else { len.parse().unwrap() },
            ..Object::default()
        };
        object.add_data(0, target.as_bytes());
        if modes.starts_with('r') && (1..=max_read).contains(&object.len) {
            object.add_data(0, &run(Command::new("icat").arg(image).arg(ino)));
        }
        if !path.starts_with("/$OrphanFiles") {
            all.push((path.into(), ino.parse().unwrap(), object));
        }
    }
    Snapshot::from_inodes(all)
}

/// Where The Sleuth Kit's reading of `image` differs from `expected`. It shows neither the root
/// nor extended attributes.
pub fn difference(image: &Path, expected: &Snapshot) -> Option<String> {
    // `icat` fails on a hole that is longer than the image, so such files go by their length alone.
    let max_read = image.metadata().unwrap().len();
    let mut expected = expected.clone().masked(|object| {
        object.xattrs.clear();
        if object.len > max_read {
            object.pages.clear();
        }
    });
    expected.0.remove(&b""[..]);
    read(image, max_read).difference(&expected)
}
