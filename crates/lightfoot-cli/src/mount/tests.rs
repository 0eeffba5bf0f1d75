//! Mount specifications: what they parse to, what is refused, and the namespaces that they build.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use lightfoot::{Cache, Errno, FileType, OpenFlags, OpenOptions, Task};

use super::spec::{Filesystem, Spec};
use super::{namespace, value};

fn parse(text: &str) -> Spec {
    Spec::parse(OsStr::new(text)).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn host(source: impl Into<PathBuf>, target: &str, read_only: bool) -> Spec {
    let filesystem = Filesystem::Host { source: source.into(), cache: None };
    Spec { filesystem, target: target.into(), read_only, fifos: false }
}

fn build(specs: &[Spec]) -> anyhow::Result<Task> {
    Ok(namespace::build(specs, super::Intent::Write, Default::default())?.0)
}

fn refusal(specs: &[Spec]) -> String {
    format!("{:#}", build(specs).unwrap_err())
}

fn write_error(task: &Task, path: &str, data: &[u8]) -> Errno {
    task.write(path, data).unwrap_err().errno()
}

#[test]
fn aliases_case_order_and_spacing_do_not_matter() {
    for text in [
        "type=host,src=/A,dst=/b,ro",
        "readonly,target=/b,source=/A,type=host",
        "TYPE=Host,Source=/A,DESTINATION=/b,ReadOnly=True",
        "type=host, src=/A, dst=//b/./c/../, ro=1,",
        r#""type=host","src=/A","dst=/b","ro""#,
    ] {
        assert_eq!(parse(text), host("/A", "/b", true), "{text}");
    }
    for off in ["", ",ro=false", ",readonly=0"] {
        assert_eq!(parse(&format!("type=host,src=/A,dst=/b{off}")), host("/A", "/b", false));
    }
}

#[test]
fn a_fifo_opens_only_on_a_mount_with_fifos() {
    let task =
        build(&[parse("type=tmpfs,dst=/with,fifos"), parse("type=tmpfs,dst=/without")]).unwrap();
    let open = |path| {
        task.make_node(path, FileType::Fifo, 0o600, 0).unwrap();
        task.open_with(path, &OpenOptions::from_flags(OpenFlags::RDWR))
            .map(drop)
            .map_err(|error| error.errno())
    };
    assert_eq!([open("/with/p"), open("/without/p")], [Ok(()), Err(Errno::ENXIO)]);
}

#[test]
fn a_path_may_hold_any_byte() {
    assert_eq!(
        parse(r#"type=host,"src=a,""b""=c",dst=/x=y z"#),
        host(r#"a,"b"=c"#, "/x=y z", false)
    );
    let spec = Spec::parse(OsStr::from_bytes(b"type=host,src=/\xff,dst=/")).unwrap();
    assert_eq!(spec, host(OsStr::from_bytes(b"/\xff"), "/", false));
}

#[test]
fn sizes_are_powers_of_1024() {
    for text in ["67108864", "67108864b", "65536k", "64M", "64m", "64MB", "64MiB", "64 Mi"] {
        assert_eq!(value::size(text.as_bytes()), Some(64 << 20), "{text}");
    }
    assert_eq!(value::size(b"1.5G"), Some(3 << 29));
    assert_eq!(value::size(b"0.1"), Some(1));
    for text in ["M", ".", "-1", "+1", "1e3", "1.2.3", "64X", "64MM", "50%", "16384P", "inf"] {
        assert_eq!(value::size(text.as_bytes()), None, "{text}");
    }
    let limit = |field| parse(&format!("type=tmpfs,dst=/,{field}")).filesystem;
    assert_eq!(
        limit("tmpfs-size=1k"),
        Filesystem::Tmpfs {
            max_bytes: Some(1024),
            archives: Vec::new(),
            folds_case: false,
            has_windows_names: false
        }
    );
    assert_eq!(
        limit("size=0"),
        Filesystem::Tmpfs {
            max_bytes: Some(u64::MAX),
            archives: Vec::new(),
            folds_case: false,
            has_windows_names: false
        }
    );
}

#[test]
fn a_cache_lasts_never_some_seconds_always_or_until_a_change() {
    assert_eq!(value::cache(b"0"), Some(Cache::Never));
    assert_eq!(value::cache(b"0.0"), Some(Cache::Never));
    assert_eq!(value::cache(b"0.25"), Some(Cache::For(Duration::from_millis(250))));
    assert_eq!(value::cache(b"60"), Some(Cache::For(Duration::from_secs(60))));
    assert_eq!(value::cache(b"Always"), Some(Cache::Always));
    assert_eq!(value::cache(b"watch"), Some(Cache::Watch));
    for text in ["-1", "nan", "inf", "1e400", "soon", "99999999999999999999"] {
        assert_eq!(value::cache(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn an_nfs_mount_takes_linuxs_options() {
    let read =
        |fields| parse(&format!("type=nfs,dst=/,src=nfs://a/B?nfsport=1,{fields}")).filesystem;
    let nfs = |options| Filesystem::Nfs { source: b"nfs://a/B?nfsport=1".into(), options };
    let usual = lightfoot_nfs::Options::new();
    assert_eq!(read("hard"), nfs(usual.clone()));
    let soft = usual.soft(true).timeout(Duration::from_millis(1500)).retransmissions(0);
    assert_eq!(
        read("soft,timeo=15,retrans=0,actimeo=0.5,noresvport"),
        nfs(soft.attribute_timeout(Duration::from_millis(500)).reserved_port(false))
    );
}

#[test]
fn a_mistake_names_the_field_and_what_is_allowed() {
    for (text, field, allowed) in [
        ("", "`type` is missing", "tmpfs, host"),
        ("type=ext4,dst=/a", "`type` cannot be `ext4`", "tmpfs, host"),
        ("type=tmpfs", "`dst` is missing", "an absolute path"),
        ("type=tmpfs,target=a", "`target` cannot be `a`", "an absolute path"),
        ("type=tmpfs,dst", "`dst` has no value", "an absolute path"),
        ("type=tmpfs,dst=/a,target=/b", "`dst` is given twice", "once"),
        ("type=tmpfs,dst=/a,ro=maybe", "`ro` cannot be `maybe`", "true, false, 1 or 0"),
        ("type=tmpfs,dst=/a,size=big", "`size` cannot be `big`", "64M"),
        ("type=tmpfs,dst=/a,src=/b", "`src` is not a field of type=tmpfs", "size|tmpfs-size"),
        ("type=host,dst=/a,src=/b,size=1", "`size` is not a field of type=host", "cache"),
        ("type=host,dst=/a,src=", "`src` has no value", "a directory"),
        ("type=host,dst=/a,src=/b,cache=-1", "`cache` cannot be `-1`", "always"),
        ("type=nfs,dst=/a", "`src` is missing", "HOST:/EXPORT"),
        ("type=nfs,dst=/a,src=b:/,timeo=0", "`timeo` cannot be `0`", "tenths"),
        ("type=nfs,dst=/a,src=b:/,hard,soft", "`hard` or `soft`", "not both"),
        (r#"type=host,dst=/a,src="b,c""#, "`src` has a quote", "the whole field"),
        (r#"type=host,dst=/a,"src=b"#, "`src=b`", "never closed"),
        (r#"type=host,"dst=/a"src=b"#, "`dst=/a`", "a comma"),
    ] {
        let message = Spec::parse(OsStr::new(text)).unwrap_err().to_string();
        assert!(message.contains(field) && message.contains(allowed), "{text}: {message}");
    }
}

#[test]
fn any_text_gives_a_clean_mount_point_or_a_printable_error() {
    let pieces: Vec<_> =
        b"type=tmpfs,;type=host,src=a,;dst=/;size=;cache=;ro;,;=;\";/;..;.;9;9999999999;M;iB; ;\x1b;\xff"
            .split(|&byte| byte == b';')
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let mut text = [pieces[random.usize(..2)], pieces[2]].concat();
        text.truncate(random.usize(..4 * text.len()));
        for _ in 0..random.usize(..8) {
            text.extend(pieces[random.usize(..pieces.len())]);
        }
        match Spec::parse(OsStr::from_bytes(&text)) {
            Ok(Spec { target, .. }) => {
                assert!(target.is_absolute() && target.iter().all(|name| name != ".."));
                accepted += 1;
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
    }
    assert!(accepted > 1000, "only {accepted} inputs got through the whole parser");
}

#[test]
fn any_source_survives_quoting() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let length = random.usize(1..10);
        let source: String =
            (0..length).filter_map(|_| random.choice(['a', '"', ',', '=', ' ', '\n'])).collect();
        let text = format!("type=host,\"src={}\",dst=/", source.replace('"', "\"\""));
        assert_eq!(parse(&text), host(source, "/", false));
    }
}

#[test]
fn parents_are_mounted_first_and_mount_points_are_made() {
    let specs = [parse("type=tmpfs,dst=/a/b/c,ro"), parse("type=tmpfs,dst=/a,size=64k")];
    let task = build(&specs).unwrap();
    assert_eq!(write_error(&task, "/a/b/c/file", b""), Errno::EROFS);
    assert_eq!(write_error(&task, "/a/b/file", &[1; 128 << 10]), Errno::ENOSPC);
    task.write("/file", [1; 128 << 10]).unwrap();
}

#[test]
fn a_mount_at_the_root_replaces_the_default() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("note"), "hello").unwrap();
    fs::create_dir(directory.path().join("tmp")).unwrap();
    let specs = [parse("type=tmpfs,dst=/tmp"), host(directory.path(), "/", true)];
    let task = build(&specs).unwrap();
    assert_eq!(task.read("/note").unwrap(), b"hello");
    assert_eq!(write_error(&task, "/note", b""), Errno::EROFS);
    task.write("/tmp/scratch", "only in memory").unwrap();
    assert!(!directory.path().join("tmp/scratch").exists());
}

#[test]
fn no_mount_point_is_made_in_a_host_directory() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    fs::create_dir(root.join("inner")).unwrap();
    fs::write(root.join("file"), "").unwrap();
    // This link leads out of a tmpfs that is mounted on `inner`, back into the host directory.
    std::os::unix::fs::symlink("inner/..", root.join("link")).unwrap();
    for (target, reason) in [
        ("/work/new", "only in a tmpfs"),
        ("/work/link/new", "only in a tmpfs"),
        ("/work/file", "not a directory"),
    ] {
        let message = refusal(&[
            host(root, "/work", false),
            parse("type=tmpfs,dst=/work/inner"),
            parse(&format!("type=tmpfs,dst={target}")),
        ]);
        assert!(message.contains(target) && message.contains(reason), "{message}");
    }
    assert_eq!(fs::read_dir(root).unwrap().count(), 3);
}

#[test]
fn mount_points_are_made_in_a_tmpfs_before_it_becomes_read_only() {
    let task = build(&[parse("type=tmpfs,dst=/,ro"), parse("type=tmpfs,dst=/a")]).unwrap();
    task.write("/a/file", "").unwrap();
    assert_eq!(write_error(&task, "/file", b""), Errno::EROFS);
}

#[test]
fn two_mounts_cannot_share_a_mount_point() {
    for (first, second) in [("/a", "/a/"), ("/", "/a/..")] {
        let specs = [first, "/b", second].map(|path| parse(&format!("type=tmpfs,dst={path}")));
        assert!(refusal(&specs).contains("is given twice"));
    }
}

#[test]
fn a_source_must_be_a_directory_or_a_regular_file() {
    for source in ["/no/such/source", "/dev/null"] {
        let message = refusal(&[host(source, "/a", true)]);
        assert!(message.contains("`src`") && message.contains(source), "{message}");
    }
}

#[test]
fn a_single_file_is_mounted_without_its_neighbours() {
    for (kind, afterwards) in [("host,cache=0", "written"), ("overlay", "real")] {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("file");
        fs::write(&file, "real")
            .and_then(|()| fs::write(file.with_file_name("secret"), ""))
            .unwrap();
        let spec = |target| parse(&format!("type={kind},src={},dst={target}", file.display()));
        let task = build(&[spec("/etc/one")]).unwrap();
        assert_eq!(task.read_to_string("/etc/one").unwrap(), "real");
        task.write("/etc/one", "written").unwrap();
        assert_eq!(task.read_to_string("/etc/one").unwrap(), "written");
        assert_eq!(fs::read_to_string(&file).unwrap(), afterwards);
        for dir in ["/", "/..", "/etc"] {
            assert_eq!(task.read_dir(dir).unwrap().count(), 1);
        }
        assert_eq!(task.remove_file("/etc/one").unwrap_err(), Errno::EBUSY);

        assert!(refusal(&[spec("/")]).contains("cannot be the root"));
        let on_directory = [
            host(directory.path().parent().unwrap(), "/", true),
            spec(&format!("/{}", directory.path().file_name().unwrap().display())),
        ];
        assert!(refusal(&on_directory).contains("is a directory"));
    }
}

#[test]
fn a_single_file_that_an_editor_replaces_can_still_be_read() {
    let directory = tempfile::tempdir().unwrap();
    let [file, new] = ["file", "new"].map(|name| directory.path().join(name));
    fs::write(&file, "old").unwrap();
    let task =
        build(&[parse(&format!("type=host,src={},dst=/one,cache=0", file.display()))]).unwrap();
    assert_eq!(task.read_to_string("/one").unwrap(), "old");
    let old = task.open_with("/one", OpenOptions::new().write(true)).unwrap();
    fs::write(&new, "newer").and_then(|()| fs::rename(&new, &file)).unwrap();
    old.set_len(0).unwrap();

    assert_eq!(task.read_to_string("/one").unwrap(), "newer");
}

#[test]
fn a_mount_point_that_is_made_in_an_overlay_is_no_change() {
    let directory = tempfile::tempdir().unwrap();
    let [lower, upper, file] = ["lower", "upper", "file"].map(|name| directory.path().join(name));
    fs::create_dir(&lower).and_then(|()| fs::write(&file, "text")).unwrap();
    let specs = vec![
        parse(&format!("type=overlay,src={},upper={},dst=/p", lower.display(), upper.display())),
        parse("type=tmpfs,dst=/p/target"),
        parse("type=tmpfs,dst=/p/deep/down/cache"),
        parse("type=tmpfs,dst=/p/used/cache"),
        host(&file, "/p/config/.env", true),
    ];
    let work = |task: Task| {
        ["/p/target/a", "/p/deep/down/cache/a", "/p/used/kept"]
            .into_iter()
            .try_for_each(|path| task.write(path, ""))?;
        assert_eq!(task.read_to_string("/p/config/.env")?, "text");
        Ok(task.read_dir("/p")?.count())
    };
    assert_eq!(
        super::Mounts { specs, extras: Default::default() }
            .run(super::Intent::Write, work)
            .unwrap(),
        4
    );
    let again = lightfoot::overlay::Options::new().upper(&upper).over_host(&lower).unwrap();
    let changes = again.changes().diff().unwrap();
    assert_eq!(
        Vec::from_iter(changes.iter().map(|change| change.path())),
        ["used", "used/kept"].map(PathBuf::from)
    );
}

#[test]
fn a_mount_stays_when_the_host_replaces_its_mount_point() {
    let directory = tempfile::tempdir().unwrap();
    let [mine, theirs, new] = ["mine", "theirs", "new"].map(|name| directory.path().join(name));
    [&mine, &theirs, &new].into_iter().for_each(|path| fs::write(path, "text").unwrap());
    let whole = parse(&format!("type=host,src={},dst=/p,cache=0", directory.path().display()));
    let task = build(&[whole, host(&mine, "/p/theirs", true)]).unwrap();
    fs::rename(&new, &theirs).unwrap();
    assert_eq!(write_error(&task, "/p/theirs", b"guest's"), Errno::EROFS);
}

#[test]
fn proc_describes_the_namespace_s_own_tasks() {
    let task = build(&[parse("type=proc,dst=/proc,hidepid=2")]).unwrap();
    assert_eq!(task.read("/proc/self/comm").unwrap(), b"lightfoot\n");
    assert!(!task.spawn().user(1000, 1000).start().unwrap().exists("/proc/1").unwrap());
    assert!(refusal(&[parse("type=proc,dst=/")]).contains("cannot be the root"));
    let mistake = Spec::parse("type=proc,dst=/proc,hidepid=3".as_ref()).unwrap_err().to_string();
    assert!(mistake.contains("hidepid") && mistake.contains("noaccess"), "{mistake}");
}
