//! The `lightfoot` command: parses the command line and hands it to a subcommand.

mod bench;
mod descriptor_limit;
mod files;
mod interrupt;
mod mount;
mod progress;
mod review;
mod run;
mod script;
mod serve;
mod signal_disposition;
mod ufs;
#[cfg(feature = "wasm")]
mod wasm;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

/// The status for a command that could not do its job. Clap uses it for usage errors too.
const TROUBLE: u8 = 2;
/// What a shell reports for a command that `SIGPIPE` ended.
const BROKEN_PIPE: u8 = 141;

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
    /// List a directory in the mounts
    Ls(files::list::Args),
    /// Print files in the mounts
    Cat(files::CatArgs),
    /// Copy a file or tree from the mounts to the host
    Get(files::copy::GetArgs),
    /// Copy a file or tree from the host to the mounts
    Put(files::copy::PutArgs),
    /// Serve the mounts to other programs, through FUSE
    Mount(serve::Args),
    /// Run a command, and hold its changes back until you apply them
    Run(run::Args),
    /// List the pending changes, or those between two checkpoints
    Diff(review::diff::Args),
    /// Write the pending changes to the real files
    Apply(review::apply::Args),
    /// Throw the pending changes away, or some of them
    Discard(review::undo::DiscardArgs),
    /// List the commands, checkpoints and applies so far
    Log(review::history::LogArgs),
    /// Take back the last command, discard or apply
    Undo(review::undo::Args),
    /// Repeat what was last undone
    Redo(review::SetArgs),
    /// Mark the changes as they are now, from inside a run or outside
    Checkpoint(review::history::CheckpointArgs),
    /// Go back, or forward, to a checkpoint
    Restore(review::history::RestoreArgs),
    /// Start another set of changes from a checkpoint
    Branch(review::history::BranchArgs),
    /// List every directory's sets of changes, or prune them
    List(review::sets::ListArgs),
    /// End the server that `run --keep` has left
    Stop(review::SetArgs),
    /// Let this project's .lightfoot.toml loosen the protection
    Trust,
    /// Make and check FreeBSD disk images
    #[command(subcommand)]
    Ufs(ufs::Command),
    /// Run a WebAssembly program with the mounts as its filesystem
    #[cfg(feature = "wasm")]
    Wasm(wasm::Args),
    /// Print a script that completes this command in a shell
    Completions { shell: Shell },
}

fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write, so it writes to memory.
    let (all, mut script) = (Cli::command(), Vec::new());
    let mut command = clap::Command::new("lightfoot")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(all.get_subcommands().cloned());
    clap_complete::generate(shell, &mut command, "lightfoot", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// The error with its causes. A path is left out of a cause if the text before it has named that path already.
fn message(error: &anyhow::Error) -> String {
    error.chain().skip(1).fold(error.to_string(), |text, cause| {
        let is_named = |cause: &&lightfoot::Error| {
            cause.new_path().is_none()
                && cause.path().is_some_and(|path| text.contains(&format!("{path:?}")))
        };
        match cause.downcast_ref().filter(is_named) {
            Some(cause) => format!("{text}: {}", cause.clone().without_path()),
            None => format!("{text}: {cause}"),
        }
    })
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Bench(args) => bench::run(args),
        Command::Script(args) => script::run(args),
        Command::Ls(args) => files::list::run(args),
        Command::Cat(args) => files::cat(args),
        Command::Get(args) => files::copy::get(args),
        Command::Put(args) => files::copy::put(args),
        Command::Mount(args) => serve::run(args),
        Command::Run(args) => Ok(run::run(args)),
        Command::Diff(args) => review::diff::run(args),
        Command::Apply(args) => review::apply::run(args),
        Command::Undo(args) => review::undo::run(args),
        Command::Discard(args) => review::undo::discard(args),
        Command::Log(args) => review::history::log(args),
        Command::Redo(set) => review::history::redo(set),
        Command::Checkpoint(args) => review::history::checkpoint(args),
        Command::Restore(args) => review::history::restore(args),
        Command::Branch(args) => review::history::branch(args),
        Command::List(args) => review::sets::list(args),
        Command::Stop(set) => review::sets::stop(set),
        Command::Trust => review::sets::trust(),
        Command::Ufs(command) => ufs::run(command),
        #[cfg(feature = "wasm")]
        Command::Wasm(args) => wasm::run(args),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return BROKEN_PIPE.into();
        }
        // With standard error closed there is nowhere left to complain.
        let _ = writeln!(io::stderr(), "lightfoot: {}", message(&error));
        ExitCode::from(TROUBLE)
    })
}
