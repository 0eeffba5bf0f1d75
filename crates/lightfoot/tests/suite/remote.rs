//! A cached back end for tests. It serves another task's tree, which a test can change behind its
//! back, and runs a hook between getting each answer and returning it.

use std::sync::{Arc, Mutex};

use lightfoot::backend::{
    Attributes, Call, Changes, Found, Inode, Lease, Link, Listing, Lookup, NewNode, Rename, Traits,
};
use lightfoot::{
    Access, Backend, Errno, File, FileType, Handle, OpenFlags, OpenOptions, Permissions, Result,
    Task,
};

type Hook = Arc<dyn Fn(&str) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Remote {
    pub source: Task,
    pub traits: Traits,
    pub lease: Arc<dyn Fn() -> Lease + Send + Sync>,
    pub lists_nodes: bool,
    pub tells_spelling: bool,
    hook: Arc<Mutex<Hook>>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Remote {
    pub fn new(source: Task) -> Remote {
        source.set_umask(0);
        Remote {
            source,
            traits: Traits::cached(),
            lease: Arc::new(|| Lease::FOREVER),
            lists_nodes: false,
            tells_spelling: false,
            hook: Arc::new(Mutex::new(Arc::new(|_| Ok(())))),
            log: Arc::default(),
        }
    }

    pub fn leased(self, lease: impl Fn() -> Lease + Send + Sync + 'static) -> Remote {
        Remote { lease: Arc::new(lease), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Remote)) -> Remote {
        change(&mut self);
        self
    }

    pub fn mounted(&self) -> Task {
        Task::new(self.clone())
    }

    /// Runs `hook` on the next call that is logged as `event`, and on no other.
    pub fn once(&self, event: &'static str, hook: impl FnOnce() -> Result<()> + Send + 'static) {
        let hook = Mutex::new(Some(hook));
        self.always(move |seen| {
            let due = hook.lock().unwrap().take_if(|_| seen == event);
            due.map_or(Ok(()), |hook| hook())
        });
    }

    pub fn always(&self, hook: impl Fn(&str) -> Result<()> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    /// How many logged calls start with `event`.
    pub fn count(&self, event: &str) -> usize {
        self.log.lock().unwrap().iter().filter(|seen| seen.starts_with(event)).count()
    }

    fn answered<T>(&self, call: &str, name: &[u8], answer: Result<T>) -> Result<T> {
        let event = format!("{call} {}", name.escape_ascii()).trim_end().to_owned();
        self.log.lock().unwrap().push(event.clone());
        let hook = Arc::clone(&self.hook.lock().unwrap());
        hook(&event).and(answer)
    }

    fn found(&self, node: Handle, lease: Lease) -> Result<Found<Handle>> {
        let found = Found::new(node.clone(), self.source.metadata(&node)?.attributes(), lease);
        if !node.file_type().is_symlink() {
            return Ok(found);
        }
        Ok(found
            .link(Link::Text(self.source.read_link(&node)?.into_os_string().into_encoded_bytes())))
    }

    fn find(&self, dir: &Handle, name: &[u8]) -> Result<Found<Handle>> {
        let lease = (self.lease)();
        self.found(self.source.handle(dir.at(name).follow(false))?, lease)
    }
}

impl Backend for Remote {
    type Node = Handle;
    type File = File;

    fn traits(&self) -> Traits {
        self.traits.clone()
    }

    fn root(&self) -> Found<Handle> {
        self.found(self.source.handle("/").unwrap(), (self.lease)()).unwrap()
    }

    fn lookup(&self, _: &Call, dir: Inode<Handle>, name: &[u8]) -> Result<Lookup<Handle>> {
        let lease = (self.lease)();
        let answer = match self.find(&dir, name) {
            Err(error) if error == Errno::ENOENT => Ok(Lookup::Absent(lease)),
            Ok(found) if self.tells_spelling => {
                let path = self.source.describe(dir.at(name).follow(false))?;
                Ok(Lookup::FoundAs(path.file_name().unwrap().as_encoded_bytes().into(), found))
            }
            found => found.map(Lookup::Found),
        };
        self.answered("lookup", name, answer)
    }

    fn attributes(&self, _: &Call, node: Inode<Handle>) -> Result<(Attributes, Lease)> {
        let lease = (self.lease)();
        self.answered(
            "attributes",
            b"",
            self.source.metadata(&*node).map(|found| (found.attributes(), lease)),
        )
    }

    /// Refuses user 13 everything.
    fn access(&self, call: &Call, _: Inode<Handle>) -> Result<(Access, Lease)> {
        let all = Access::READ | Access::WRITE | Access::EXECUTE;
        let allowed = if call.credentials().uid() == 13 { Access::empty() } else { all };
        self.answered("access", b"", Ok((allowed, (self.lease)())))
    }

    fn read_dir(
        &self,
        _: &Call,
        dir: Inode<Handle>,
        file: &File,
        cookie: u64,
        listing: &mut Listing<Handle>,
    ) -> Result<()> {
        for entry in file.read_dir(cookie).take(100) {
            let entry = entry?;
            match self.find(&dir, entry.name()).ok().filter(|_| self.lists_nodes) {
                Some(found) => listing.add_found(entry.name(), found, entry.cookie()),
                None => listing.add(entry.name(), entry.ino(), entry.file_type(), entry.cookie()),
            };
        }
        self.answered("read_dir", b"", Ok(()))
    }

    fn open(&self, _: &Call, node: Inode<Handle>, flags: OpenFlags) -> Result<File> {
        let flags = if flags.writes() { OpenFlags::RDWR } else { OpenFlags::RDONLY };
        self.answered("open", b"", self.source.open_with(&*node, &OpenOptions::from_flags(flags)))
    }

    fn read(
        &self,
        _: &Call,
        _: Inode<Handle>,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        self.answered("read", b"", file.read_at(buffer, offset))
    }

    fn write(
        &self,
        _: &Call,
        _: Inode<Handle>,
        file: &File,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        self.answered("write", b"", file.write_at(data, offset))
    }

    fn close(&self, _: &Call, _: Inode<Handle>, file: File) -> Result<()> {
        self.answered("close", b"", file.close())
    }

    fn sync(&self, _: &Call, _: Inode<Handle>, _: &File, _: bool) -> Result<()> {
        self.answered("sync", b"", Ok(()))
    }

    fn set_attributes(&self, _: &Call, node: Inode<Handle>, changes: &Changes) -> Result<()> {
        changes.size.map(|size| self.source.truncate(&*node, size)).transpose()?;
        changes
            .mode
            .map(|mode| self.source.set_permissions(&*node, Permissions::from_mode(mode)))
            .transpose()?;
        self.answered("set_attributes", b"", Ok(()))
    }

    fn create(
        &self,
        _: &Call,
        dir: Inode<Handle>,
        name: Option<&[u8]>,
        new: &NewNode,
        _: OpenFlags,
    ) -> Result<(Found<Handle>, File)> {
        let name = name.ok_or(Errno::EOPNOTSUPP)?;
        let file = self.source.open_with(
            dir.at(name),
            OpenOptions::new().read(true).write(true).create_new(true).mode(new.mode),
        )?;
        self.answered("create", name, Ok((self.found(file.handle(), (self.lease)())?, file)))
    }

    fn make(
        &self,
        _: &Call,
        dir: Inode<Handle>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Handle>> {
        match new.file_type {
            FileType::Symlink => self.source.symlink(new.target, dir.at(name))?,
            _ => self.source.create_dir_with_mode(dir.at(name), new.mode)?,
        }
        self.answered("make", name, self.find(&dir, name))
    }

    fn link(&self, _: &Call, dir: Inode<Handle>, name: &[u8], node: Inode<Handle>) -> Result<()> {
        self.answered("link", name, self.source.hard_link(&*node, dir.at(name)))
    }

    fn remove(&self, _: &Call, dir: Inode<Handle>, name: &[u8], node: Inode<Handle>) -> Result<()> {
        let at = dir.at(name);
        let result = if node.file_type().is_dir() {
            self.source.remove_dir(at)
        } else {
            self.source.remove_file(at)
        };
        self.answered("remove", name, result)
    }

    fn rename(&self, _: &Call, rename: &Rename<Handle>) -> Result<()> {
        let (from, to) = (rename.from_dir.at(rename.from_name), rename.to_dir.at(rename.to_name));
        self.answered("rename", rename.from_name, self.source.rename_with(from, to, rename.mode))
    }

    fn release(&self, _: Handle, _: &lightfoot::Metadata) {
        self.answered("release", b"", Ok(())).unwrap();
    }

    fn shutdown(&self, _: lightfoot::Unmount) -> Result<()> {
        self.answered("shutdown", b"", Ok(()))
    }
}
