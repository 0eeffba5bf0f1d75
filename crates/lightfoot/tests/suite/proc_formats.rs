//! The `procfs-core` crate, which knows nothing of lightfoot, reads the files of /proc.

use std::time::Duration;

use lightfoot::proc::{Figures, RunState, SystemFigures, TaskFigures};
use lightfoot::{Credentials, MountOptions, Proc, Program, Task, device_parts};
use procfs_core::process::{MountInfos, Stat, StatM, Status};
use procfs_core::{
    ExplicitSystemInfo, FromRead, FromReadSI, KernelStats, LoadAverage, Meminfo, MountEntry, Uptime,
};

use crate::scene::{tree, with_proc};

fn parse<T: FromRead>(task: &Task, path: &str) -> T {
    T::from_read(task.open(path).unwrap()).unwrap()
}

struct Busy;

impl Figures for Busy {
    fn system(&self) -> SystemFigures {
        let mut figures = SystemFigures::default();
        (figures.cpus, figures.memory, figures.free_memory) = (38, 200 << 30, 1 << 30);
        (figures.load, figures.user_time) = ([1.5, 0.25, 12.0], Duration::from_secs(38));
        figures
    }

    fn task(&self, id: u32) -> TaskFigures {
        let mut figures = TaskFigures::default();
        (figures.state, figures.nice, figures.session) = (RunState::Stopped, -5, Some(1));
        (figures.user_time, figures.system_time) =
            (Duration::from_millis(1230), Duration::from_secs(id.into()));
        (figures.virtual_memory, figures.resident_memory) = (64 << 20, 8 << 20);
        figures
    }
}

fn busy() -> Task {
    let task = tree(&["/proc/"]);
    task.mount("/proc", Proc::new(&task).figures(Busy)).unwrap();
    task
}

#[test]
fn stat_status_and_statm_describe_the_task() {
    let first = busy();
    let who = Credentials::new(1000, 100).with_groups(&[27, 4]);
    let program = Program::new("/bin/a) (b\n\\c").args(["", "two words"]).env("KEY", "a=b");
    let task = first.spawn().id(40).credentials(who).umask(0o027).program(program).start().unwrap();
    let thread = task.spawn_thread().unwrap();

    let stat: Stat = parse(&first, "/proc/40/stat");
    assert_eq!((stat.pid, &*stat.comm, stat.state, stat.ppid), (40, "a) (b\n\\c", 'T', 1));
    assert_eq!(
        (stat.pgrp, stat.session, stat.num_threads, stat.nice, stat.priority),
        (40, 1, 2, -5, 15)
    );
    assert_eq!((stat.utime, stat.stime, stat.vsize, stat.rss), (123, 4000, 64 << 20, 2048));
    assert_eq!((stat.exit_signal, stat.exit_code), (Some(17), Some(0)));
    let statm: StatM = parse(&first, "/proc/40/statm");
    assert_eq!((statm.size, statm.resident), (16384, 2048));

    let status: Status = parse(&thread, "/proc/thread-self/status");
    assert_eq!(
        (&*status.name, &*status.state, status.umask),
        ("a) (b\\n\\\\c", "T (stopped)", Some(0o027))
    );
    assert_eq!((status.pid, status.tgid, status.ppid, status.threads), (2, 40, 1, 2));
    assert_eq!(
        (status.ruid, status.fuid, status.egid, &status.groups[..]),
        (1000, 1000, 100, &[4, 27][..])
    );
    assert_eq!((status.vmsize, status.vmrss, status.capeff), (Some(65536), Some(8192), 0));
    assert_eq!(
        (status.cpus_allowed, status.cpus_allowed_list),
        (Some(vec![0x3f, u32::MAX]), Some(vec![(0, 37)]))
    );
    assert_ne!(parse::<Status>(&first, "/proc/self/status").capeff, 0);

    assert_eq!(first.read("/proc/40/cmdline").unwrap(), b"/bin/a) (b\n\\c\0\0two words\0");
    assert_eq!(task.spawn().start().unwrap().read("/proc/self/environ").unwrap(), b"KEY=a=b\0");
}

#[test]
fn the_system_s_files_have_the_embedder_s_figures_or_the_defaults() {
    let task = busy();
    drop(task.spawn().start().unwrap());
    let memory: Meminfo = parse(&task, "/proc/meminfo");
    assert_eq!((memory.mem_total, memory.mem_free, memory.swap_total), (200 << 30, 1 << 30, 0));
    let load: LoadAverage = parse(&task, "/proc/loadavg");
    assert_eq!(
        (load.one, load.five, load.fifteen, load.max, load.latest_pid),
        (1.5, 0.25, 12.0, 1, 2)
    );
    let info = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 100,
        page_size: 4096,
        is_little_endian: true,
    };
    let stats = KernelStats::from_read(task.open("/proc/stat").unwrap(), &info).unwrap();
    assert_eq!(
        (stats.total.user, stats.cpu_time.len(), stats.cpu_time[37].user, stats.processes),
        (3800, 38, 100, 2)
    );
    assert!(stats.btime.abs_diff(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()) < 60);

    let plain = with_proc(&[]);
    assert_eq!(parse::<Meminfo>(&plain, "/proc/meminfo").mem_total, 1 << 30);
    assert_eq!(parse::<Stat>(&plain, "/proc/1/stat").state, 'S');
    std::thread::sleep(Duration::from_millis(30));
    let uptime: Uptime = parse(&plain, "/proc/uptime");
    assert!((0.03..60.0).contains(&uptime.uptime) && uptime.idle == uptime.uptime);
    assert!(parse::<Stat>(&plain.spawn().start().unwrap(), "/proc/self/stat").starttime >= 3);
}

#[test]
fn the_tables_of_mounts_keep_awkward_names_in_their_fields() {
    const AWKWARD: &str = "/a b\t(c)\n\\";
    let task = with_proc(&["/source/", &format!("{AWKWARD}/")]);
    task.bind("/source", AWKWARD).unwrap();
    task.remount(AWKWARD, MountOptions::new().read_only(true).no_exec(true).no_symfollow(true))
        .unwrap();

    let [root, proc, bound] = &parse::<MountInfos>(&task, "/proc/self/mountinfo").0[..] else {
        panic!("not three mounts")
    };
    assert_eq!(
        (&*root.fs_type, &*proc.fs_type, proc.mount_point.to_str()),
        ("tmpfs", "proc", Some("/proc"))
    );
    let (major, minor) = device_parts(task.metadata("/").unwrap().dev());
    assert_eq!(
        (bound.pid, &*bound.root, &bound.majmin),
        (root.mnt_id, "/source", &format!("{major}:{minor}"))
    );
    assert_eq!(bound.mount_point.to_str(), Some(r"/a\040b\011(c)\012\134"));
    let entries: Vec<MountEntry> = parse(&task, "/proc/mounts");
    assert_eq!((entries.len(), entries[2].fs_mntops.len()), (3, 5));
    let text = task.read_to_string("/proc/mounts").unwrap();
    assert!(text.ends_with(" tmpfs ro,nodev,noexec,relatime,nosymfollow 0 0\n"), "{text}");
}
