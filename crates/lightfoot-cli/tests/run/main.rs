//! `lightfoot run` and `lightfoot mount`, used from a shell. They need root, and the tools in `.ci/run`.

mod git;
mod mount;
mod programs;

use std::path::Path;
use std::process::Command;

const PRELUDE: &str = r#"
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
# exits STATUS COMMAND…, whose output `said` then searches.
exits() { local got=0; "${@:2}" >"$HOME/said" 2>&1 || got=$?; cat "$HOME/said"; [ $got = "$1" ]; }
said() { grep -qF -- "$1" "$HOME/said"; }
same() { diff <(echo "$1") <(printf '%s\n' "${@:2}"); }
soon() { for _ in $(seq 1000); do "$@" && return; sleep 0.02; done; false; }
digest() { tar --sort=name --format=gnu -c . | sha1sum; }
inside() { exits 0 lightfoot run -- bash -euc "$1"; }
checkout() {
    git config --global user.name Someone; git config --global user.email a@example.org
    git init -q -b main; echo one >a; echo two >b; echo out/ >.gitignore; git add .; git commit -qm first
}
cd "$HOME/tree"
"#;

/// Runs a script in an empty directory, with a home and a mount namespace of its own.
#[track_caller]
fn shell(script: &str) {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("tree")).unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_lightfoot")).parent().unwrap();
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
        .env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()))
        .env("HOME", home.path())
        .output()
        .unwrap();
    let [output, errors] = [&done.stdout, &done.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(done.status.success(), "{}\n{output}\n{errors}", done.status);
}
