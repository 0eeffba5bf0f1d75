//! The worker threads of one system. They last for the whole run, as a real program's would, so
//! per-thread state is not rebuilt for each round.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::lap::{Lap, Round, Tally};
use super::workload::Workload;

/// A system together with the work that it can be given.
pub trait Subject: Sync {
    fn name(&self) -> &'static str;

    fn supports(&self, _workload: Workload, _threads: usize) -> bool {
        true
    }

    fn enter_thread(&self);

    /// Makes the files that `thread` needs for a workload. This runs once, on that thread, after
    /// the threads with lower numbers have done theirs.
    fn prepare(&self, _workload: Workload, _thread: usize) -> Result<()> {
        Ok(())
    }

    /// Does one thread's part in a round, through `Lap::repeat` or `Lap::use_up`.
    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Seat {
    pub thread: usize,
    /// Whether this is the extra thread that disturbs the others in some workloads. Its operations
    /// are not counted.
    pub is_bystander: bool,
    /// The random seed. It differs by thread and round, but is the same for every system.
    pub seed: u64,
}

enum Order {
    Prepare(Workload),
    Run(Workload, Seat, Arc<Round>),
}

struct Worker {
    orders: Sender<Order>,
    replies: Receiver<Result<Tally>>,
}

/// Dropping the crew ends its threads.
pub struct Crew {
    workers: Vec<Worker>,
    /// How many threads are ready for each workload.
    prepared: HashMap<Workload, usize>,
}

impl Crew {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        subject: &'scope dyn Subject,
        size: usize,
    ) -> Result<Self> {
        let start_worker = |thread| {
            let (orders, inbox) = channel();
            let (outbox, replies) = channel();
            let serve = move || {
                subject.enter_thread();
                inbox.iter().all(|order| outbox.send(obey(subject, thread, order)).is_ok())
            };
            let spawned = Builder::new().name(subject.name().into()).spawn_scoped(scope, serve);
            spawned.with_context(|| format!("cannot start {size} threads"))?;
            Ok(Worker { orders, replies })
        };
        let workers = (0..size).map(start_worker).collect::<Result<_>>()?;
        Ok(Self { workers, prepared: HashMap::new() })
    }

    /// Runs one round. Returns the operations of all threads per second of wall time, which stays
    /// right when there are more threads than cores.
    pub fn round(
        &mut self,
        workload: Workload,
        threads: usize,
        length: Duration,
        number: u32,
    ) -> Result<f64> {
        let workers = &self.workers[..threads + usize::from(workload.has_bystander())];
        let prepared = self.prepared.entry(workload).or_default();
        while let Some(worker) = workers.get(*prepared) {
            worker.send(Order::Prepare(workload))?;
            worker.receive()?;
            *prepared += 1;
        }

        let round = Arc::new(Round::new(workers.len(), length));
        for (thread, worker) in workers.iter().enumerate() {
            let seed = u64::from(number) << 32 | thread as u64;
            let seat = Seat { thread, is_bystander: thread == threads, seed };
            worker.send(Order::Run(workload, seat, Arc::clone(&round)))?;
        }
        let tallies = workers.iter().map(Worker::receive).collect::<Result<Vec<_>>>()?;

        let counted = &tallies[..threads];
        let operations: u64 = counted.iter().map(|tally| tally.operations).sum();
        let elapsed = counted.iter().map(|tally| tally.elapsed).fold(Duration::ZERO, Duration::max);
        Ok(operations as f64 / elapsed.as_secs_f64())
    }
}

impl Worker {
    fn send(&self, order: Order) -> Result<()> {
        self.orders.send(order).ok().context("a worker thread has ended")
    }

    fn receive(&self) -> Result<Tally> {
        self.replies.recv().context("a worker thread has ended")?
    }
}

fn obey(subject: &dyn Subject, thread: usize, order: Order) -> Result<Tally> {
    match order {
        Order::Prepare(workload) => {
            catch_panic(|| subject.prepare(workload, thread)).map(|()| Tally::default())
        }
        Order::Run(workload, seat, round) => {
            let mut lap = Lap::new(&round);
            let outcome = catch_panic(|| subject.run(workload, seat, &mut lap));
            let tally = lap.finish();
            outcome.map(|()| tally)
        }
    }
}

/// Turns a panic in the system under test into an error, so that the round still ends.
fn catch_panic(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::Mutex;
    use std::thread;
    use std::time::Instant;

    use super::*;

    const LENGTH: Duration = Duration::from_millis(20);

    struct Scripted<F>(F);

    impl<F: Fn(Seat) -> Result<()> + Sync> Subject for Scripted<F> {
        fn name(&self) -> &'static str {
            "scripted"
        }

        fn enter_thread(&self) {}

        fn run(&self, _: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
            lap.repeat(|| self.0(seat))
        }
    }

    fn round_of_8(workload: Workload, step: impl Fn(Seat) -> Result<()> + Sync) -> Result<f64> {
        let subject = Scripted(step);
        thread::scope(|scope| Crew::start(scope, &subject, 9)?.round(workload, 8, LENGTH, 0))
    }

    #[test]
    fn threads_that_take_turns_are_not_credited_with_more_than_one_could_do() {
        let turn = Mutex::new(());
        let start = Instant::now();
        let rate = round_of_8(Workload::LstatChurn, |seat| {
            // The bystander's operations take no time, and would swamp the rate if they counted.
            if !seat.is_bystander {
                let _turn = turn.lock().unwrap();
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        });
        let at_least = 8.0 / start.elapsed().as_secs_f64();
        assert!((at_least..=1000.0).contains(&rate.unwrap()));
    }

    #[test]
    fn a_stock_is_put_back_only_when_every_thread_has_stopped() {
        struct Stocked(Mutex<Vec<bool>>);
        impl Subject for Stocked {
            fn name(&self) -> &'static str {
                "stocked"
            }

            fn enter_thread(&self) {}

            fn run(&self, _: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
                let taken = [const { Cell::new(false) }; 5];
                let set = |index: usize, is_taken| {
                    assert_ne!(taken[index].replace(is_taken), is_taken);
                    thread::sleep(Duration::from_millis(seat.thread as u64));
                    self.0.lock().unwrap().push(is_taken);
                    Ok(())
                };
                lap.use_up(taken.len(), |index| set(index, true), |index| set(index, false))
            }
        }
        let (subject, ample) = (Stocked(Mutex::default()), Duration::from_secs(3600));
        thread::scope(|scope| {
            Crew::start(scope, &subject, 2)?.round(Workload::Unlink, 2, ample, 0)
        })
        .unwrap();
        assert!(subject.0.lock().unwrap().ends_with([[true; 10], [false; 10]].as_flattened()));
    }

    #[test]
    fn one_failing_thread_ends_the_round_with_its_error() {
        let outcome = round_of_8(Workload::Lstat, |seat| {
            if seat.thread == 5 { Err(anyhow!("wrong answer")) } else { Ok(()) }
        });
        assert_eq!(outcome.unwrap_err().to_string(), "wrong answer");
    }

    #[test]
    fn one_panicking_thread_strands_no_other() {
        let outcome = round_of_8(Workload::Lstat, |seat| {
            assert_ne!(seat.thread, 5);
            Ok(())
        });
        assert_eq!(outcome.unwrap_err().to_string(), "it panicked");
    }
}
