//! `poll`.

use std::time::Duration;

use lightfoot::{PollFile, Readiness, Task};

use super::blocking::Step;
use super::flags::{self, NOT_OPEN, READINESS};
use super::handles::Handles;
use super::result::Value;

pub fn start(requests: &[(&str, u32)], waits: bool, handles: &Handles, task: &Task) -> Step {
    let lend = |&(name, bits): &(&str, u32)| {
        Some((handles.lend(name, task).ok()?, Readiness::from_bits_truncate(bits)))
    };
    let requests: Vec<_> = requests.iter().map(lend).collect();
    // An unknown handle is an answer already.
    let waits = waits && requests.iter().all(Option::is_some);
    Step::new(waits, move || {
        let known = requests.iter().flatten();
        let mut files: Vec<_> = known.map(|(file, wanted)| PollFile::new(file, *wanted)).collect();
        lightfoot::poll(&mut files, (!waits).then_some(Duration::ZERO))?;
        let mut found = files.iter().map(|file| file.ready().bits());
        let ready = requests.iter().map(|known| known.as_ref().and_then(|_| found.next()));
        let described = ready.map(|bits| flags::describe(READINESS, bits.unwrap_or(NOT_OPEN)));
        Ok(Value::List(described.collect()))
    })
}
