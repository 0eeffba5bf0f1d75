//! The `lightfoot` command: parses the command line and hands it to a subcommand.

mod bench;
mod mount;
mod script;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The status for a command that could not do its job. Clap uses it for usage errors too.
const TROUBLE: u8 = 2;

/// A virtual filesystem with Linux's behaviour and lock-free path lookup.
#[derive(Parser)]
#[command(name = "lightfoot", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure lightfoot against the kernel
    Bench(bench::Args),
    /// Run call scripts and compare their results with the recorded ones
    Script(script::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Bench(args) => bench::run(args),
        Command::Script(args) => script::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // With standard error closed there is nowhere left to complain.
        let _ = writeln!(io::stderr(), "lightfoot: {error:#}");
        ExitCode::from(TROUBLE)
    })
}
