//! `poll_oneoff`. A file is always ready. Clocks and standard streams are left to Wasmtime, which
//! is given a copy of their subscriptions with its own descriptor numbers.

use lightfoot::{Errno, Whence};
use wasmtime_wasi::p1::types::{Clockid, Eventrwflags, Eventtype};
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as wasmtime_p1, WasiSnapshotPreview1};
use wiggle::GuestMemory;

use super::abi::decode;
use super::call::Call;
use super::failure::Outcome;
use super::memory::{field, record};
use super::stdio::outcome;
use crate::fd_table::Entry;

/// Limits the memory that is allocated for copies of the subscriptions and events.
const MAX_SUBSCRIPTIONS: u32 = 16_384;

type Subscription = [u8; size_of::<[u64; 6]>()];
type Event = [u8; size_of::<[u64; 4]>()];

/// The offsets in a subscription of its type, and of its clock or descriptor.
const TYPE: usize = 8;
const SUBJECT: usize = 16;

impl Call<'_> {
    pub(super) async fn poll_oneoff(&mut self, list: u32, to: u32, len: u32, out: u32) -> Outcome {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&len) {
            return Err(Errno::EINVAL.into());
        }
        let (mut events, mut waiting) = (Vec::<Event>::new(), Vec::<Subscription>::new());
        let list = self.memory.bytes(list, len * size_of::<Subscription>() as u32)?;
        for subscription in list.as_chunks().0 {
            let mut subscription: Subscription = *subscription;
            let kind: Eventtype = decode(subscription[TYPE].into())?;
            if kind != Eventtype::Clock {
                match self.table.get(u32::from_le_bytes(field(&subscription, SUBJECT)))? {
                    Entry::Stdio(stream) => {
                        subscription[SUBJECT..][..4].copy_from_slice(&stream.to_le_bytes());
                    }
                    Entry::OpenFile(open) => {
                        let file = open.descriptor.plain_file()?;
                        events.push(ready(file, userdata(&subscription), kind)?);
                        continue;
                    }
                }
            }
            waiting.push(subscription);
        }
        if !waiting.is_empty() {
            let may_wait = events.is_empty();
            events.extend(self.wait(waiting, may_wait).await?);
        }
        let bytes = events.as_flattened();
        self.memory.bytes_mut(to, bytes.len() as u32)?.copy_from_slice(bytes);
        self.memory.put(out, (events.len() as u32).to_le_bytes())
    }

    async fn wait(&mut self, mut list: Vec<Subscription>, may_wait: bool) -> Outcome<Vec<Event>> {
        // If a file is ready, Wasmtime must not block, so add a clock that is already due. Its
        // event is recognized by a `userdata` that no other subscription has, and left out of the
        // result.
        let stop = (!may_wait).then(|| unused_userdata(&list));
        if let Some(userdata) = stop {
            list.push(record(&[userdata, Eventtype::Clock as u64, Clockid::Monotonic as u64]));
        }

        // A stand-in for guest memory: the count, the subscriptions, then the events. Wasmtime
        // checks that it is aligned.
        let events_at = 8 + list.as_flattened().len();
        let mut buffer = vec![0; 8 + events_at + list.len() * size_of::<Event>()];
        let padding = buffer.as_ptr().addr().wrapping_neg() % 8;
        let scratch = &mut buffer[padding..];
        scratch[8..events_at].copy_from_slice(list.as_flattened());

        self.wasi.set_hostcall_fuel(self.fuel);
        let (memory, len) = (&mut GuestMemory::Unshared(scratch), list.len() as i32);
        outcome(wasmtime_p1::poll_oneoff(self.wasi, memory, 8, events_at as i32, len, 0).await)?;

        let count = u32::from_le_bytes(field(scratch, 0)) as usize;
        let is_stop = |event: &Event| Some(userdata(event)) == stop;
        let events = scratch[events_at..].as_chunks().0.iter().take(count);
        Ok(events.filter(|event| !is_stop(event)).copied().collect())
    }
}

/// The `userdata` field, with which both a subscription and an event start.
fn userdata(record: &[u8]) -> u64 {
    u64::from_le_bytes(field(record, 0))
}

fn unused_userdata(list: &[Subscription]) -> u64 {
    let mut used: Vec<_> = list.iter().map(|one| userdata(one)).collect();
    used.sort_unstable();
    used.into_iter().fold(0, |free, userdata| if userdata == free { free + 1 } else { free })
}

fn ready(file: &lightfoot::File, userdata: u64, kind: Eventtype) -> Outcome<Event> {
    // The byte count is unknown for a device and for writing. Like Wasmtime, report 1.
    let mut count = 1;
    if kind == Eventtype::FdRead && file.file_type().is_file() {
        count = file.metadata()?.len().saturating_sub(file.seek_to(0, Whence::Current)?);
    }
    let mut flags = Eventrwflags::empty();
    flags.set(Eventrwflags::FD_READWRITE_HANGUP, count == 0);
    Ok(record(&[userdata, (kind as u64) << 16, count, flags.bits().into()]))
}
