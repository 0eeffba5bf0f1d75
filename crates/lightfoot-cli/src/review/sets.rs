//! `lightfoot list`, `stop` and `trust`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use lightfoot_sandbox::{Project, SetInfo};
use serde_json::json;

use super::history::age;
use super::set::with_advice;
use super::{SetArgs, counted, note, quoted_path};

/// A history that is newer than this may hold work that is about to be redone, so a prune has to ask for it.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the sets that have not been used for this long, as in 30d [default with --prune: 1d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,

    /// Remove the sets that have no pending changes, with their histories
    #[arg(long, conflicts_with = "json")]
    prune: bool,

    /// Remove those with pending changes too; this cannot be undone
    #[arg(long, requires = "prune", requires = "older_than")]
    force: bool,

    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

fn to_json(set: &SetInfo) -> serde_json::Value {
    let users =
        set.users.iter().flatten().map(|user| json!({ "pid": user.pid, "command": user.command }));
    json!({
        "directory": set.tree.as_ref().map(|tree| tree.to_string_lossy()),
        "name": set.name,
        "changes_dir": set.changes_dir.to_string_lossy(),
        "bytes": set.bytes,
        "last_used": humantime::format_rfc3339_seconds(set.last_used).to_string(),
        "pending": set.has_changes,
        "served": set.users.is_some(),
        "users": Vec::from_iter(users),
    })
}

fn row(set: &SetInfo) -> [String; 5] {
    let tree = match &set.tree {
        Some(tree) => quoted_path(tree) + if tree.exists() { "" } else { " (gone)" },
        None => format!("unknown; kept in {}", quoted_path(&set.changes_dir)),
    };
    let state = match set.users.as_deref() {
        None if set.has_changes => "pending".into(),
        None => "only history".into(),
        Some([]) => "kept warm".into(),
        Some(users) => {
            let users = users.iter().map(|user| {
                format!("{} ({})", user.pid, user.command.split(' ').next().unwrap_or_default())
            });
            format!("in use by {}", Vec::from_iter(users).join(", "))
        }
    };
    [
        tree,
        set.name.clone().unwrap_or("-".into()),
        HumanBytes(set.bytes).to_string(),
        age(set.last_used),
        state,
    ]
}

fn print_table(sets: &[SetInfo]) -> io::Result<()> {
    let heading = ["DIRECTORY", "NAME", "SIZE", "AGE", "STATE"].map(String::from);
    let rows = Vec::from_iter([heading].into_iter().chain(sets.iter().map(row)));
    let [first, second, third, fourth] = [0, 1, 2, 3]
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|[tree, name, size, age, state]| {
        writeln!(
            io::stdout(),
            "{tree:first$}  {name:second$}  {size:>third$}  {age:>fourth$}  {state}"
        )
    })
}

pub fn list(args: ListArgs) -> Result<ExitCode> {
    let mut sets = SetInfo::all(None);
    let older_than = args.older_than.or(args.prune.then_some(RECENT));
    sets.retain(|set| {
        older_than.is_none_or(|age| set.last_used.elapsed().unwrap_or_default() >= age)
    });
    if args.prune {
        return prune(sets, args.force);
    } else if args.json {
        sets.iter().try_for_each(|set| writeln!(io::stdout(), "{}", to_json(set)))?;
    } else if sets.is_empty() {
        note("there are no sets of changes")?;
    } else {
        print_table(&sets)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn prune(sets: Vec<SetInfo>, force: bool) -> Result<ExitCode> {
    let (unwanted, kept): (Vec<_>, Vec<_>) =
        sets.into_iter().partition(|set| set.users.is_none() && (force || !set.has_changes));
    unwanted.iter().try_for_each(SetInfo::remove)?;
    let (count, bytes) =
        (counted(unwanted.len(), "set"), HumanBytes(unwanted.iter().map(|set| set.bytes).sum()));
    writeln!(io::stdout(), "Removed {count}, of {bytes}.")?;
    if !unwanted.is_empty() {
        print_table(&unwanted)?;
    }
    if !kept.is_empty() {
        writeln!(io::stdout(), "These are in use or have pending changes, and stay:")?;
        print_table(&kept)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn stop(set: SetArgs) -> Result<ExitCode> {
    if !set.open()?.stop().map_err(with_advice)? {
        note("no server is being kept for these changes")?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn trust() -> Result<ExitCode> {
    let project = Project::find(std::env::current_dir()?)
        .context("there is no .lightfoot.toml here or above")?;
    writeln!(
        io::stdout(),
        "{} is trusted until it is next changed.",
        quoted_path(&project.trust()?)
    )?;
    Ok(ExitCode::SUCCESS)
}
