//! `.lightfoot.toml`, and runs in a subdirectory or a linked worktree.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn the_file_marks_the_root_for_every_command() {
    shell(
        r#"
mkdir -p src/deep; echo key >.env; printf '\xef\xbb\xbf\r\n  hide = [ ".env" ]  \r\n\r\n' >.lightfoot.toml; cd src/deep
inside 'test "$PWD" = ~/tree/src/deep -a ! -e ../../.env; touch ../../top here there'
same "$(lightfoot diff)" 'A  src/deep/here' 'A  src/deep/there' 'A  top'
lightfoot discard ./there; lightfoot apply ../../top; cd ..; lightfoot apply src/deep/here; test -e ../top -a -e deep/here
printf '\nprotcet = true\n' >../.lightfoot.toml; exits 125 lightfoot run -- true; said 'line 2: unknown field `protcet`'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_file_can_only_tighten_until_it_is_trusted() {
    shell(
        r#"
mkdir ../.ssh ../out vendor; echo secret >../.ssh/id; echo key >.env
printf 'protect = true\nwrite = ["~/out"]\nshow = ["~/.ssh"]\nhide = [".env", "x\\n!.env"]\n' >.lightfoot.toml
tight='test ! -e ~/.ssh -a ! -e ~/tree/.env; touch ~/out/f'
inside "$tight"; said 'lightfoot trust'; test ! -e ../out/f; lightfoot discard
echo 'protect = false' >vendor/.lightfoot.toml; (cd vendor; inside 'test ! -e ~/.ssh -a ! -e ../.env')
lightfoot trust; inside 'cat ~/.ssh/id .env; touch ~/out/f'; rm ../out/f
echo '# edited' >>.lightfoot.toml; inside "$tight"; test ! -e ../out/f
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn git_works_in_a_subdirectory_and_a_linked_worktree_s_commits_stay_in_the_set() {
    shell(
        r#"
checkout; mkdir sub; echo 1 >sub/f; git add sub; git commit -qm sub; git worktree add -q ../linked
(cd sub; echo mine >>../a; inside 'git stash'; said 'are real'; lightfoot discard; git stash pop; git commit -qam mine)
for case in 'sub --protect' '../linked --protect' '../linked --size=1G'; do (
    read dir option <<<$case; cd $dir; before=$(git rev-parse HEAD)
    exits 0 lightfoot run $option -- git status --short; said 'no changes'
    commit() { lightfoot run $option -- sh -ec 'echo $$ >new; git add new; git commit -qm theirs'; }
    commit; same "$(git rev-parse HEAD)" $before; lightfoot diff | grep 'refs/heads/'
    lightfoot discard; same "$(lightfoot run -- git rev-parse HEAD)" $before
    commit; touch *; git status; lightfoot apply; same "$(git log -1 --format=%s; git status --short)" theirs
    lightfoot undo; same "$(git rev-parse HEAD; git status --short)" $before
    git commit -q --allow-empty -m mine; lightfoot apply; same "$(git log -1 --format=%s; git status --short)" mine '?? new'
    git for-each-ref refs/lightfoot | grep .; rm new
); done
inside 'touch top'; cd sub; exits 0 lightfoot diff; said "$HOME/tree has some"
"#,
    );
}

#[test]
fn the_help_starts_with_an_example_and_uses_the_user_s_words() {
    for verb in ["run", "diff", "apply", "undo", "discard", "log", "restore", "branch", "list"] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_lightfoot"));
        let help =
            String::from_utf8(command.args([verb, "--help"]).output().unwrap().stdout).unwrap();
        assert!(
            help.contains("Usage") && !help.contains("upper") && !help.contains("names"),
            "{help}"
        );
        assert_eq!(help.starts_with("Example:"), verb == "run");
    }
}
