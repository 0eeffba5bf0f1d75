//! `log`, `undo`, `redo`, `checkpoint`, `restore` and `branch`.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn each_command_discard_and_apply_can_be_taken_back_and_repeated() {
    shell(
        r#"
log() { lightfoot log "$@" | sed -E 's/ +[0-9]+ s ago / /'; }
echo 0 >f; echo keep >g
inside 'echo 1 >>f'; inside 'cat f; touch lock; rm lock'; inside 'echo 2 >>f; rm g'
same "$(log)" "2  run bash -euc 'echo 2 >>f; rm g' (1 changed, 1 removed: f, g)" "1  run bash -euc 'echo 1 >>f' (1 changed: f)"
same "$(lightfoot diff --at 2)" 'M  f' 'D  g'; lightfoot diff --from 1 --to 2 --patch | grep -x '+2'
exits 0 lightfoot undo; said 'Took back 2'; same "$(lightfoot run -- cat f g)" 0 1 keep; log | grep '^2.*undone'
lightfoot redo; exits 2 lightfoot redo; same "$(lightfoot diff)" 'M  f' 'D  g'
lightfoot discard g; same "$(lightfoot diff)" 'M  f'; exits 2 lightfoot discard typo
lightfoot discard; same "$(lightfoot diff)" ''; lightfoot undo; lightfoot undo; same "$(lightfoot diff)" 'M  f' 'D  g'
lightfoot apply f; inside 'echo 3 >>f'; same "$(cat f)" 0 1 2
lightfoot undo; lightfoot undo; same "$(cat f)" 0
lightfoot redo; lightfoot redo; same "$(cat f g; lightfoot run -- cat f)" 0 1 2 keep 0 1 2 3
lightfoot undo --apply; same "$(cat f; lightfoot run -- cat f)" 0 0 1 2 3
lightfoot restore 1; same "$(lightfoot run -- cat f g)" 0 1 keep; exits 2 lightfoot restore 99
lightfoot undo --forget; log | grep -x '1 .* was dropped.*'; exits 2 lightfoot undo; same "$(lightfoot run -- cat f)" 0 1
same "$(ls ~/.local/state/lightfoot/*/@default/data | grep -vc base)" 1
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_checkpoint_from_inside_keeps_a_file_that_is_open_and_survives_a_kill() {
    shell(
        r#"
cp "$(command -v lightfoot)" ~/lightfoot
for option in --size=1G --protect; do
    lightfoot run $option -- bash -ec 'exec 3>f; echo 1 >&3; ~/lightfoot checkpoint first; echo 2 >&3; cd /; ~/lightfoot checkpoint
        ~/lightfoot log -n2 | grep "checkpoint first"; echo 3 >&3; echo ready; exec sleep 100' >../printed &
    soon grep ready ../printed; kill -9 $(pgrep -P $! -x lightfoot) $!; wait $! || true; rm ../printed
    for expected in '1 2 3' '1 2' 1; do same "$(lightfoot run -- cat f | xargs)" "$expected"; lightfoot undo; done
done
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_branch_outlives_its_source_and_neither_writes_to_the_other() {
    shell(
        r#"
inside 'echo 1 >f'; inside 'echo 2 >>f'; lightfoot branch early 1; lightfoot branch late; exits 2 lightfoot branch late
lightfoot undo --name late --forget; lightfoot run --name late -- sh -c 'echo late >>f'; inside 'echo 3 >>f'
same "$(lightfoot run -- cat f)" 1 2 3
lightfoot discard; lightfoot list --prune --older-than 0s
same "$(lightfoot run --name early -- cat f; lightfoot run --name late -- cat f)" 1 1 2 late
lightfoot apply --name early; same "$(cat f)" 1
exits 2 lightfoot branch --name late early; said 'still has its history'
lightfoot branch --name late moved; cd; mv tree renamed; cd renamed; same "$(lightfoot run --name moved -- cat f)" 1 2 late
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_commit_that_is_brought_back_does_not_overwrite_the_user_s() {
    shell(
        r#"
checkout; inside 'git commit -q --allow-empty -m theirs'; lightfoot discard
git commit -q --allow-empty -m mine; inside 'git status; touch x'; lightfoot undo; lightfoot undo
lightfoot apply; same "$(git log --format=%s -1; git log --format=%s -1 refs/lightfoot/main)" mine theirs
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn an_undo_gets_past_commands_that_have_changed_nothing_in_the_end() {
    shell(
        r#"
checkout; inside 'echo new >a'; lightfoot apply; lightfoot log -n1 | grep 'apply (1 path: a)'
inside 'chmod 644 b'; inside 'sleep 1; git status'; lightfoot undo; lightfoot undo; same "$(cat a)" one
inside 'git add a'; inside 'git restore --staged a'; exits 0 lightfoot undo; said 'git restore'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_restore_that_is_killed_is_finished_in_both_areas() {
    shell(
        r#"
for call in renameat renameat2 linkat unlink; do for n in 1 2 3 4; do
    lightfoot run --protect -- sh -c 'echo old | tee f ~/g'; lightfoot run --protect -- sh -c 'echo new | tee f ~/g'
    if stop KILL $call $n lightfoot undo; then killed=yes; fi
    lightfoot run --protect -- cat f ~/g | xargs | grep -x 'old old\|new new'
done; done
test $killed
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn the_oldest_entries_go_once_they_hold_too_much_and_a_damaged_area_goes_alone() {
    shell(
        r#"
inside 'echo 1 >f'; inside 'fallocate -l 6G big'; lightfoot discard big; lightfoot undo; lightfoot redo
inside 'echo 2 >>f'; inside 'echo 3 >>f'; test "$(du -sm ~/.local | cut -f1)" -lt 10
lightfoot undo; lightfoot undo; exits 2 lightfoot undo; said 'has been dropped'; same "$(lightfoot run -- cat f)" 1
lightfoot run --protect -- touch ~/g; printf XX | dd of="$(echo ~/.local/state/lightfoot/*/@default/outside/home/journal)" bs=1 seek=20 conv=notrunc
exits 0 lightfoot discard; said 'only those'; same "$(lightfoot run --protect -- cat f)" 1
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn the_files_that_were_read_are_listed() {
    shell(
        r#"
mkdir d; echo 1 | tee a d/b unread ~/rc; touch empty
inside 'ls -lR; cat a'; lightfoot run --protect -- cat d/b ~/rc
same "$(lightfoot diff --read)" a d/b "$HOME/rc"
"#,
    );
}

/// Plain copies of the tree are the model: one for the real tree, and one for each state that can be gone back to.
#[test]
#[ignore = "needs root"]
fn random_commands_checkpoints_undos_branches_applies_and_kills_match_plain_copies() {
    let stress: u64 = std::env::var("LIGHTFOOT_STRESS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..4 * stress {
        shell(&format!("seed={seed}\n{}", include_str!("model.sh")));
    }
}
