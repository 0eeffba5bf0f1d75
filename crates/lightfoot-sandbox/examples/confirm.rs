//! Runs a command in the current directory, shows what it would change, and asks before applying that.
//!
//! ```sh
//! cargo run --example confirm -- sh -c 'echo more >> README.md'
//! ```

use std::error::Error;
use std::io;
use std::process::Command;

use lightfoot_sandbox::{ApplyOptions, ApplyOutcome, DiscardOptions, RunOptions, Sandbox};

fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().ok_or("usage: confirm COMMAND [ARG]...")?);
    command.args(words);

    // A set of its own, so that discarding it cannot lose the changes of a `lightfoot run`.
    let sandbox = Sandbox::builder(".").name("confirm").open()?;
    let session = sandbox.start(&RunOptions::new().hide(".env"))?;
    session.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    let status = session.spawn(command)?.wait()?;
    let Some(summary) = session.finish()?.summary else {
        println!("The command changed nothing ({status}).");
        return Ok(());
    };

    println!("The command has ended ({status}) with these changes:\n{summary}Apply them? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if answer.trim() != "y" {
        sandbox.discard(&DiscardOptions::new())?;
    } else if let ApplyOutcome::Conflicts { conflicts, .. } =
        sandbox.apply(&ApplyOptions::new().merge(true))?
    {
        conflicts.iter().for_each(|conflict| eprintln!("conflict: {conflict}"));
        return Err("nothing was applied; `lightfoot diff --name confirm` shows the changes".into());
    }
    Ok(())
}
