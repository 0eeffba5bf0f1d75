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
same "$(lightfoot diff | sed 's/([0-9]* /(N /')" 'M  a' '!! 3 changes ignored by git: out' \
    'M  .git/ (N changes, among them hooks or config: .git/config, .git/hooks/pre-commit)'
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
    '!! 1 change ignored by git: out' 'M  .git/ (1 change)'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_ref_that_has_moved_is_never_overwritten() {
    for (before, after) in
        [("", ""), ("git gc -q", ""), ("", "git gc -q"), ("git gc -q", "git gc -q")]
    {
        for guest in ["", "git gc -q"] {
            shell(&format!(
                r#"
checkout; {before}
inside 'echo guest >a; git commit -qam guest; {guest}'
echo user >b; git commit -qam user; {after}
kept=$(cd .git; digest)
exits 1 lightfoot apply --force; said '.git/refs/heads/main has moved'; said --no-git
inside true
exits 1 lightfoot apply --force
same "$(cat a)" one
lightfoot apply --no-git
same "$(cat a b)" guest user; same "$(cd .git; digest)" "$kept"
exits 0 lightfoot diff; said 'M  .git/'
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
for dir in keys ../linked; do (cd $dir; inside true; said 'lies outside the overlay'); done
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
inside 'rm -rf .git'; lightfoot apply; test ! -e .git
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
exits 1 lightfoot apply --force; said 'nested/.git/refs/heads/main has moved'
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
git gc -q
exits 1 lightfoot apply --force; said 'stash has moved'; lightfoot discard

inside 'git branch foo/bar'; git branch foo
exits 1 lightfoot apply --force; said 'refs/heads/foo has moved'; lightfoot discard

lightfoot run -- bash -euc 'echo guest >a; GIT_EDITOR="touch ../editing; sleep 2; echo guest >" git commit -qa' &
soon test -e ../editing; echo user >b; git add b; wait $!
exits 1 lightfoot apply; said 'conflict: .git/index'
"#,
    );
}
