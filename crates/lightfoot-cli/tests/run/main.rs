//! `lightfoot run` and `lightfoot mount`, used from a shell. They need root, and the tools in `.ci/run`.
//!
//! `LIGHTFOOT_GIT` names the directory of another git. `GIT_DEFAULT_HASH` and `GIT_DEFAULT_REF_FORMAT` reach it.

mod git;
mod history;
mod mount;
mod programs;
mod project;
mod protect;
mod refs;
mod review;
mod sharing;
mod undo;

use std::path::Path;
use std::process::Command;

const PRELUDE: &str = r#"
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
# exits STATUS COMMAND…, whose output `said` then searches.
exits() { local got=0; "${@:2}" >"$HOME/said" 2>&1 || got=$?; cat "$HOME/said"; [ $got = "$1" ]; }
said() { grep -qF -- "$1" "$HOME/said"; }
# A process substitution here would change the caller's `$!`.
same() { printf '%s\n' "${@:2}" | diff /dev/fd/3 - 3<<<"$1"; }
soon() { for _ in $(seq 1000); do "$@" && return; sleep 0.02; done; false; }
digest() { tar --sort=name --format=gnu -c . | sha1sum; }
inside() { exits 0 lightfoot run -- bash -euc "$1"; }
# Without the ids of commits, and the count of changes in .git.
listed() { lightfoot diff "$@" | sed -E 's/\b[0-9a-f]{7}\b/ID/g; s/\.git\/ \([0-9]+ changes?/.git\/ (N/'; }
listing() { find . -name .git -prune -o -printf '%p %y %m %U:%G %n %T@ %l\n' -type f -exec cksum {} + | sort; }
# stop SIGNAL CALLS N COMMAND…, at the Nth of these system calls. It fails if there are not so many.
stop() { ! strace -o /dev/null -e "trace=$2" -e "inject=$2:signal=$1:when=$3" "${@:4}"; }
checkout() {
    git config --global user.name Someone; git config --global user.email a@example.org
    git init -q -b main; echo one >a; echo two >b; echo out/ >.gitignore; git add .; git commit -qm first
}
cd "$HOME/tree"
# A kept server would outlive the test.
trap 'cd "$HOME/tree" 2>/dev/null && lightfoot stop >/dev/null 2>&1 || true' EXIT
"#;

/// Runs a script in an empty directory, with a home and a mount namespace of its own.
#[track_caller]
fn shell(script: &str) {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("tree")).unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_lightfoot")).parent().unwrap();
    let git = std::env::var("LIGHTFOOT_GIT").unwrap_or("/usr/bin".into());
    let done = Command::new("timeout")
        .args([
            "-s",
            "KILL",
            "200",
            "unshare",
            "--mount",
            "bash",
            "-Ec",
            &[PRELUDE, script].concat(),
        ])
        .env_clear()
        .env("PATH", format!("{}:{git}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()))
        .envs(std::env::vars().filter(|(name, _)| name.starts_with("GIT_DEFAULT_")))
        .env("HOME", home.path())
        .output()
        .unwrap();
    let [output, errors] = [&done.stdout, &done.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(done.status.success(), "{}\n{output}\n{errors}", done.status);
}
