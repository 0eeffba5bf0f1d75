//! Seeded random input for the reader, the parser and the runner.

use std::fs;
use std::io::BufReader;

use fastrand::Rng;
use lightfoot::{Task, Tmpfs};

use super::recorded;
use crate::script::lines::Lines;
use crate::script::parse::parse;
use crate::script::replay::{Verdict, replay};
use crate::script::runner::Runner;
use crate::script::words::{quote, quote_name, split_first, unquote};

const AWKWARD: &str = r#"" "" \ "\ "\x "\x00" "\é" => @ @f # | , -1 0 177777 4294967295
    9223372036854775807 -9223372036854775808 99999999999999999999 é / .. PATH EMPTY_PATH"#;

/// Replaces, adds, drops or joins a word.
fn damage(line: &str, random: &mut Rng) -> String {
    let mut words: Vec<_> = line.split(' ').collect();
    let awkward: Vec<_> = AWKWARD.split_whitespace().chain(["\x1b[2J", "\u{a0}"]).collect();
    let (index, word) = (random.usize(..words.len()), random.choice(awkward).unwrap());
    match random.u8(..5) {
        0 => words.insert(index, word),
        1 => _ = words.remove(index),
        2 => return line.replacen(' ', word, 1 + index),
        _ => words[index] = word,
    }
    words.join(" ")
}

#[test]
fn a_damaged_line_runs_or_gives_a_printable_error() {
    let mut random = Rng::with_seed(1);
    let (mut ran, mut refused) = (0, 0);
    for script in [recorded::scripts("cases"), recorded::scripts("seeds")].concat() {
        let mut runner = Runner::new(Task::new(Tmpfs::new())).unwrap();
        for line in fs::read_to_string(script).unwrap().lines() {
            for line in [damage(line, &mut random), damage(line, &mut random), line.to_owned()] {
                let outcome = match parse(&line) {
                    Ok(None) => continue,
                    Ok(Some(statement)) => runner.run(&statement.call).inspect(|_| ran += 1),
                    Err(error) => Err(error).inspect_err(|_| refused += 1),
                };
                let text = outcome.unwrap_or_else(|error| format!("{error:#}"));
                assert!(!text.is_empty() && !text.contains(char::is_control), "{line:?}: {text:?}");
            }
        }
    }
    assert!(ran > 10_000 && refused > 1000, "{ran} ran and {refused} were refused");
}

#[test]
fn noise_stops_a_script_with_one_message() {
    let mut random = Rng::with_seed(2);
    for _ in 0..2000 {
        let mut noise = vec![b'?'; random.usize(1..100)];
        random.fill(&mut noise[1..]);
        let (task, mut output, mut errors) = (Task::new(Tmpfs::new()), Vec::new(), Vec::new());
        let verdict = replay(task, "noise", &noise[..], &mut output, &mut errors).unwrap();
        let errors = String::from_utf8(errors).unwrap();
        assert_eq!((verdict, output.len(), errors.lines().count()), (Verdict::Stopped, 0, 1));
        assert!(errors.starts_with("noise:1: "), "{errors}");
    }
}

#[test]
fn any_bytes_survive_quoting() {
    let mut random = Rng::with_seed(3);
    for _ in 0..5000 {
        let byte = |random: &mut Rng| match random.bool() {
            true => random.u8(..),
            false => *random.choice(br#"\x41" /"#).unwrap(),
        };
        let data: Vec<_> = (0..random.usize(..8)).map(|_| byte(&mut random)).collect();
        for word in [quote(&data), quote_name(&data)] {
            assert_eq!(split_first(&word).unwrap(), Some((&*word, "")));
            assert_eq!(unquote(&word), data, "{word}");
        }
    }
}

#[test]
fn lines_are_the_same_wherever_the_input_is_cut() {
    let mut random = Rng::with_seed(4);
    for _ in 0..2000 {
        let text: String = (0..12).filter_map(|_| random.choice(['a', 'é', '\r', '\n'])).collect();
        let mut lines = Lines::new(BufReader::with_capacity(random.usize(1..5), text.as_bytes()));
        for expected in text.replace("\r\n", "\n").replace('\r', "\n").lines() {
            assert_eq!(lines.read().unwrap().as_deref(), Some(expected), "{text:?}");
        }
        assert_eq!(lines.read().unwrap(), None, "{text:?}");
    }
}
