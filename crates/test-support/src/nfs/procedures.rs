//! What the mock does for each call. A file's handle is made of its device and inode numbers.

use std::collections::HashMap;

use lightfoot::{
    Access, Errno, Error, File, FileType, Handle, Metadata, OpenFlags, OpenOptions, Permissions,
    Result, SetTime, Task, Timestamp, device_number, device_parts,
};

use super::mock::Habits;
use super::xdr::{Call, Input, Output, Procedure};

const TYPES: [FileType; 7] = {
    use FileType::*;
    [File, Directory, BlockDevice, CharDevice, Symlink, Socket, Fifo]
};
const WIDE_COOKIE: u64 = 1 << 63;

pub(super) struct Export {
    root: Task,
    /// Acts for the caller.
    user: Task,
    habits: Habits,
    handles: HashMap<u64, Handle>,
    /// The verifiers of exclusive creations, by inode number.
    creations: HashMap<u64, u64>,
    pub verifier: u64,
}

struct Settings {
    mode: Option<u32>,
    owner: [Option<u32>; 2],
    size: Option<u64>,
    times: [SetTime; 2],
}

impl Settings {
    fn read(input: &mut Input) -> Settings {
        let [mode, uid, gid] = [(); 3].map(|()| input.maybe(Input::word));
        let size = input.maybe(Input::long);
        let times = [(); 2].map(|()| match input.word() {
            0 => SetTime::Keep,
            1 => SetTime::Now,
            _ => SetTime::To(Timestamp::new(input.word().into(), input.word())),
        });
        Settings { mode, owner: [uid, gid], size, times }
    }
}

fn status(error: Error) -> u32 {
    match error.errno() {
        Errno::ENAMETOOLONG => 63,
        Errno::ENOTEMPTY => 66,
        Errno::ESTALE => 70,
        Errno::EOPNOTSUPP => 10004,
        other => other.raw() as u32,
    }
}

fn put_times(out: &mut Output, times: &[Timestamp]) {
    times.iter().for_each(|time| _ = out.words(&[time.seconds() as u32, time.nanoseconds()]));
}

fn put_attributes(out: &mut Output, of: &Metadata) {
    let all = of.attributes();
    let number = TYPES.iter().position(|&known| known == all.file_type).unwrap() as u32 + 1;
    out.words(&[number, all.mode, all.nlink, all.uid, all.gid])
        .longs(&[all.size, all.blocks * 512]);
    out.words(&<[u32; 2]>::from(device_parts(all.rdev))).longs(&[of.dev(), all.ino]);
    put_times(out, &[all.accessed, all.modified, all.changed]);
}

impl Export {
    pub fn new(root: Task, habits: Habits) -> Export {
        let user = root.spawn().umask(0).start().unwrap();
        Export {
            root,
            user,
            habits,
            handles: HashMap::new(),
            creations: HashMap::new(),
            verifier: 1,
        }
    }

    pub fn run(&mut self, call: &Call) -> Result<Output, u32> {
        if self.user.credentials() != call.who {
            self.user.set_credentials(call.who.clone());
        }
        let (mut input, mut out) = (Input(&call.arguments), Output::default());
        match call.procedure {
            Procedure::Mount if input.bytes() != b"/export" => return Err(2),
            Procedure::Mount => {
                _ = self.put_handle(&mut out, &self.root.handle("/").unwrap()).words(&[1, 1])
            }
            Procedure::Unmount => {}
            other => {
                let (node, before) = self.node(&mut input).map_err(status)?;
                self.on_node(other, (&node, &before), &mut input, &mut out).map_err(status)?;
            }
        }
        Ok(out)
    }

    /// What follows the status of a failure: a lookup's directory, or as many absent attributes
    /// as any call has.
    pub fn explain(&self, call: &Call, out: &mut Output) {
        match self.node(&mut Input(&call.arguments)) {
            Ok((dir, _)) if call.procedure == Procedure::Lookup => self.put_after(out, &dir),
            _ => _ = out.words(&[0; 4]),
        }
    }

    fn node(&self, input: &mut Input) -> Result<(Handle, Metadata)> {
        let ino = input.bytes().try_into().map_or(0, u64::from_be_bytes);
        let node = self.handles.get(&ino).ok_or(Errno::ESTALE)?;
        let metadata = self.stat(node);
        if metadata.nlink() == 0 { Err(Errno::ESTALE.into()) } else { Ok((node.clone(), metadata)) }
    }

