//! Runs one script: prints each call with its result, and reports those that differ.

use std::io::{self, BufRead, Write};

use lightfoot::Task;

use super::lines::Lines;
use super::parse::parse;
use super::result::agrees;
use super::runner::Runner;
use super::words::printable;

/// How a script went, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Agrees,
    Differs,
    /// A line could not be read or run, so those after it were not tried.
    Stopped,
}

/// What one line adds to the output, and to the errors.
struct Report {
    printed: String,
    difference: Option<String>,
}

/// Runs the script called `name` as `task`. The only error is a failure to write.
pub fn replay(
    task: Task,
    name: &str,
    input: impl BufRead,
    output: &mut impl Write,
    errors: &mut impl Write,
) -> io::Result<Verdict> {
    let mut runner = match Runner::new(task) {
        Ok(runner) => runner,
        Err(error) => {
            writeln!(errors, "{name}: cannot allow FIFOs on the mounts: {error}")?;
            return Ok(Verdict::Stopped);
        }
    };
    let (mut lines, mut verdict) = (Lines::new(input), Verdict::Agrees);
    while let Some(line) = lines.read().transpose() {
        match line.and_then(|line| run_line(&mut runner, line)) {
            Ok(Report { printed, difference }) => {
                writeln!(output, "{printed}")?;
                if let Some(difference) = difference {
                    writeln!(errors, "{name}:{}: {}", lines.number(), printable(&difference))?;
                    verdict = Verdict::Differs;
                }
            }
            Err(error) => {
                writeln!(errors, "{name}:{}: {error:#}", lines.number())?;
                return Ok(Verdict::Stopped);
            }
        }
    }
    Ok(verdict)
}

fn run_line(runner: &mut Runner, line: String) -> anyhow::Result<Report> {
    let Some(statement) = parse(&line)? else {
        return Ok(Report { printed: line, difference: None });
    };
    let (text, got) = (statement.text, runner.run(&statement.call)?);
    let difference = statement
        .recorded
        .filter(|recorded| !agrees(recorded, &got))
        .map(|recorded| format!("{text}: expected {recorded}, got {got}"));
    Ok(Report { printed: format!("{text} => {got}"), difference })
}
