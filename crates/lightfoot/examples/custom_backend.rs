//! A read-only filesystem that is computed on demand: `/N/M` is a file that holds N × M.
//!
//!     cargo run --example custom_backend

use lightfoot::backend::{Attributes, Call, Found, Inode, Lease, Listing, Lookup, Traits};
use lightfoot::{Backend, FileType, OpenFlags, Result, Task, Tmpfs};

const FACTORS: std::ops::RangeInclusive<u64> = 1..=12;

struct TimesTables;

#[derive(Clone, Copy)]
enum Node {
    Root,
    Table(u64),
    Product(u64, u64),
}

impl Node {
    fn child(self, factor: u64) -> Node {
        match self {
            Node::Root => Node::Table(factor),
            Node::Table(first) | Node::Product(first, _) => Node::Product(first, factor),
        }
    }

    fn contents(self) -> String {
        match self {
            Node::Product(first, second) => format!("{}\n", first * second),
            _ => String::new(),
        }
    }

    fn found(self) -> Found<Node> {
        let mut attributes = match self {
            Node::Root => Attributes::new(1, FileType::Directory, 0o555),
            Node::Table(first) => Attributes::new(first * 100, FileType::Directory, 0o555),
            Node::Product(first, second) => {
                Attributes::new(first * 100 + second, FileType::File, 0o444)
            }
        };
        attributes.size = self.contents().len() as u64;
        // Nothing here ever changes, so the core need ask only once.
        Found::new(self, attributes, Lease::FOREVER)
    }
}

impl Backend for TimesTables {
    type Node = Node;
    type File = String;

    fn traits(&self) -> Traits {
        Traits::cached().read_only()
    }

    fn root(&self) -> Found<Node> {
        Node::Root.found()
    }

    fn lookup(&self, _: &Call, dir: Inode<Node>, name: &[u8]) -> Result<Lookup<Node>> {
        Ok(match FACTORS.into_iter().find(|factor| factor.to_string().as_bytes() == name) {
            Some(factor) => Lookup::Found(dir.child(factor).found()),
            None => Lookup::Absent(Lease::FOREVER),
        })
    }

    fn read_dir(
        &self,
        _: &Call,
        dir: Inode<Node>,
        _: &String,
        cookie: u64,
        listing: &mut Listing<Node>,
    ) -> Result<()> {
        // Each entry's cookie is its factor.
        for factor in FACTORS.filter(|&factor| factor > cookie) {
            if !listing.add_found(factor.to_string().as_bytes(), dir.child(factor).found(), factor)
            {
                break;
            }
        }
        Ok(())
    }

    fn open(&self, _: &Call, node: Inode<Node>, _: OpenFlags) -> Result<String> {
        Ok(node.contents())
    }

    fn read(
        &self,
        _: &Call,
        _: Inode<Node>,
        contents: &String,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let rest = &contents.as_bytes()[offset.min(contents.len() as u64) as usize..];
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }
}

fn namespace() -> Result<Task> {
    let task = Task::new(Tmpfs::new());
    task.create_dir("/times")?;
    task.mount("/times", TimesTables)?;
    task.symlink("times/6/7", "/answer")?;
    Ok(task)
}

fn main() -> Result<()> {
    let task = namespace()?;
    print!("/answer holds {}", task.read_to_string("/answer")?);
    for entry in task.read_dir("/times/9")? {
        let path = entry?.path();
        print!("{} holds {}", path.display(), task.read_to_string(&path)?);
    }
    Ok(())
}

#[test]
fn the_core_supplies_links_dots_and_errors() -> Result<()> {
    use lightfoot::Errno;

    let task = namespace()?;
    assert_eq!(task.read_to_string("/answer")?, "42\n");
    assert_eq!(task.read_to_string("/times/3/../12/12")?, "144\n");
    assert_eq!(task.read_dir("/times/5")?.count(), 12);
    assert_eq!(task.metadata("/times/13").unwrap_err(), Errno::ENOENT);
    assert_eq!(task.metadata("/times/2/2/2").unwrap_err(), Errno::ENOTDIR);
    assert_eq!(task.write("/answer", "43").unwrap_err(), Errno::EROFS);
    Ok(())
}
