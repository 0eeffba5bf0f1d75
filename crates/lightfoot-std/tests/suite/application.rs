// It is included twice, with `fs` and `unix` from `std` and from `lightfoot_std`.

use std::fmt::Debug;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{
    DirBuilderExt, DirEntryExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

fn show(result: io::Result<impl Debug>) -> String {
    match result {
        Ok(value) => format!("{value:?}"),
        // Where `std` makes an error itself, a task's has a number.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => "InvalidInput".into(),
        Err(error) => format!("{:?} {:?}", error.kind(), error.raw_os_error()),
    }
}

/// What does not depend on the type of filesystem.
fn describe(file: fs::Metadata) -> String {
    let (kind, size) = (file.file_type(), (!file.is_dir()).then(|| (file.len(), file.nlink())));
    let kinds = [kind.is_dir(), kind.is_file(), kind.is_symlink(), kind.is_fifo(), kind.is_socket()];
    format!("{kinds:?} {:o} {size:?} {}:{}", file.permissions().mode(), file.uid(), file.gid())
}

fn list(dir: &Path, top: &Path) -> io::Result<Vec<String>> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let found = entry.metadata();
        let agrees = found.as_ref().ok().map(|found| {
            (found.ino() == entry.ino(), Some(found.file_type()) == entry.file_type().ok())
        });
        let path = entry.path().to_string_lossy().replace(&*top.to_string_lossy(), "");
        Ok(format!("{path} {:?} {agrees:?} {}", entry.file_name(), show(found.map(describe))))
    };
    let mut all = fs::read_dir(dir)?.map(describe).collect::<io::Result<Vec<_>>>()?;
    all.sort();
    Ok(all)
}

pub fn open_files(dir: &Path) -> Vec<String> {
    let (path, time) = (dir.join("file"), UNIX_EPOCH + Duration::new(1_000_000, 0));
    let mut file = fs::File::create_new(&path).unwrap();
    let (mut clone, mut reader) = (file.try_clone().unwrap(), fs::File::open(&path).unwrap());
    let (mut one, mut two, mut text) = ([0; 3], [0; 20], String::new());
    let is_refused = |tried| matches!(tried, Err(fs::TryLockError::WouldBlock));
    vec![
        show(fs::File::create_new(&path).map(drop)),
        show(file.write_vectored(&[IoSlice::new(b"hello, "), IoSlice::new(b"world")])),
        show(clone.stream_position()),
        show(clone.seek(SeekFrom::Current(-20))),
        show(clone.seek(SeekFrom::End(-5))),
        show((&file).read_vectored(&mut [IoSliceMut::new(&mut one), IoSliceMut::new(&mut two)])),
        format!("{one:?} {two:?}"),
        show(file.write_all_at(b"far", 20).and_then(|()| file.flush())),
        show(file.read_exact_at(&mut two, 3).map(|()| two)),
        show(file.read_exact_at(&mut two, 4)),
        show(reader.read_to_string(&mut text).map(|_| text)),
        show(reader.write(b"no")),
        show(reader.set_len(0)),
        show(file.set_len(2).and_then(|()| file.sync_data()).and_then(|()| file.sync_all())),
        show(file.set_permissions(fs::Permissions::from_mode(0o640))),
        show(unix::fchown(&file, None, None)),
        show(file.set_modified(time).and_then(|()| file.metadata()?.modified())),
        show(file.set_times(fs::FileTimes::new().set_accessed(time + Duration::from_secs(1)))),
        show(reader.metadata().map(|found| (found.atime(), found.mtime(), describe(found)))),
        show(file.lock().map(|()| [reader.try_lock(), reader.try_lock_shared()].map(is_refused))),
        show(clone.unlock().and_then(|()| reader.lock_shared())),
        format!("{:?}", [file.try_lock_shared(), file.try_lock()].map(is_refused)),
        show(fs::write(&path, b"\xff").and_then(|()| fs::read_to_string(&path))),
        show(fs::File::open(dir).and_then(|dir| dir.sync_all())),
        show(fs::metadata(dir.join("a\0b")).map(drop)),
        show(fs::create_dir_all("")),
        show(fs::exists("")),
        show(fs::read_dir(dir).and_then(|mut listing| {
            let entry = listing.next().unwrap()?;
            fs::remove_file(&path).and_then(|()| entry.metadata().map(describe))
        })),
    ]
}

pub fn options(dir: &Path) -> Vec<String> {
    let open = |bits: u32| {
        let (path, has) = (dir.join(bits.to_string()), |bit: u32| bits >> bit & 1 == 1);
        has(6).then(|| fs::write(&path, "old").unwrap());
        let mut options = fs::File::options();
        options.read(has(0)).write(has(1)).append(has(2)).truncate(has(3));
        options.create(has(4)).create_new(has(5)).mode(0o660);
        let used = options.open(&path).map(|mut file| {
            [show(file.read(&mut [0])), show(file.write(b"n"))]
        });
        format!("{bits}: {} {}", show(used), show(fs::read(&path).and_then(|all| {
            Ok((all, describe(fs::metadata(&path)?)))
        })))
    };
    (0..128).map(open).collect()
}

pub fn random(top: &Path, seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut step = || {
        let [from, to] = [(); 2].map(|()| {
            let names = (0..random.usize(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]);
            Vec::from_iter(names).join("/") + ["", "", "", "", "/"][random.usize(..5)]
        });
        let (one, two, call) = (top.join(&from), top.join(&to), random.u8(..20));
        let is_same = || {
            let ino = |path| fs::metadata(path).map(|found| found.ino()).ok();
            ino(&one) == ino(&two)
        };
        let result = match call {
            0 | 1 => show(fs::write(&one, &to)),
            2 => show(fs::create_dir(&one)),
            3 => show(fs::create_dir_all(&one)),
            4 => show(fs::DirBuilder::new().mode(0o750).recursive(random.bool()).create(&one)),
            5 => show(unix::symlink(&to, &one)),
            6 => show(fs::hard_link(&one, &two)),
            7 => show(fs::rename(&one, &two)),
            8 => show(fs::remove_file(&one)),
            9 => show(fs::remove_dir(&one)),
            10 => show(fs::remove_dir_all(&one)),
            // `std` would empty the file, where a task refuses.
            11 => show(if is_same() { Ok(0) } else { fs::copy(&one, &two) }),
            12 => show(fs::read(&one)),
            13 => show(fs::metadata(&one).map(describe)),
            14 => show(fs::symlink_metadata(&one).map(describe)),
            15 => show(fs::read_link(&one)),
            16 => show(fs::canonicalize(&one).map(|path| path.strip_prefix(top).map(Path::to_owned))),
            17 => show(fs::exists(&one)),
            18 => show(fs::set_permissions(&one, fs::Permissions::from_mode(0o700 | random.u32(..64)))),
            _ => show(list(&one, top)),
        };
        format!("seed {seed}: call {call} on {from} and {to}: {result}")
    };
    let mut results: Vec<_> = (0..150).map(|_| step()).collect();
    results.push(show(list(top, top)));
    results
}
