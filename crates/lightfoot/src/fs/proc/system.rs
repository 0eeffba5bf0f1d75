//! The standard entries at the top of /proc, and under `sys`.

use std::collections::HashSet;
use std::time::Duration;

use super::Proc;
use super::entry_tree::{Content, EntryTree, Rights};
use super::text::{Text, ticks};
use crate::backend::{Call, CallerText, Link};
use crate::names::CacheCounts;
use crate::process::MAX_DESCRIPTORS;
use crate::walk::Context;

type Write = fn(&Proc, &Call, &mut Text);

const FILES: &[(&str, Write)] = &[
    ("cpuinfo", processors),
    ("loadavg", load_average),
    ("meminfo", memory),
    ("stat", statistics),
    ("uptime", uptime),
    ("sys/kernel/ostype", |_, _, text| _ = text.put("Linux\n")),
    ("sys/kernel/osrelease", |_, _, text| _ = text.put("6.18.0-lightfoot\n")),
    ("sys/kernel/pid_max", |proc, _, text| line(text, proc.table.census().limit)),
    ("sys/fs/mount-max", |proc, call, text| line(text, reader_mounts(proc, call).0 as u64)),
    ("sys/fs/nr_open", |_, _, text| line(text, MAX_DESCRIPTORS)),
    ("sys/fs/protected_fifos", |_, _, text| line(text, false)),
    ("sys/fs/protected_hardlinks", |_, _, text| line(text, true)),
    ("sys/fs/protected_regular", |_, _, text| line(text, false)),
    ("sys/fs/protected_symlinks", |_, _, text| line(text, false)),
    ("sys/fs/dentry-state", dentry_state),
    ("sys/fs/name-cache", name_caches),
];

pub(super) fn standard_entries() -> EntryTree {
    let links = [
        ("self", Link::Caller(CallerText::Process)),
        ("thread-self", Link::Caller(CallerText::Thread)),
        ("mounts", Link::Text(b"self/mounts".into())),
        ("net", Link::Text(b"self/net".into())),
    ];
    let links = links.map(|(path, link)| (path, Content::Link(link), 0o777));
    let files = FILES.iter().map(|&(path, write)| (path, Content::Standard(write), 0o444));
    let entries = EntryTree::default();
    for (path, content, mode) in files.chain(links) {
        entries
            .add(path.as_bytes(), content, Rights::public(mode))
            .expect("the standard paths are valid");
    }
    entries
}

fn line(text: &mut Text, number: impl Into<u64>) {
    text.number(number).put("\n");
}

/// The processors, and the time that they have spent in programs, in the system and idle.
fn times(proc: &Proc, uptime: Duration) -> (u64, [u64; 3]) {
    let figures = proc.figures.system();
    let cpus = u64::from(figures.processors());
    let [user, system] = [figures.user_time, figures.system_time].map(ticks);
    (cpus, [user, system, (ticks(uptime) * cpus).saturating_sub(user).saturating_sub(system)])
}

/// `cpuinfo`. The C library counts processors from it, and `ps` fails without it.
fn processors(proc: &Proc, _: &Call, text: &mut Text) {
    for cpu in 0..proc.figures.system().processors() {
        text.put("processor\t:").field(cpu).put("\nmodel name\t: lightfoot\n\n");
    }
}

fn uptime(proc: &Proc, _: &Call, text: &mut Text) {
    let uptime = proc.table.started.0.elapsed();
    let (up, (_, [.., idle])) = (ticks(uptime), times(proc, uptime));
    text.put(format!("{}.{:02} {}.{:02}\n", up / 100, up % 100, idle / 100, idle % 100));
}

fn statistics(proc: &Proc, _: &Call, text: &mut Text) {
    let (cpus, spent) = times(proc, proc.table.started.0.elapsed());
    let row = |text: &mut Text, [user, system, idle]: [u64; 3]| {
        text.field(user).put(" 0").field(system).field(idle).put(" 0 0 0 0 0 0\n");
    };
    row(text.put("cpu "), spent);
    (0..cpus).for_each(|cpu| row(text.put("cpu").number(cpu), spent.map(|all| all / cpus)));
    text.put("intr 0\nctxt 0\nbtime").field(proc.table.started.1.seconds().max(0) as u64);
    text.put("\nprocesses").field(proc.table.census().ever_started);
    text.put("\nprocs_running 1\nprocs_blocked 0\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n");
}

fn load_average(proc: &Proc, _: &Call, text: &mut Text) {
    let [short, medium, long] =
        proc.figures.system().load.map(|load| if load.is_finite() { load.max(0.0) } else { 0.0 });
    let census = proc.table.census();
    text.put(format!("{short:.2} {medium:.2} {long:.2} 1/{} {}\n", census.threads, census.last_id));
}

fn memory(proc: &Proc, _: &Call, text: &mut Text) {
    const ZEROS: &str = "Buffers Cached SwapCached Active Inactive Unevictable Mlocked SwapTotal \
        SwapFree Dirty Writeback AnonPages Mapped Shmem Slab SReclaimable SUnreclaim CommitLimit \
        Committed_AS VmallocTotal VmallocUsed VmallocChunk";
    let figures = proc.figures.system();
    let free = figures.free_memory.min(figures.memory);
    let known = [("MemTotal", figures.memory), ("MemFree", free), ("MemAvailable", free)];
    for (name, bytes) in known.into_iter().chain(ZEROS.split(' ').map(|name| (name, 0))) {
        text.put(format!("{:16}", format!("{name}:"))).kilobytes(bytes);
    }
}

/// The limit on mounts in the reader's namespace, and the name caches of its filesystems.
fn reader_mounts(proc: &Proc, call: &Call) -> (usize, Vec<(u64, &'static str, CacheCounts)>) {
    let reader =
        [call.task_id(), call.process_id()].into_iter().find_map(|id| proc.table.find(id).0);
    let Some(context) = reader.and_then(|reader| reader.context.try_hold()) else {
        return (0, Vec::new());
    };
    let (mut lock, mut seen) = (Context::namespace(context.held()).lock(), HashSet::new());
    let limit = lock.limit();
    // A guest inherits mounts on first use, so sort them into a stable order.
    let mut mounts: Vec<_> = lock.mounts().collect();
    mounts.sort_by_key(|mount| mount.id);
    let trees = mounts.into_iter().map(|mount| mount.sb()).filter(|tree| seen.insert(tree.dev));
    let caches = trees.filter_map(|tree| Some((tree.dev, tree.kind, tree.cache_counts()?)));
    (limit, caches.collect())
}

fn dentry_state(proc: &Proc, call: &Call, text: &mut Text) {
    let (_, caches) = reader_mounts(proc, call);
    let sum =
        |part: fn(&CacheCounts) -> usize| caches.iter().map(|cache| part(&cache.2)).sum::<usize>();
    text.put(format!("{}\t0\t0\t0\t{}\t0\n", sum(|all| all.names), sum(|all| all.absent_names)));
}

fn name_caches(proc: &Proc, call: &Call, text: &mut Text) {
    text.put("device type names absent bytes budget misses evictions\n");
    for (dev, kind, counts) in reader_mounts(proc, call).1 {
        super::mounts::put_device(text, dev);
        super::mounts::put_word(text.put(" "), kind.as_bytes());
        let CacheCounts { names, absent_names, bytes, budget, misses, evictions } = counts;
        [names, absent_names, bytes, budget, misses, evictions].iter().for_each(|&count| {
            text.field(count as u64);
        });
        text.put("\n");
    }
}
