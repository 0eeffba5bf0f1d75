//! Running git, with its hooks, its file monitor and its optional locks turned off.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A git command to run in `tree`, with the space-separated arguments `words`. It runs no hook.
pub fn git(tree: &Path, words: &str) -> Command {
    let mut command = git_with_hooks(tree);
    command.args(["-c", "core.hooksPath=/dev/null"]).args(words.split(' '));
    command
}

/// Use this only to ask where the hooks are.
pub fn git_with_hooks(tree: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
        .current_dir(tree)
        .env("GIT_FLUSH", "0");
    command
}

/// Runs `command` with `input` on its standard input, and returns its standard output. If it fails,
/// the error has the first line of its standard error.
pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run git")?;
    let pipe = child.stdin.take().filter(|_| !input.is_empty());
    let done = std::thread::scope(|scope| {
        pipe.map(|mut pipe| scope.spawn(move || pipe.write_all(input)));
        child.wait_with_output()
    })?;
    ensure!(
        done.status.success(),
        "git says {:?}",
        String::from_utf8_lossy(fields(&done.stderr, b'\n').next().unwrap_or_default())
    );
    Ok(done.stdout)
}

/// The non-empty parts of `text` between the bytes `separator`.
pub fn fields(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    text.split(move |&byte| byte == separator).filter(|field| !field.is_empty())
}
