//! Seeded changes to a small tree, with larger files and longer names than call scripts have.

use fastrand::Rng;
use lightfoot::{
    Allocate, FileType, OpenOptions, Permissions, RenameMode, Result, Task, XattrMode,
};

/// The same seed makes the same calls, whatever they return.
pub struct RandomCalls {
    random: Rng,
    /// Files reach about this far.
    reach: u64,
}

impl RandomCalls {
    pub fn new(seed: u64, reach: u64) -> RandomCalls {
        RandomCalls { random: Rng::with_seed(seed), reach }
    }

    /// Directories get the first three names, and other things mostly the rest.
    fn path(&mut self, last: std::ops::Range<u8>) -> String {
        let mut numbers: Vec<_> =
            (0..self.random.u8(..5) / 2).map(|_| self.random.u8(..3)).collect();
        numbers.push(self.random.u8(last));
        let name = |&number: &u8| {
            char::from(b'a' + number).to_string().repeat(if number > 5 { 200 } else { 1 })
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
