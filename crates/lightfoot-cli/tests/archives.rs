//! `--mount type=tmpfs,from=ARCHIVE`.

use std::io::Write;
use std::process::Command;

use lightfoot::{Task, Tmpfs};

fn archive(files: &[&str]) -> Vec<u8> {
    let (task, mut archive) = (Task::new(Tmpfs::new()), Vec::new());
    files.iter().for_each(|name| task.write(name, name.repeat(5000)).unwrap());
    lightfoot_tar::pack(&task, "/", &mut archive).unwrap();
    archive
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// The names in a tmpfs that is filled from `archives`, or the complaint.
fn list(archives: &[&[u8]], more: &str) -> Result<String, String> {
    let (dir, mut spec) = (tempfile::tempdir().unwrap(), format!("type=tmpfs,dst=/data{more}"));
    for (number, archive) in archives.iter().enumerate() {
        std::fs::write(dir.path().join(number.to_string()), archive).unwrap();
        spec += &format!(",from={number}");
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_lightfoot"));
    let output =
        command.current_dir(&dir).args(["ls", "--mount", &spec, "/data"]).output().unwrap();
    let text =
        |bytes| Vec::from_iter(String::from_utf8(bytes).unwrap().split_whitespace()).join(" ");
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn an_archive_is_read_plain_or_compressed_in_any_number_of_pieces() {
    let plain = archive(&["a", "b"]);
    let pieces =
        |compress: fn(&[u8]) -> Vec<u8>| Vec::from_iter(plain.chunks(4000).flat_map(compress));
    for bytes in
        [&plain, &gzip(&plain), &pieces(gzip), &pieces(|data| zstd::encode_all(data, 1).unwrap())]
    {
        assert_eq!(list(&[bytes], ",ro"), Ok("a b".into()));
    }
}

#[test]
fn further_archives_are_layers() {
    assert_eq!(
        list(&[&archive(&["a", "b", ".wh.x"]), &archive(&[".wh.a", "c"])], "").unwrap(),
        ".wh.x b c"
    );
}

#[test]
fn a_bad_archive_is_named_with_the_cause() {
    let (plain, mut wrong_sum) = (archive(&["a", "b"]), gzip(&archive(&["a"])));
    *wrong_sum.iter_mut().nth_back(5).unwrap() ^= 1;
    for (bytes, more, cause) in [
        (&plain[..], ",size=12K", "cannot unpack \"b\": No space"),
        (&plain[..3000], "", "cut short"),
        (&wrong_sum, "", "checksum"),
        (b"\xfd7zXZ\0", "", "xz"),
    ] {
        let complaint = list(&[bytes], more).unwrap_err();
        assert!(complaint.contains("from=\"0\"") && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn the_tmpfs_can_fold_case_and_have_windows_s_names() {
    assert_eq!(list(&[&archive(&["A", "a", "nul"])], ",casefold"), Ok("a nul".into()));
    let complaint = list(&[&archive(&["nul"])], ",casefold,windows_names").unwrap_err();
    assert!(complaint.contains("Windows does not allow"), "{complaint}");
}
