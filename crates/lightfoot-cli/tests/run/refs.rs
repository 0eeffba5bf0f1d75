//! Refs that only look changed, are in use, or lie in unusual places.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn what_the_guest_has_only_packed_or_rewritten_stays_the_user_s() {
    shell(
        r#"
checkout; git branch k; git branch other; git tag v1
inside 'git branch -D k'; git gc -q; lightfoot apply; git rev-parse main other v1
inside 'git gc -q'; git branch u; inside true; git gc -q; lightfoot apply; git rev-parse u

git commit -q --allow-empty -m second
inside 'git commit -q --allow-empty -m guest; git reset -q --hard HEAD~'; git commit -q --allow-empty -m user
lightfoot apply; same "$(git log -1 --format=%s)" user
echo 1 >a; git stash -q; inside 'git gc -q'; echo 2 >a; git stash -q; lightfoot apply; same "$(git stash list | wc -l)" 2

inside 'git commit -q --allow-empty -m guest'; git reset -q --hard HEAD~
exits 0 lightfoot apply; said refs/lightfoot/main; same "$(git log -1 --format=%s)" second
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_branch_that_the_user_is_on_is_not_pulled_away() {
    shell(
        r#"
checkout; git branch old; git branch linked
inside 'git branch -D old; git checkout -q linked; git commit -q --allow-empty -m guest; git checkout -q main'
git checkout -q old; git worktree add -q ../linked linked
lightfoot apply; same "$(git log --format=%s old linked; git log -1 --format=%s refs/lightfoot/linked)" first guest

inside 'git checkout -q main'; git branch -qD main; lightfoot apply; same "$(git status -sb)" '## old'

inside 'git checkout -qb feat; echo guest >a; git commit -qam guest'; lightfoot apply; echo user >b; git commit -qam user
exits 1 lightfoot undo; same "$(git status -sb)" '## feat' ' M a'; lightfoot discard; git checkout -q a
inside 'git branch made'; lightfoot apply; git checkout -q made; exits 1 lightfoot undo; git rev-parse HEAD
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_detached_head_a_stopped_cherry_pick_and_a_removed_submodule_are_applied() {
    shell(
        r#"
checkout
inside 'git commit -q --allow-empty -m guest; git checkout -q --detach'; lightfoot apply
same "$(git status -sb; git log -1 --format=%s main)" '## HEAD (no branch)' guest
lightfoot undo; same "$(git status -sb; git log --format=%s)" '## main' first; lightfoot discard
inside 'git checkout -qb side; echo 1 >a; git commit -qam side; git checkout -q main; echo 2 >a; git commit -qam main; ! git cherry-pick side'
lightfoot apply; git cherry-pick --abort

git clone -q . ../origin; git -c protocol.file.allow=always submodule add -q ../origin sub; git commit -qm sub
inside 'cd sub; echo guest >a; git commit -qam guest'; touch sub/b; git -C sub status; lightfoot apply
inside 'git -C sub commit -q --allow-empty -m last; git rm -qf sub'; lightfoot apply
same "$(git --git-dir=.git/modules/sub --work-tree=. log -1 --format=%s)" last
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn objects_are_never_overwritten_and_what_is_lost_in_git_is_named() {
    shell(
        r#"
checkout; git gc -q; git commit -q --allow-empty -m second
inside 'for file in .git/index $(find .git/objects/{pack,??} -type f); do rm $file; echo junk >$file; done'
exits 0 lightfoot apply; said 'so yours stays'; git fsck --strict; git status
echo staged >a; git add a; inside 'git reset -q --hard; git reflog expire --expire=now --all'
exits 0 lightfoot diff; said '.git/index (replaces yours'; [ -d .git/reftable ] || said '.git/logs/HEAD (loses entries)'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_repository_that_is_new_or_renamed_is_guarded_too() {
    shell(
        r#"
mkdir first; (cd first; checkout)
inside 'git clone -q first made'; lightfoot apply; touch made/a; git -C made status; lightfoot undo; test ! -e made
lightfoot apply; git -C made commit -q --allow-empty -m mine
exits 1 lightfoot undo; said 'made/.git has changed'; lightfoot discard; git -C made fsck --strict; same "$(git -C made log --format=%s)" mine first

inside 'mv first moved; rm -rf moved/.git'; exits 1 lightfoot apply; said 'is a repository'; lightfoot discard
inside 'mv first moved; git -C moved commit -q --allow-empty -m guest'
(cd first; git commit -q --allow-empty -m user; git pack-refs --all)
exits 1 lightfoot apply --force; said 'give that its old name'
inside 'mv moved first'; lightfoot apply; same "$(cd first; git log -1 --format=%s; git log -1 --format=%s refs/lightfoot/main)" user guest
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn an_interruption_among_the_refs_is_known_and_overwrites_nothing_staged() {
    shell(
        r#"
checkout
for step in $(seq 99); do
    inside 'echo guest >a; git commit -qam guest'; lightfoot apply
    stop KILL wait4 $step lightfoot undo || break
    exits 0 lightfoot diff; said 'an undo was interrupted'
    lightfoot discard; same "$(git log --format=%s; git status -s)" first
done; [ $step -gt 3 ]
# The first of these renames takes the lock on the index, which the user then removes by hand.
stop KILL renameat2 2 lightfoot apply; grep -q lightfoot .git/index.lock; rm .git/index.lock
echo user >u; git add u
exits 1 lightfoot apply; said 'conflict: .git/index'; git diff --cached --name-only | grep -x u
"#,
    );
}
