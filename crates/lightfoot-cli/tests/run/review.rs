//! What `diff` shows, and what `run` hides.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn what_would_be_destroyed_is_listed_even_if_git_ignores_it() {
    shell(
        r#"
checkout; echo '*.db' >>.gitignore; mkdir -p out/deep .git/hooks; touch out/deep/{1,2} {1,2}.db .git/hooks/mine
inside 'rm -r out 1.db .git/hooks/mine; echo >2.db'
same "$(listed)" 'D  1.db' 'D  out/' 'M  2.db' '!! 1 change ignored by git: 2.db' 'D  .git/hooks/mine' \
    'M  .git/ (N, among them hooks or config: .git/hooks/mine)'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn diff_takes_paths_counts_lines_and_marks_conflicts() {
    shell(
        r#"
mkdir d; seq 5 >d/f; seq 5 >g; echo same >touched; echo same >rewritten
inside 'sed -i s/2/two/ d/f; echo 6 >>g; printf "\0" >bin; echo x | tee -a touched >>rewritten'
echo mine >g; touch touched; echo same >new; mv new rewritten
same "$(lightfoot diff g ./d/)" 'M  d/f' 'M  g' '!! conflict: g has changed since the program opened it'
same "$(lightfoot diff --stat bin d)" ' bin | binary, 0 -> 1 bytes' ' d/f | 2 +-' ' 2 files changed, 1 insertion(+), 1 deletion(-)'
same "$(lightfoot diff --json | grep -c '"conflict":"changed"')" 1
exits 2 lightfoot diff typo
same "$(script -qec 'TERM=xterm lightfoot diff bin' /dev/null)" $'\e[32mA \e[0m bin\r'
before=$(listing); exits 1 lightfoot apply --dry-run; said 'conflict: g'
exits 0 lightfoot apply --dry-run --force; said 'Would apply changes to'; same "$(listing)" "$before"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn diff_is_right_during_a_run_and_from_inside_one() {
    shell(
        r#"
checkout; mkdir sub; touch a; export -f soon
lightfoot run --name job -- bash -euc 'git status >/dev/null; rm b; cd sub; lightfoot diff >../../inner; lightfoot diff --name job --patch >../../patch
    touch ../../ready; soon test -e ../../done' &
soon test -e ../ready
same "$(cat ../inner; lightfoot diff --name job; grep ^-two ../patch)" 'D  b' 'D  b' -two
exits 0 lightfoot apply --name job --dry-run
touch ../done; wait $!
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn edits_to_different_lines_are_merged_and_an_overwritten_edit_is_named() {
    shell(
        r#"
seq 30 | tee far near >/dev/null; echo old >notes
inside 'sed -i s/^2$/theirs/ far near; chmod +x far'; sed -i 's/^29$/mine/' far; sed -i 's/^2$/mine/' near
exits 1 lightfoot apply; said '--merge may settle 1 conflict.'
exits 1 lightfoot apply --merge; said 'conflict: near'
exits 0 lightfoot apply --merge far; said "Merged both sides' edits to far"; same "$(grep '[a-z]' far)" theirs mine; test -x far
lightfoot undo; same "$(grep '[a-z]' far)" mine; lightfoot discard

for again in true 'cat notes'; do
    inside 'cat notes'; echo mine >>notes; inside "$again; echo from memory >notes"
    exits 0 lightfoot diff; said 'warning: notes was edited after'
    exits 0 lightfoot apply; said 'warning: notes was edited after'
done
inside 'cat notes'; echo mine >>notes; inside 'echo more >>notes'; same "$(lightfoot diff)" 'M  notes'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn hide_takes_paths_as_they_are_typed() {
    shell(
        r#"
mkdir sub; echo secret | tee .env sub/.env 'a [1]' >/dev/null; ln -s tree ../link
for path in ./.env "$PWD/.env" ~/link/.env '~/tree/.env' ../tree/.env /.env; do
    same "$(lightfoot run --hide "$path" -- ls -A . sub 2>../warned | xargs)" '.: a [1] sub sub: .env'
    exits 1 grep outside ../warned
done
ln -s sub alias
for path in alias/.env ./alias/ sub//.env sub/../sub/.env; do exits 1 lightfoot run --hide $path -- cat sub/.env; done
exits 0 lightfoot run --hide ./.env -- true
exits 1 lightfoot run --hide './a [1]' -- cat 'a [1]'; said 'no longer hides what the last one did: /.env'
for path in ../link2 /etc/passwd; do exits 0 lightfoot run --hide $path -- true; said "$path lies outside"; done
inside 'cat .env'; inside true; same "$(cat ../said)" 'lightfoot: no changes'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_patch_of_a_long_file_is_right_wherever_its_edits_are() {
    shell(
        r#"
seq 200000 | tee dense sparse shifted >/dev/null
inside 'sed -i "0~3s/$/x/" dense; sed -i "0~30000d;1i top" sparse; (seq 50000 | tr 0-9 a-j; cat shifted) >new; mv new shifted
    cksum dense sparse shifted >../sums'
same "$(lightfoot diff --stat sparse | tail -1)" ' 1 file changed, 1 insertion(+), 6 deletions(-)'
lightfoot diff --patch | git apply; same "$(cksum dense sparse shifted)" "$(cat ../sums)"
"#,
    );
}