    fn stat(&self, node: &Handle) -> Metadata {
        self.root.symlink_metadata(node).unwrap()
    }

    fn put_handle<'o>(&mut self, out: &'o mut Output, node: &Handle) -> &'o mut Output {
        let found = self.stat(node);
        let number = found.dev() << 32 | found.ino();
        self.handles.insert(number, node.clone());
        out.bytes(&number.to_be_bytes())
    }

    fn put_after(&self, out: &mut Output, node: &Handle) {
        if self.habits.is_grudging {
            out.words(&[0]);
        } else {
            put_attributes(out.words(&[1]), &self.stat(node));
        }
    }

    fn put_change(&self, out: &mut Output, (node, before): (&Handle, &Metadata)) {
        let before = before.attributes();
        if self.habits.is_grudging {
            out.words(&[0]);
        } else {
            put_times(out.words(&[1]).longs(&[before.size]), &[before.modified, before.changed]);
        }
        self.put_after(out, node);
    }

    /// As real servers do, it lets an owner read and write whatever the mode.
    fn open(&self, node: &Handle, flags: OpenFlags) -> Result<File> {
        let who = self.user.credentials();
        let opener = if who.uid() == self.stat(node).uid() { &self.root } else { &self.user };
        Ok(opener.open_with(node, &OpenOptions::from_flags(flags))?.used_by(&self.user))
    }

    fn portion(&self, asked: u32) -> usize {
        assert!(asked <= self.habits.transfer, "the client asks for {asked} bytes");
        (if self.habits.is_grudging { asked - asked / 3 } else { asked }) as usize
    }

    fn on_node(
        &mut self,
        procedure: Procedure,
        subject: (&Handle, &Metadata),
        input: &mut Input,
        out: &mut Output,
    ) -> Result<()> {
        use Procedure::*;
        let (node, before) = subject;
        if let Access | ReadLink | Read | ReadDir | ReadDirPlus | FsStat | FsInfo | PathConf =
            procedure
        {
            self.put_after(out, node);
        }
        match procedure {
            GetAttr => put_attributes(out, before),
            SetAttr => {
                self.set(node, Settings::read(input))?;
                self.put_change(out, subject);
            }
            Lookup => {
                let child = self.user.handle(node.at(input.bytes()).follow(false))?;
                self.put_handle(out, &child);
                self.put_after(out, &child);
                self.put_after(out, node);
            }
            Access => _ = out.words(&[self.rights(node) & input.word()]),
            ReadLink => _ = out.bytes(self.root.read_link(node)?.as_os_str().as_encoded_bytes()),
            Read => {
                let (offset, mut data) = (input.long(), vec![0; self.portion(input.word())]);
                let count = self.open(node, OpenFlags::RDONLY)?.read_at(&mut data, offset)?;
                out.words(&[count as u32, (offset + count as u64 >= before.len()).into()])
                    .bytes(&data[..count]);
            }
            Write => {
                let (offset, count, stability) =
                    (input.long(), self.portion(input.word()), input.word());
                let count = self
                    .open(node, OpenFlags::WRONLY)?
                    .write_at(&input.bytes()[..count], offset)?;
                self.put_change(out, subject);
                out.words(&[count as u32, stability]).longs(&[self.verifier]);
            }
            Commit => {
                self.put_change(out, subject);
                out.longs(&[self.verifier]);
            }
            Create | MkDir | Symlink | MkNod => {
                let made = self.make(procedure, node, input)?;
                match self.habits.is_grudging {
                    true => out.words(&[0]),
                    false => self.put_handle(out.words(&[1]), &made),
                };
                self.put_after(out, &made);
                self.put_change(out, subject);
            }
            Remove | RmDir => {
                let at = node.at(input.bytes());
                if procedure == Remove {
                    self.user.remove_file(at)
                } else {
                    self.user.remove_dir(at)
                }?;
                self.put_change(out, subject);
            }
            Rename => {
                let (name, (to, to_before)) = (input.bytes(), self.node(input)?);
                self.user.rename(node.at(name), to.at(input.bytes()))?;
                self.put_change(out, subject);
                self.put_change(out, (&to, &to_before));
            }
            Link => {
                let (dir, dir_before) = self.node(input)?;
                self.user.hard_link(node, dir.at(input.bytes()))?;
                self.put_after(out, node);
                self.put_change(out, (&dir, &dir_before));
            }
            ReadDirPlus if self.habits.is_grudging => return Err(Errno::EOPNOTSUPP.into()),
            ReadDir | ReadDirPlus => self.list(node, procedure == ReadDirPlus, input, out)?,
            FsStat => _ = out.longs(&[8 << 30, 4 << 30, 2 << 30, 1000, 500, 500]).words(&[0]),
            FsInfo => {
                let size = self.habits.transfer;
                out.words(&[size, size, 1, size, size, 1, 4096])
                    .longs(&[1 << 62])
                    .words(&[0, 1, 0x1b]);
            }
            PathConf => _ = out.words(&[1000, 255, 1, 1, 0, 1]),
            Null | Mount | Unmount => unreachable!(),
        }
        Ok(())
    }

    fn rights(&self, node: &Handle) -> u32 {
        let rights = [(Access::READ, 1), (Access::WRITE, 0x1c), (Access::EXECUTE, 0x22)];
        rights
            .iter()
            .filter(|right| self.user.access(node, right.0).is_ok())
            .map(|right| right.1)
            .sum()
    }

    fn set(&self, node: &Handle, settings: Settings) -> Result<()> {
        let Settings { mode, owner: [uid, gid], size, times: [accessed, modified] } = settings;
        size.map(|size| self.open(node, OpenFlags::WRONLY)?.set_len(size)).transpose()?;
        uid.or(gid).map(|_| self.user.lchown(node, uid, gid)).transpose()?;
        mode.map(|mode| self.user.set_permissions(node, Permissions::from_mode(mode)))
            .transpose()?;
        self.user.set_times(node, accessed, modified)
    }

    fn make(&mut self, procedure: Procedure, dir: &Handle, input: &mut Input) -> Result<Handle> {
        let (at, user) = (dir.at(input.bytes()).follow(false), &self.user);
        let mode = |input: &mut Input| Settings::read(input).mode.unwrap();
        match procedure {
            Procedure::MkDir => user.create_dir_with_mode(at, mode(input))?,
            Procedure::Symlink => user.symlink((mode(input), input.bytes()).1, at)?,
            Procedure::MkNod => {
                let (number, mode) = (input.word(), mode(input));
                let device =
                    matches!(number, 3 | 4).then(|| device_number(input.word(), input.word()));
                user.make_node(at, TYPES[number as usize - 1], mode, device.unwrap_or(0))?;
            }
            _ if input.word() == 1 => user.make_node(at, FileType::File, mode(input), 0)?,
            _ if self.habits.is_grudging => return Err(Errno::EOPNOTSUPP.into()),
            _ => {
                let (verifier, made) = (input.long(), user.make_node(at, FileType::File, 0, 0));
                let ino = user.symlink_metadata(at).map_or(0, |found| found.ino());
                if self.creations.get(&ino) != Some(&verifier) {
                    made?;
                    self.creations.insert(ino, verifier);
                }
            }
        }
        user.handle(at)
    }

    fn list(
        &mut self,
        dir: &Handle,
        plus: bool,
        input: &mut Input,
        out: &mut Output,
    ) -> Result<()> {
        let (cookie, _verifier, room) = (input.long(), input.long(), input.word() as usize);
        let wide = if self.habits.is_grudging { WIDE_COOKIE } else { 0 };
        assert!(cookie == 0 || cookie & WIDE_COOKIE == wide, "the client has changed a cookie");
        let listing = self.user.open(dir)?.read_dir(cookie & !WIDE_COOKIE);
        out.longs(&[7]);
        for entry in listing {
            if out.0.len() + 512 > room {
                out.words(&[0, 0]);
                return Ok(());
            }
            let entry = entry?;
            out.words(&[1])
                .longs(&[entry.ino()])
                .bytes(entry.name())
                .longs(&[entry.cookie() | wide]);
            match self.user.handle(dir.at(entry.name()).follow(false)) {
                Ok(child) if plus => {
                    self.put_after(out, &child);
                    self.put_handle(out.words(&[1]), &child);
                }
                _ => _ = out.words(&[0, 0][..if plus { 2 } else { 0 }]),
            }
        }
        out.words(&[0, 1]);
        Ok(())
    }
}
