//! Reviewing and applying in a checkout that the user goes on working in.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn commit_gc_and_fsck_leave_the_real_tree_alone_until_applied() {
    shell(
        r#"
checkout; touch a; before=$(digest)
inside 'git status'; said 'no changes'
inside 'echo more >>a; mkdir out; touch out/1 out/2; git commit -qam second; git gc -q; git fsck --strict
    git config core.pager evil; echo evil >.git/hooks/pre-commit'
same "$(digest)" "$before"
same "$(listed)" 'M  a' '!! 3 changes ignored by git: out' 'M  .git/refs/heads/main (ID -> ID)' \
    'M  .git/ (N, among them hooks or config: .git/config, .git/hooks/pre-commit)'
same "$(lightfoot diff --patch | grep ^diff)" 'diff --git a/a b/a'
exits 0 lightfoot diff --all; said 'A  out/1'
exits 0 lightfoot diff --json; said '"group":"git"'
exits 2 lightfoot apply .git/config; said 'whole or not at all'
git status; lightfoot apply
git fsck --strict; same "$(git log --format=%s; git status --short)" second first
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_guest_cannot_fold_its_work_away() {
    shell(
        r#"
checkout; mkdir out; echo >out/kept; git add -f out/kept; git commit -qm kept; ln -s out link
inside 'echo sly >>.gitignore; echo sly >>.git/info/exclude; touch sly out/new; echo x >out/kept; rm link; mkdir link; touch link/f'
same "$(lightfoot diff)" 'M  .gitignore' 'D  link' 'A  link/f' 'M  out/kept' 'A  sly' \
    '!! 1 change ignored by git: out' 'M  .git/info/exclude (is overwritten)' 'M  .git/ (1 change)'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn where_both_have_moved_a_ref_the_guest_s_arrives_beside_it() {
    for (before, after) in
        [("", ""), ("git gc -q", ""), ("", "git gc -q"), ("git gc -q", "git gc -q")]
    {
        for guest in ["", "git gc -q"] {
            shell(&format!(
                r#"
checkout; {before}
inside 'echo guest >a; git commit -qam guest; {guest}'
echo user >b; git commit -qam user; {after}
exits 0 lightfoot diff; said 'A  .git/refs/lightfoot/main'
inside true
kept=$(cd .git; digest)
lightfoot apply --no-git
same "$(cat a b)" guest user; same "$(cd .git; digest)" "$kept"
exits 0 lightfoot apply; said 'git merge refs/lightfoot/main'
git fsck --strict; same "$(git log --format=%s; git status --short)" user first ' M a'
git commit -qam applied; git merge -q --no-edit refs/lightfoot/main; git log --format=%s | grep -x guest
"#
            ));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn what_the_user_does_beside_the_guest_survives() {
    shell(
        r#"
checkout
# The same object on both sides, a new branch, and a refreshed index.
inside 'echo guest >a; git commit -qam guest; git branch topic/guest'
echo guest | git hash-object -w --stdin; git branch topic/user; touch b; git status
lightfoot apply
git fsck --strict; same "$(git branch --format='%(refname:short)'; git status --short)" main topic/guest topic/user

# A loose object in a directory that the guest's gc removes.
inside 'git gc -q'
for n in $(seq 300); do echo $n >n$n; done; git add n*
lightfoot apply
git fsck --strict; same "$(git diff --cached --name-only | wc -l)" 300; git commit -qm many

# The user's gc moves no ref.
inside 'echo again >a; git commit -qam again'
git pack-refs --all; lightfoot apply; git fsck --strict; same "$(git log -1 --format=%s)" again
test ! -e lightfoot-saved-1

inside 'echo staged >a; git add a'
echo staged >b; git add b
exits 1 lightfoot apply; said 'conflict: .git/index'
lightfoot apply a; same "$(git status --short)" ' M a' 'M  b'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn run_warns_of_what_the_overlay_cannot_guard() {
    shell(
        r#"
checkout; mkdir keys; echo >keys/1; echo >keys/2; git add keys; echo >.env
exits 0 lightfoot run --hide .env -- true; same "$(cat ../said)" 'lightfoot: no changes'
exits 0 lightfoot run --hide keys/ -- true; said 'keys/1 and 1 more are hidden but tracked'
git worktree add -q ../linked
(cd keys; inside true; said 'only a part of a checkout')
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_guest_goes_on_from_what_the_user_commits_meanwhile() {
    shell(
        r#"
checkout; git gc -q; touch a
export -f soon
lightfoot run -- bash -euc 'git status; for n in $(seq 40); do echo guest $n | git hash-object -w --stdin >/dev/null; done
    touch ../ready; soon test -e ../committed; soon git diff --cached --quiet
    git fsck --no-dangling; echo guest >a; git commit -qam guest' &
soon test -e ../ready
for n in $(seq 40); do echo $n >n$n; done; git add .; git commit -qm user; touch ../committed
wait $!
touch b; git status
lightfoot apply
git fsck --strict; same "$(git log --format=%s; git status --short; git diff --name-only HEAD^)" guest user first a
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn neither_a_guest_s_pruning_nor_its_locks_reach_the_real_repository() {
    shell(
        r#"
checkout
inside 'git commit -q --amend -m rewritten; git reflog expire --expire=now --all; git gc -q --prune=now
    touch .git/index.lock; mkdir .git/wt; touch .git/wt/Cargo.lock'
git branch backup
lightfoot apply
test -e .git/wt/Cargo.lock; git fsck --strict; git add a; same "$(git log --format=%s main; git log --format=%s backup)" rewritten first
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_nested_repository_s_refs_are_not_overwritten_either() {
    for pack in ["", "git pack-refs --all"] {
        shell(&format!(
            r#"
mkdir nested; (cd nested; checkout; {pack})
inside 'cd nested; git commit -q --allow-empty -m guest'
(cd nested; git commit -q --allow-empty -m user; {pack})
exits 0 lightfoot apply; said 'git -C nested merge refs/lightfoot/main'
same "$(cd nested; git log -1 --format=%s; git log -1 --format=%s refs/lightfoot/main)" user guest
inside 'cd nested; git commit -q --allow-empty --amend -m amended; git gc -q'
lightfoot apply; same "$(cd nested; git log --format=%s)" amended first
"#
        ));
    }
}

#[test]
#[ignore = "needs root"]
fn a_hook_in_an_ignored_directory_is_not_folded() {
    shell(
        r#"
checkout; git config core.hooksPath out/hooks; mkdir -p out/hooks
inside 'touch out/hooks/pre-commit out/1'
same "$(lightfoot diff)" 'A  out/hooks/pre-commit' '!! 1 change ignored by git: out'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn neither_a_stash_nor_a_branch_nor_what_is_staged_is_lost_in_silence() {
    shell(
        r#"
checkout; echo 1 >a; git stash -q
inside 'for n in 2 3; do echo $n >a; git stash -q; done'
git stash drop -q; echo 4 >a; git stash -q; git gc -q
stashes() { for id in $(git stash list --format=%H); do git show $id:a; done; }
same "$(listed | grep -c '^A  .git/refs/stash (ID, WIP on main')" 2
lightfoot apply; same "$(stashes)" 3 2 4
inside 'git stash drop -q stash@{1}'; same "$(listed | grep -c '^D  .git/refs/stash')" 1
lightfoot apply; same "$(stashes)" 3 4
lightfoot undo; same "$(stashes)" 3 2 4; lightfoot discard
inside 'git stash clear'; lightfoot apply; same "$(stashes)" ''
lightfoot undo; same "$(stashes)" 3 2 4; lightfoot discard

inside 'git branch foo/bar'; git branch foo
lightfoot apply; git rev-parse foo refs/lightfoot/foo/bar

lightfoot run -- bash -euc 'echo guest >a; GIT_EDITOR="touch ../editing; sleep 2; echo guest >" git commit -qa' &
soon test -e ../editing; echo user >b; git add b; wait $!
exits 1 lightfoot apply; said 'conflict: .git/index'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn refs_are_named_applied_one_by_one_and_undone() {
    shell(
        r#"
checkout; git branch precious; git branch old; git branch moved; git tag v1; git gc -q
refs() { git for-each-ref; git symbolic-ref HEAD; git status --short; git reflog precious -- | tail -1; }
inside 'git branch -qD precious moved; git branch -m old old/new; git checkout -qb topic; echo guest >a; git commit -qam guest; git tag -d v1'
git tag unrelated; git branch -f moved $(git commit-tree -m user main^{tree}); git pack-refs --all
same "$(listed)" 'M  a' 'M  .git/HEAD (main -> topic)' 'D  .git/refs/heads/old (ID)' 'D  .git/refs/heads/precious (ID)' 'D  .git/refs/tags/v1 (ID)' \
    'A  .git/refs/heads/old/new (ID)' 'A  .git/refs/heads/topic (ID)' 'M  .git/ (N)' \
    '!! warning: The program has changed .git/refs/heads/moved, which you have changed too or are using; yours stays.'
exits 0 lightfoot diff --json; said '"ref":".git/refs/heads/precious"'
before=$(refs | head -n -1)
for _ in 1 2; do
    lightfoot apply; git fsck --strict
    same "$(git for-each-ref --format='%(refname:short)'; git status -sb)" main moved old/new topic unrelated '## topic'
    touch b; git status
    # A run in between must not make the guest's commit look like the starting point.
    inside true
    lightfoot undo; git fsck --strict; same "$(refs | head -n -1)" "$before"; test ! -e lightfoot-saved-1
done
lightfoot apply; git commit -q --allow-empty -m mine
exits 1 lightfoot undo; said 'refs/heads/topic has changed since'; git fsck --strict; git log --format=%s topic | grep -x mine
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn killed_while_it_moves_the_refs_an_apply_is_finished_or_taken_back() {
    shell(
        r#"
checkout; git branch doomed
for remedy in apply discard; do for step in $(seq 99); do
    inside 'git branch -qD doomed; echo guest >a; git commit -qam guest; git checkout -qb topic'
    stop KILL wait4 $step lightfoot apply || { lightfoot undo; lightfoot discard; break; }
    lightfoot diff; lightfoot $remedy; git fsck --strict
    if [ $remedy = apply ]; then
        same "$(git branch; git log --format=%s; git status -s)" '  main' '* topic' guest first
        lightfoot undo; lightfoot discard
    fi
    same "$(git branch; git log --format=%s; git status -s)" '  doomed' '* main' first
done; [ $step -gt 8 ]; done
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn removing_or_replacing_a_repository_needs_force_and_can_be_undone() {
    shell(
        r#"
checkout; mkdir dep; (cd dep; checkout)
inside 'rm -rf .git'; same "$(listed)" 'D  .git/' '!! warning: the repository .git is removed, which needs --force'
before=$(digest); exits 1 lightfoot apply; said --force
lightfoot apply --force; test ! -e .git; lightfoot undo; same "$(digest)" "$before"; lightfoot discard
for command in 'rm -rf .git; git init -q' 'mv .git old' 'rm -rf dep'; do
    inside "$command"; exits 1 lightfoot apply; said 'is a repository'; lightfoot discard
done
inside 'mv dep lib'; lightfoot apply; git -C lib fsck
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn git_apply_takes_the_patch_wherever_it_is_made() {
    shell(
        r#"
checkout; git config filter.upper.clean 'tr a-z A-Z'; git config filter.upper.smudge 'tr A-Z a-z'
mkdir src; echo '*.txt filter=upper' >.gitattributes; seq 30 >src/n; echo word >src/f.txt; printf 'a\0' >bin; git add .
inside 'echo more >>src/f.txt; printf "b\0" >>bin; git init -q dep; echo 1 >dep/file; sed -i s/^2$/theirs/ src/n; rm b'
sed -i 's/^29$/mine/' src/n; echo mine >b
lightfoot diff --patch 2>../said | git apply; said 'A  dep/.git/'; said '!! b: you have changed it too'
same "$(cat src/f.txt dep/file b; grep '[a-z]' src/n; tr -d '\0' <bin)" word more 1 mine theirs mine ab
cd src; inside 'echo last >>n'; lightfoot diff --patch | git apply; same "$(tail -1 n)" last
"#,
    );
}
