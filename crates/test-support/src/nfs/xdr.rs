//! A server's side of the wire. It panics at a malformed call, which is a bug in the client.

use std::io::Read;

use lightfoot::Credentials;

/// Those of NFS version 3, in the order of their numbers; and MOUNT's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Procedure {
    Null, GetAttr, SetAttr, Lookup, Access, ReadLink, Read, Write, Create, MkDir, Symlink, MkNod,
    Remove, RmDir, Rename, Link, ReadDir, ReadDirPlus, FsStat, FsInfo, PathConf, Commit,
    Mount, Unmount,
}

/// A call's header, and its arguments.
#[derive(Clone)]
pub struct Call {
    pub id: u32,
    pub procedure: Procedure,
    pub who: Credentials,
    pub arguments: Vec<u8>,
}

impl Call {
    pub(super) fn parse(record: &[u8]) -> Call {
        use Procedure::*;
        #[rustfmt::skip]
        const NFS: [Procedure; 22] = [
            Null, GetAttr, SetAttr, Lookup, Access, ReadLink, Read, Write, Create, MkDir, Symlink,
            MkNod, Remove, RmDir, Rename, Link, ReadDir, ReadDirPlus, FsStat, FsInfo, PathConf, Commit,
        ];
        let mut input = Input(record);
        let [id, kind, rpc, program, version, number, flavour] = [(); 7].map(|()| input.word());
        assert_eq!([kind, rpc, version, flavour], [0, 2, 3, 1]);
        let procedure = match (program, number) {
            (100_003, _) => NFS[number as usize],
            (100_005, 1) => Mount,
            (100_005, 3) => Unmount,
            other => panic!("unexpected call {other:?}"),
        };
        let mut user = Input(input.bytes());
        let (_stamp, _machine, uid, gid) = (user.word(), user.bytes(), user.word(), user.word());
        let groups: Vec<_> = (0..user.word()).map(|_| user.word()).collect();
        assert!(groups.len() <= 16 && user.0.is_empty());
        let _verifier = (input.word(), input.bytes());
        let who = Credentials::new(uid, gid).with_groups(&groups);
        Call { id, procedure, who, arguments: input.0.to_vec() }
    }

    /// Whether it is `procedure`, on `name` in some directory.
    pub fn is(&self, procedure: Procedure, name: &str) -> bool {
        let mut input = Input(&self.arguments);
        self.procedure == procedure && (input.bytes(), input.bytes()).1 == name.as_bytes()
    }
}

pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn word(&mut self) -> u32 {
        u32::from_be_bytes(self.0.split_off(..4).unwrap().try_into().unwrap())
    }

    pub fn long(&mut self) -> u64 {
        u64::from(self.word()) << 32 | u64::from(self.word())
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.word() as usize;
        &self.0.split_off(..len.next_multiple_of(4)).unwrap()[..len]
    }

    pub fn maybe<T>(&mut self, read: fn(&mut Self) -> T) -> Option<T> {
        (self.word() == 1).then(|| read(self))
    }
}

#[derive(Default)]
pub(super) struct Output(pub Vec<u8>);

impl Output {
    pub fn words(&mut self, words: &[u32]) -> &mut Output {
        self.0.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        self
    }

    pub fn longs(&mut self, longs: &[u64]) -> &mut Output {
        self.0.extend(longs.iter().flat_map(|long| long.to_be_bytes()));
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Output {
        self.words(&[bytes.len() as u32]).0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}

/// `None` when the connection ends.
pub(super) fn read_record(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut record = Vec::new();
    loop {
        let mut mark = [0; 4];
        stream.read_exact(&mut mark).ok()?;
        let (mark, start) = (u32::from_be_bytes(mark), record.len());
        record.resize(start + (mark << 1 >> 1) as usize, 0);
        stream.read_exact(&mut record[start..]).ok()?;
        if mark >> 31 == 1 {
            return Some(record);
        }
    }
}

/// `record`, in fragments of at most `size` bytes.
pub(super) fn framed(record: &[u8], size: usize) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::with_capacity(record.len() + 4), record);
    loop {
        let fragment = rest.split_off(..size.min(rest.len())).unwrap();
        bytes.extend((u32::from(rest.is_empty()) << 31 | fragment.len() as u32).to_be_bytes());
        bytes.extend(fragment);
        if rest.is_empty() {
            return bytes;
        }
    }
}
