//! Seeded changes to a small tree, with larger files and longer names than call scripts have.

use std::io::Write;

use fastrand::Rng;
use lightfoot::{
    Acl, AclKind, Allocate, FileFlags, FileType, OpenOptions, Permissions, RenameMode, Result,
    Task, XattrMode,
};

use crate::Snapshot;

/// The same seed makes the same calls, whatever they return.
pub struct RandomCalls {
    random: Rng,
    /// Files reach about this far.
    reach: u64,
    /// The flags that it sets, if it sets ACLs and flags at all.
    flags: Option<FileFlags>,
    is_in_any_case: bool,
}

impl RandomCalls {
    pub fn new(seed: u64, reach: u64) -> RandomCalls {
        RandomCalls { random: Rng::with_seed(seed), reach, flags: None, is_in_any_case: false }
    }

    /// Also sets and removes ACLs, and any of `flags`.
    pub fn restricting(self, flags: FileFlags) -> RandomCalls {
        RandomCalls { flags: Some(flags), ..self }
    }

    /// Spells half of its names in capitals.
    pub fn in_any_case(self) -> RandomCalls {
        RandomCalls { is_in_any_case: true, ..self }
    }

    fn restrict(&mut self, task: &Task, allowed: FileFlags) -> (String, Result<()>) {
        let (dir, any, kind) = (self.path(0..3), self.path(0..9), self.random.u8(..12));
        let [named, group, mask, other] = [(); 4].map(|()| self.random.u8(..8));
        let entry = if named % 4 == 0 {
            String::new()
        } else {
            format!("u:{}:{named},m::{mask},", 4000 + u32::from(named))
        };
        let acl: Acl = format!("u::7,{entry}g::{group},o::{other}").parse().unwrap();
        let flags = FileFlags::from_bits_truncate(self.random.u32(..) & self.random.u32(..))
            .intersection(allowed);
        let (chosen, appended) = (self.random.usize(..1000), self.data(700));
        // Most of those that it has protected are set free again, or the tree would soon stop changing.
        let protected = || {
            let all = Snapshot::of(task, ".").0.into_iter();
            let all = all
                .filter(|file| file.1.flags.intersects(FileFlags::IMMUTABLE | FileFlags::APPEND));
            let all: Vec<_> = all.map(|file| [b".", &file.0[..]].concat()).collect();
            all.get(chosen % all.len().max(1)).cloned().unwrap_or(any.clone().into_bytes())
        };
        let result = match kind {
            0 | 1 => task.set_acl(&any, AclKind::Access, Some(&acl)),
            2 => task.set_acl(&any, AclKind::Access, None),
            3 | 4 => task.set_acl(&dir, AclKind::Default, Some(&acl)),
            5 => task.set_acl(&dir, AclKind::Default, None),
            6..9 => task.set_file_flags(&any, flags),
            9 => task
                .open_with(protected(), OpenOptions::new().append(true))
                .and_then(|mut file| file.write_all(&appended).map_err(Into::into)),
            _ => task.set_file_flags(protected(), flags.intersection(FileFlags::NODUMP)),
        };
        (format!("restriction {kind} on {dir:.9}, {any:.9} to {acl}, {flags:?}"), result)
    }

    /// Directories get the first three names, and other things mostly the rest.
    fn path(&mut self, last: std::ops::Range<u8>) -> String {
        let mut numbers: Vec<_> =
            (0..self.random.u8(..5) / 2).map(|_| self.random.u8(..3)).collect();
        numbers.push(self.random.u8(last));
        let name = |&number: &u8| {
            let first = if self.is_in_any_case && self.random.bool() { b'A' } else { b'a' };
            char::from(first + number).to_string().repeat(if number > 5 { 200 } else { 1 })
        };
        numbers.iter().map(name).collect::<Vec<_>>().join("/")
    }

    /// As often small as large.
    fn amount(&mut self, most: u64) -> u64 {
        let bits = self.random.u32(..=most.ilog2());
        self.random.u64(..=most >> bits)
    }

    fn data(&mut self, most: u64) -> Vec<u8> {
        let mut data = vec![0; self.amount(most) as usize + 1];
        self.random.fill(&mut data);
        data
    }

    /// Makes one call, from the task's working directory. Returns what it was, and its result.
    pub fn make(&mut self, task: &Task) -> (String, Result<()>) {
        if let Some(flags) = self.flags.filter(|_| self.random.u8(..4) == 0) {
            return self.restrict(task, flags);
        }
        let (dir, file, any) = (self.path(0..3), self.path(3..9), self.path(0..9));
        let (offset, kind) = (self.amount(self.reach), self.random.u8(..24));
        let (data, small) = (self.data(self.reach.min(150_000)), self.data(700));
        let (other, number) = (self.path(0..9), self.random.u32(..0o1000));
        let open = || task.open_with(&file, OpenOptions::new().write(true).create(true));
        let xattr = format!("user.{}", number % 3);
        let result =
            match kind {
                0..3 => task.create_dir(&dir),
                3..5 => task.write(&file, &data),
                5..9 => open().and_then(|file| file.write_at(&data, offset)).map(drop),
                9 => open().and_then(|file| file.set_len(offset)),
                10 => open()
                    .and_then(|file| file.allocate(Allocate::PunchHole, offset / 2, offset + 1)),
                11 => open()
                    .and_then(|file| file.allocate(Allocate::Extend, offset, data.len() as u64)),
                12 => task.hard_link(&file, &any),
                13 => task.symlink("nowhere/".repeat(small.len().div_ceil(8)), &file),
                14 => task.remove_file(&file),
                15 => task.remove_dir(&dir),
                16 | 17 => task.rename(&any, &other),
                18 => task.rename(&dir, self.path(0..3)),
                19 => task.rename_with(&any, &other, RenameMode::Exchange),
                20 => task.set_xattr(&any, xattr, &small, XattrMode::Set),
                21 => task.remove_xattr(&any, xattr),
                22 => task.set_permissions(&any, Permissions::from_mode(number | 0o700)),
                _ => task.make_node(&file, FileType::Socket, 0o644, 0),
            };
        (format!("call {kind} on {dir:.9}, {file:.9}, {any:.9}, {other:.9} at {offset}"), result)
    }
}

/// Fills the task's working directory with some dozens of things.
pub fn random_tree(task: &Task, seed: u64) {
    let mut calls = RandomCalls::new(seed, 20_000);
    (0..150).for_each(|_| drop(calls.make(task)));
}
