//! `Proc`'s implementation of `Backend`. A file's text is generated at its first read, and again at
//! each read from offset 0.

use super::entry::TaskDir;
use super::entry_tree::Content;
use super::node::{Kind, Node};
use super::task::{PidEntry, ProcTask, may_trace};
use super::text::Text;
use super::{HidePid, Proc};
use crate::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, Lease, Listing, Lookup, NewNode, Rename,
    Traits,
};
use crate::process::ThreadName;
use crate::sync::LongMutex;
use crate::types::{Errno, OpenFlags, Result};

/// An open file's contents, made at its first read and again at each read from its start.
#[derive(Default)]
pub struct Contents(LongMutex<Option<Text>>);

fn is_fixed_at_open(node: &Kind) -> bool {
    matches!(node, Kind::Task(_, PidEntry::Environ))
}

impl Backend for Proc {
    type Node = Node;
    type File = Contents;

    fn traits(&self) -> Traits {
        Traits::cached().kind("proc").cache_budget(self.cache_budget).silent_reads()
    }

    fn root(&self) -> Found<Node> {
        self.found(Kind::Root, Lease::FOREVER)
    }

    fn lookup(&self, _: &Call, dir: Inode<Node>, name: &[u8]) -> Result<Lookup<Node>> {
        self.look_up(&dir.0, name)
    }

    fn attributes(&self, _: &Call, node: Inode<Node>) -> Result<(Attributes, Lease)> {
        let alive = node.0.task().map_or(Lease::FOREVER, |task| task.alive.clone());
        if let Kind::Task(task, PidEntry::Descriptor(number, _)) = &node.0 {
            // The descriptor may now refer to a file with another access mode, which the link's
            // mode shows.
            let process = &task.thread.process;
            let (open, lease) = process.descriptors.watch(*number, &process.confinement);
            let part = PidEntry::descriptor(*number, open.map_or(OpenFlags::PATH, |open| open.1));
            return Ok(self.describe(&Kind::Task(task.clone(), part), lease.and(&alive)));
        }
        Ok(self.describe(&node.0, alive))
    }

    fn read_dir(
        &self,
        call: &Call,
        dir: Inode<Node>,
        _: &Contents,
        cookie: u64,
        listing: &mut Listing<Node>,
    ) -> Result<()> {
        self.list(call, &dir.0, cookie, listing);
        Ok(())
    }

    fn open(&self, call: &Call, node: Inode<Node>, flags: OpenFlags) -> Result<Contents> {
        let is_confined = call.caller.is_confined();
        let is_refused = match &node.0 {
            Kind::Top(item) => {
                flags.writes()
                    && (is_confined || !matches!(item.content, Content::File(_, Some(_))))
            }
            Kind::Task(task, _) | Kind::InTask(task, ..) if is_confined => {
                let is_closed = self.hide != HidePid::Off
                    || node.0.needs_ptrace_access()
                    || matches!(node.0, Kind::Task(_, PidEntry::Descriptors))
                    || flags.writes() && matches!(node.0, Kind::InTask(..));
                is_closed && !task.thread.process.confinement.is_open_to(call.caller)
                    || flags.writes() && matches!(node.0, Kind::InTask(_, PidEntry::Net, _))
            }
            _ => false,
        };
        if is_refused {
            return Err(Errno::EACCES.into());
        }
        // Read `environ` now. The caller may read this program's, but perhaps not that of the next
        // `exec`.
        let fixed =
            is_fixed_at_open(&node.0).then(|| self.contents_of(call, &node.0)).transpose()?;
        Ok(Contents(LongMutex::new(fixed)))
    }

    fn read(
        &self,
        call: &Call,
        node: Inode<Node>,
        contents: &Contents,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let mut contents = contents.0.lock();
        let text = match contents.take() {
            Some(text) if offset > 0 || is_fixed_at_open(&node.0) => text,
            _ => self.contents_of(call, &node.0)?,
        };
        let all = &contents.insert(text).0;
        let rest = &all[offset.min(all.len() as u64) as usize..];
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write(
        &self,
        call: &Call,
        node: Inode<Node>,
        _: &Contents,
        data: &[u8],
        _: u64,
    ) -> Result<usize> {
        match &node.0 {
            Kind::Task(task, PidEntry::Comm)
                if task.check_alive()?.process.id == call.process_id() =>
            {
                task.thread.set_name(ThreadName::new(data));
            }
            Kind::Top(item) | Kind::InTask(.., item) => match &item.content {
                Content::File(_, Some(write)) => write(call, node.0.task_dir_for(call)?, data)?,
                _ if matches!(node.0, Kind::InTask(_, PidEntry::TaskDir, _)) => {
                    return Err(Errno::EINVAL.into());
                }
                _ => return Err(Errno::EIO.into()),
            },
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(data.len())
    }

    fn sync(&self, _: &Call, _: Inode<Node>, _: &Contents, _: bool) -> Result<()> {
        Err(Errno::EINVAL.into())
    }

    /// Truncating is allowed and does nothing, so that a shell can write with `>`.
    fn set_attributes(&self, _: &Call, _: Inode<Node>, changes: &Changes) -> Result<()> {
        if changes.mode.is_some() { Err(Errno::EPERM.into()) } else { Ok(()) }
    }

    fn create(
        &self,
        _: &Call,
        _: Inode<Node>,
        name: Option<&[u8]>,
        _: &NewNode,
        _: OpenFlags,
    ) -> Result<(Found<Node>, Contents)> {
        Err(if name.is_some() { Errno::ENOENT } else { Errno::EOPNOTSUPP }.into())
    }

    fn make(&self, _: &Call, _: Inode<Node>, _: &[u8], _: &NewNode) -> Result<Found<Node>> {
        Err(Errno::ENOENT.into())
    }

    fn link(&self, _: &Call, _: Inode<Node>, _: &[u8], _: Inode<Node>) -> Result<()> {
        Err(Errno::ENOENT.into())
    }

    fn remove(&self, _: &Call, _: Inode<Node>, _: &[u8], _: Inode<Node>) -> Result<()> {
        Err(Errno::EPERM.into())
    }

    fn rename(&self, _: &Call, rename: &Rename<Node>) -> Result<()> {
        Err(if rename.replaced.is_some() { Errno::EPERM } else { Errno::ENOENT }.into())
    }
}

impl Kind {
    /// The task's directory that an embedder's file is under, if any. A private file is EACCES once its opener
    /// may no longer trace the task, as after the `exec` of a set-user-ID program.
    fn task_dir_for(&self, call: &Call) -> Result<Option<TaskDir>> {
        let dir = self.task().map(ProcTask::dir).transpose()?;
        match self {
            Kind::InTask(task, _, item)
                if item.rights.is_private && !may_trace(call, &task.thread) =>
            {
                Err(Errno::EACCES.into())
            }
            _ => Ok(dir),
        }
    }
}

impl Proc {
    fn contents_of(&self, call: &Call, node: &Kind) -> Result<Text> {
        let mut text = Text::default();
        match node {
            Kind::Task(task, part) => part.write(self, task, &mut text)?,
            Kind::Top(item) | Kind::InTask(.., item) => match &item.content {
                Content::Standard(write) => write(self, call, &mut text),
                Content::File(read, _) => {
                    text.0 = read(call, node.task_dir_for(call)?)?;
                    if item.rights.is_private {
                        // The task may have changed hands while the text was made.
                        node.task_dir_for(call)?;
                    }
                }
                Content::Directory | Content::Link(_) => return Err(Errno::EISDIR.into()),
            },
            Kind::Root => return Err(Errno::EISDIR.into()),
        }
        Ok(text)
    }
}
