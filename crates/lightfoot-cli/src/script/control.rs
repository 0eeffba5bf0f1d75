//! The calls on an open file that neither move data nor block.

use lightfoot::{File, Result, Task};

use super::call::Control;
use super::flags;
use super::handles::Handles;
use super::raw::{require, unsigned};
use super::result::{Value, kind_name};
use super::words::quote_name;

const FIONREAD: u32 = 0x541b;
const FS_IOC_GETFLAGS: u32 = 0x8008_6601;
const FS_IOC_SETFLAGS: u32 = 0x4008_6602;

pub fn perform(control: &Control, handle: &str, handles: &Handles, task: &Task) -> Result<Value> {
    if let Control::Ftruncate { size } = *control {
        unsigned(size)?;
    }
    let file = handles.lend(handle, task)?;
    Ok(match *control {
        Control::Seek { offset, whence } => Value::Number(file.seek_to(offset, whence)?),
        Control::Ftruncate { size } => file.set_len(unsigned(size)?)?.into(),
        Control::Fallocate { offset, length, mode } => {
            // Linux refuses a negative number just where it refuses an empty range.
            let range = unsigned(offset).ok().zip(unsigned(length).ok());
            let (offset, length) = range.unwrap_or_default();
            file.allocate(mode, offset, length)?.into()
        }
        Control::Fsync => file.sync_all()?.into(),
        Control::Syncfs => file.sync_filesystem()?.into(),
        Control::Getfl => Value::Text(flags::describe_status(file.status_flags())),
        Control::Setfl { flags } => file.set_status_flags(flags)?.into(),
        Control::Getflags => {
            Value::Text(flags::describe(flags::FILE, ioctl(&file, FS_IOC_GETFLAGS, 0)?))
        }
        Control::Setflags { flags } => {
            ioctl(&file, FS_IOC_SETFLAGS, flags.bits()).map(drop)?.into()
        }
        Control::Fionread => Value::Text(ioctl(&file, FIONREAD, 0)?.cast_signed().to_string()),
        Control::Blksize => Value::Number(file.metadata()?.blksize()),
        Control::Getpipesz => Value::Number(file.pipe_capacity()? as u64),
        Control::Setpipesz { size } => Value::Number(file.set_pipe_capacity(size as usize)? as u64),
        Control::Getdents { room, counts } => {
            let entries = getdents(&file, room as usize)?;
            if counts { Value::Number(entries.len() as u64) } else { Value::List(entries) }
        }
    })
}

/// Makes a request whose argument is one number, and gives that number as it is afterwards.
fn ioctl(file: &File, request: u32, number: u32) -> Result<u32> {
    let mut argument = number.to_le_bytes();
    file.ioctl(request, &mut argument)?;
    Ok(u32::from_le_bytes(argument))
}

/// The next entries, as many as `room` bytes would hold as `struct linux_dirent64`s, sorted.
fn getdents(file: &File, room: usize) -> Result<Vec<String>> {
    const HEADER: usize = 19;
    let (mut entries, mut needed) = (Vec::new(), 0);
    file.read_entries(|entry| {
        needed += (HEADER + entry.name().len() + 1).next_multiple_of(8);
        entries.extend((needed <= room).then(|| (entry.name().to_vec(), entry.file_type())));
        needed <= room
    })?;
    require(needed == 0 || !entries.is_empty())?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries
        .iter()
        .map(|(name, kind)| format!("{}:{}", quote_name(name), kind_name(*kind)))
        .collect())
}
