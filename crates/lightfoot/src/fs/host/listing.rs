//! Reading a host directory. The cookies are the host's own.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{RawDir, SeekFrom};

use super::reach::Node;
use super::status::{FileId, Status};
use super::{Host, from_host, sys};
use crate::backend::Listing;
use crate::types::{Errno, FileType, Result};

impl Host {
    /// Adds the entries from one `getdents` call, and reads on only if there were none to add.
    pub(super) fn list(
        &self,
        dir: &Node,
        fd: &OwnedFd,
        cookie: u64,
        listing: &mut Listing<Node>,
    ) -> Result<()> {
        sys(|| rustix::fs::seek(fd, SeekFrom::Start(cookie)))?;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut entries = RawDir::new(fd, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = match entry.map_err(from_host) {
                // The directory was removed.
                Err(error) if error == Errno::ENOENT => break,
                entry => entry?,
            };
            let name = entry.file_name().to_bytes();
            if (self.is_ignored)(name) {
                continue;
            }
            let file_type = match FileType::from_mode(entry.file_type().as_raw_mode()) {
                Some(file_type) => file_type,
                None => match Status::at(fd, name) {
                    Err(error) if error == Errno::ENOENT => continue,
                    status => status?.attributes.file_type,
                },
            };
            let ino =
                FileId { ino: entry.ino(), ..dir.identity }.shown_ino(self.root_status.identity);
            listing.add(name, ino, file_type, entry.next_entry_cookie());
            if entries.is_buffer_empty() {
                break;
            }
        }
        Ok(())
    }
}
