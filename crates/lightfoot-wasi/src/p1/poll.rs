//! `poll_oneoff`. A file is always ready, and a pipe or a device says whether it is. Clocks and standard streams are left to Wasmtime, which
//! is given a copy of their subscriptions with its own descriptor numbers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use lightfoot::{Errno, Readiness, Whence};
use wasmtime_wasi::p1::types::{Clockid, Eventrwflags, Eventtype, Subclockflags};
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as wasmtime_p1, WasiSnapshotPreview1};
use wiggle::GuestMemory;

use super::abi::decode;
use super::call::Call;
use super::failure::Outcome;
use super::memory::{field, record};
use super::stdio::outcome;
use crate::descriptor::Descriptor;
use crate::fd_table::Entry;

/// Limits the memory that is allocated for copies of the subscriptions and events.
const MAX_SUBSCRIPTIONS: u32 = 16_384;

type Subscription = [u8; size_of::<[u64; 6]>()];
type Event = [u8; size_of::<[u64; 4]>()];

/// The offsets in a subscription of its type, of its clock or descriptor, and of a clock's time and flags.
const TYPE: usize = 8;
const SUBJECT: usize = 16;
const TIME: usize = 24;
const CLOCK_FLAGS: usize = 40;

/// Wasmtime's wait cannot be ended early. So while a pipe is waited for too, Wasmtime is only asked this often.
const TICK: Duration = Duration::from_millis(5);

/// A subscription to a pipe or a device.
struct Watched {
    this: Arc<Descriptor>,
    userdata: u64,
    kind: Eventtype,
}

impl Call<'_> {
    pub(super) async fn poll_oneoff(&mut self, list: u32, to: u32, len: u32, out: u32) -> Outcome {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&len) {
            return Err(Errno::EINVAL.into());
        }
        let (mut events, mut waiting) = (Vec::<Event>::new(), Vec::<Subscription>::new());
        let mut watched = Vec::new();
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
                        let (this, userdata) = (&open.descriptor, userdata(&subscription));
                        if this.is_pollable() {
                            watched.push(Watched { this: Arc::clone(this), userdata, kind });
                        } else {
                            let count =
                                self.mode.start(this, [], move |this, []| ready_bytes(this, kind));
                            let count = count.finish().await?;
                            events.push(event(userdata, kind, count, count == 0));
                        }
                        continue;
                    }
                }
            }
            waiting.push(subscription);
        }
        let start = Instant::now();
        loop {
            events.extend(ready(&watched, &mut Context::from_waker(Waker::noop())));
            if !waiting.is_empty() {
                let may_wait = events.is_empty() && watched.is_empty();
                let elapsed = if watched.is_empty() { Duration::ZERO } else { start.elapsed() };
                let waiting = waiting.iter().map(|one| after(*one, elapsed)).collect();
                events.extend(self.wait(waiting, may_wait).await?);
            }
            if !events.is_empty() || watched.is_empty() {
                break;
            }
            let any = poll_fn(|context| {
                ready(&watched, context).next().map_or(Poll::Pending, Poll::Ready)
            });
            let _ =
                tokio::time::timeout(if waiting.is_empty() { Duration::MAX } else { TICK }, any)
                    .await;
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

/// What is left of a subscription once `elapsed` has passed.
fn after(mut subscription: Subscription, elapsed: Duration) -> Subscription {
    let flags = Subclockflags::from_bits_truncate(subscription[CLOCK_FLAGS].into());
    if subscription[TYPE] == Eventtype::Clock as u8 && flags.is_empty() {
        let time = u64::from_le_bytes(field(&subscription, TIME));
        let left = time.saturating_sub(elapsed.as_nanos() as u64);
        subscription[TIME..][..8].copy_from_slice(&left.to_le_bytes());
    }
    subscription
}

fn ready<'a>(watched: &'a [Watched], context: &'a mut Context) -> impl Iterator<Item = Event> {
    watched.iter().filter_map(|Watched { this, userdata, kind }| {
        let interest =
            if *kind == Eventtype::FdRead { Readiness::READABLE } else { Readiness::WRITABLE };
        let Poll::Ready(ready) = this.file.poll_ready(context, interest) else { return None };
        let is_hung_up = ready.intersects(Readiness::HANG_UP | Readiness::ERROR);
        Some(event(*userdata, *kind, ready.contains(interest).into(), is_hung_up))
    })
}

/// The count is unknown for writing. Like Wasmtime, report 1.
fn ready_bytes(this: &Descriptor, kind: Eventtype) -> lightfoot::Result<u64> {
    let file = this.plain_file()?;
    if kind != Eventtype::FdRead {
        return Ok(1);
    }
    Ok(file.metadata()?.len().saturating_sub(file.seek_to(0, Whence::Current)?))
}

fn event(userdata: u64, kind: Eventtype, count: u64, is_hung_up: bool) -> Event {
    let mut flags = Eventrwflags::empty();
    flags.set(Eventrwflags::FD_READWRITE_HANGUP, is_hung_up);
    record(&[userdata, (kind as u64) << 16, count, flags.bits().into()])
}
