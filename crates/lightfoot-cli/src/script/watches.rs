//! inotify. Events are read from the watcher's file, as Linux's `struct inotify_event`s.

use lightfoot::{File, Result, Task, WatchMask, Watcher};

use super::blocking::Step;
use super::flags::{self, WATCH};
use super::handles::Handles;
use super::raw::require;
use super::result::Value;
use super::transfer::may_block;
use super::words::quote_name;

/// What one `events` reads at most. A full queue of short names takes half of this.
const QUEUE_BYTES: usize = 1 << 20;

pub fn watcher(file: &File) -> Result<Watcher> {
    Watcher::from_file(file.try_clone()?.keeping_process_locks())
}

pub fn add(
    handle: &str,
    path: &[u8],
    mask: WatchMask,
    handles: &Handles,
    task: &Task,
) -> Result<Value> {
    // Linux refuses an empty mask before it looks at the descriptor.
    require(mask != WatchMask::empty())?;
    let id = task.watch(&watcher(handles.get(handle)?)?, path, mask)?;
    Ok(Value::Number(id.0.cast_unsigned().into()))
}

pub fn read(file: File, sorted: bool) -> Result<Step> {
    watcher(&file)?;
    Ok(Step::new(may_block(&file), move || {
        let mut records = vec![0; QUEUE_BYTES];
        let length = file.read_next(&mut records)?;
        let mut events = describe(&records[..length]);
        if sorted {
            events.sort_by_key(|&(watch, _)| watch);
        }
        Ok(Value::List(events.into_iter().map(|(watch, rest)| format!("{watch}:{rest}")).collect()))
    }))
}

/// Each event's watch, and the rest of its text.
fn describe(mut records: &[u8]) -> Vec<(i32, String)> {
    let (mut events, mut cookies) = (Vec::new(), Vec::new());
    while let [watch, mask, cookie, length, ..] = *records.as_chunks().0 {
        let [watch, mask, cookie, length] = [watch, mask, cookie, length].map(u32::from_ne_bytes);
        let (padded_name, rest) = records[16..].split_at(length as usize);
        records = rest;

        let mut text = flags::describe(WATCH, mask);
        if let Some(name @ [_, ..]) = padded_name.split(|&byte| byte == 0).next() {
            // A `TMPFILE` is named after its inode number.
            let is_numbered =
                matches!(name, [b'#', digits @ ..] if digits.iter().all(u8::is_ascii_digit));
            text += &format!(":{}", quote_name(if is_numbered { b"#" } else { name }));
        }
        if cookie != 0 {
            let index = cookies.iter().position(|&seen| seen == cookie).unwrap_or(cookies.len());
            cookies.extend((index == cookies.len()).then_some(cookie));
            text += &format!("#{}", index + 1);
        }
        events.push((watch.cast_signed(), text));
    }
    events
}
