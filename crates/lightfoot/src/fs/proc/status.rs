//! `PID/stat`, `PID/statm` and `PID/status`, in the formats of proc(5).

use super::Proc;
use super::figures::TaskFigures;
use super::text::{PAGE, Text, ticks};
use crate::process::Thread;
use crate::sync::pin;
use crate::types::Errno;

const NO_BITS: &str = "0000000000000000";
/// Linux's 41 capabilities.
const ALL_CAPABILITIES: &str = "000001ffffffffff";

fn group_and_session(thread: &Thread, figures: &TaskFigures) -> [u32; 2] {
    [figures.process_group, figures.session].map(|id| id.unwrap_or(thread.process.id))
}

pub(super) fn stat(proc: &Proc, thread: &Thread, text: &mut Text) {
    let (process, figures) = (&thread.process, proc.figures.task(thread.id));
    let ([group, session], nice) = (group_and_session(thread, &figures), i32::from(figures.nice));
    text.0.reserve(256);
    // As on Linux the name is not escaped: readers look for the last parenthesis.
    text.number(thread.id).put(" (").put(thread.name().as_bytes()).put(") ");
    text.put(&figures.state.text()[..1]).field(process.parent_id()).field(group).field(session);
    text.field(figures.terminal).put(" -1 0 0 0 0 0");
    text.field(ticks(figures.user_time)).field(ticks(figures.system_time)).put(" 0 0");
    text.signed_field(20 + nice).signed_field(nice).field(process.thread_count()).put(" 0");
    text.field(ticks(process.started.0.duration_since(proc.table.started.0)));
    text.field(figures.virtual_memory).field(figures.resident_memory / PAGE);
    text.put(" 18446744073709551615 0 0 0 0 0 0 0 0 0 0 0 0");
    // The signal that its parent gets when it ends.
    text.put(if thread.is_first() { " 17" } else { " -1" }).put(" 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n");
}

pub(super) fn statm(proc: &Proc, thread: &Thread, text: &mut Text) {
    let figures = proc.figures.task(thread.id);
    text.number(figures.virtual_memory / PAGE).field(figures.resident_memory / PAGE);
    text.put(" 0 0 0 0 0\n");
}

pub(super) fn status(proc: &Proc, thread: &Thread, text: &mut Text) -> Result<(), Errno> {
    let (process, figures) = (&thread.process, proc.figures.task(thread.id));
    let [group, session] = group_and_session(thread, &figures);
    let cpus = proc.figures.system().processors();
    text.0.reserve(1280);
    text.put("Name:\t");
    for &byte in thread.name().as_bytes() {
        match byte {
            b'\n' => text.put("\\n"),
            b'\\' => text.put("\\\\"),
            _ => text.put([byte]),
        };
    }
    let guard = pin();
    let context = thread.context.try_peek(&guard).ok_or(Errno::ESRCH)?.get();
    let who = context.credentials();
    text.put("\nUmask:\t0").put([6, 3, 0].map(|shift| b'0' + (context.umask >> shift & 7) as u8));
    text.put("\nState:\t").put(figures.state.text()).put("\nTgid:\t").number(process.id);
    text.put("\nNgid:\t0\nPid:\t").number(thread.id).put("\nPPid:\t").number(process.parent_id());
    text.put("\nTracerPid:\t0");
    for (label, id) in [("\nUid:", who.uid()), ("\nGid:", who.gid())] {
        (0..4).fold(text.put(label), |text, _| text.put("\t").number(id));
    }
    text.put("\nFDSize:\t").number(process.descriptors.capacity()).put("\nGroups:\t");
    who.groups().iter().fold(&mut *text, |text, &group| text.number(group).put(" "));
    text.put(if who.groups().is_empty() { " \nNStgid:\t" } else { "\nNStgid:\t" });
    text.number(process.id).put("\nNSpid:\t").number(thread.id);
    text.put("\nNSpgid:\t").number(group).put("\nNSsid:\t").number(session).put("\nKthread:\t0\n");
    put_memory(&figures, text);
    text.put("Threads:\t").number(process.thread_count()).put("\nSigQ:\t0/0");
    let held = if who.is_privileged() { ALL_CAPABILITIES } else { NO_BITS };
    for label in ["\nSigPnd:\t", "\nShdPnd:\t", "\nSigBlk:\t", "\nSigIgn:\t", "\nSigCgt:\t"] {
        text.put(label).put(NO_BITS);
    }
    text.put("\nCapInh:\t").put(NO_BITS).put("\nCapPrm:\t").put(held).put("\nCapEff:\t").put(held);
    text.put("\nCapBnd:\t").put(ALL_CAPABILITIES).put("\nCapAmb:\t").put(NO_BITS);
    text.put("\nNoNewPrivs:\t0\nSeccomp:\t0\nSeccomp_filters:\t0\n");
    put_processors(cpus, text);
    text.put("Mems_allowed:\t1\nMems_allowed_list:\t0\n");
    text.put("voluntary_ctxt_switches:\t0\nnonvoluntary_ctxt_switches:\t0\n");
    Ok(())
}

fn put_memory(figures: &TaskFigures, text: &mut Text) {
    let (size, resident) = (figures.virtual_memory, figures.resident_memory);
    text.put("VmPeak:\t").kilobytes(size).put("VmSize:\t").kilobytes(size);
    text.put("VmLck:\t       0 kB\nVmPin:\t       0 kB\nVmHWM:\t").kilobytes(resident);
    text.put("VmRSS:\t").kilobytes(resident).put("RssAnon:\t").kilobytes(resident);
    text.put(
        "RssFile:\t       0 kB\nRssShmem:\t       0 kB\nVmData:\t       0 kB\nVmStk:\t       0 kB\n\
         VmExe:\t       0 kB\nVmLib:\t       0 kB\nVmPTE:\t       0 kB\nVmSwap:\t       0 kB\n\
         HugetlbPages:\t       0 kB\nCoreDumping:\t0\nTHP_enabled:\t0\n",
    );
}

/// A mask of all `cpus` in groups of 32 bits, and their range.
fn put_processors(cpus: u32, text: &mut Text) {
    let top = (cpus - 1) % 32;
    text.put("Cpus_allowed:\t")
        .put([b"137f"[top as usize % 4]])
        .put(&"fffffff"[..top as usize / 4]);
    (0..(cpus - 1) / 32).fold(&mut *text, |text, _| text.put(",ffffffff"));
    text.put("\nCpus_allowed_list:\t0");
    if cpus > 1 {
        text.put("-").number(cpus - 1);
    }
    text.put("\n");
}
