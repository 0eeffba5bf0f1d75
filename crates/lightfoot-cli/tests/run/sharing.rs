//! A set that is in use: joining it, applying it, keeping its server, and watching it.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn a_second_run_joins_under_the_same_restrictions_and_outlives_the_first() {
    shell(
        r#"
mkdir ../.ssh; echo key >.env; export -f soon
lightfoot run --protect --hide .env -- bash -ec 'echo >/tmp/first; echo >first; soon test -e /tmp/second' & first=$!
soon eval 'lightfoot diff | grep first'
exits 125 lightfoot run --no-network -- true; said 'has the network'
exits 125 lightfoot run --hide .env --hide other -- true; said 'does not hide other'
exits 125 lightfoot run --show ~/.ssh -- true; said 'may not see'
lightfoot list | grep "^$PWD .* in use by $first (bash)"; exits 2 lightfoot stop
lightfoot run -- bash -ec "test -e /tmp/first -a ! -e .env -a ! -e ~/.ssh; touch /tmp/second
    soon eval '! grep -qs \"^State:.[SRD]\" /proc/$first/status'; echo >second"
wait $first; same "$(lightfoot diff)" 'A  first' 'A  second'
lightfoot list | grep ' pending$'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn runs_that_start_at_once_share_one_server() {
    shell(
        r#"
for round in 1 2 3; do
    jobs=(); for n in 1 2 3 4 5 6; do lightfoot run -- sh -c "echo $n >>f" & jobs+=($!); done
    for job in "${jobs[@]}"; do wait $job; done
done
same "$(lightfoot run -- wc -l f)" '18 f'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_command_s_open_files_and_directory_go_on_through_an_apply_and_an_undo() {
    shell(
        r#"
echo 0 >old; mkfifo ../go ../done
lightfoot run -- bash -euc 'mkdir new; cd new; cp /bin/bash shell; exec ./shell -euc "
    echo kept >gone; exec 3>>log 4>>../old 5>>gone 6<gone; rm gone; inode=\$(stat -c %i log)
    for n in 1 2 3; do echo \$n >&3; echo \$n >&4; echo \$n >&5; echo >~/done; read <~/go; test \$(stat -c %i log) = \$inode; /bin/pwd; done
    cat - log ../old <&6; ! lightfoot apply"' >../printed &
read <../done; lightfoot apply; same "$(cat new/log old)" 1 0 1; echo >../go
read <../done; same "$(lightfoot diff)" 'M  new/log' 'M  old'; lightfoot undo --apply; test ! -e new; echo >../go
read <../done; lightfoot apply; echo >../go; wait $!
same "$(tail -n11 ../printed | xargs)" 'kept 1 2 3 1 2 3 0 1 2 3'; same "$(cat new/log old | xargs)" '1 2 3 0 1 2 3'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn applies_lose_none_of_the_writes_that_go_on_meanwhile() {
    shell(
        r#"
lightfoot run -- bash -euc 'exec 3>>log; n=0; until test -e ~/stop; do echo $((++n)) >&3; echo $n >tmp; mv tmp last; done; echo $n >~/count' &
soon eval 'lightfoot diff | grep log'
for _ in $(seq 15); do lightfoot apply; lightfoot checkpoint; done
touch ~/stop; wait $!; lightfoot apply
same "$(cksum <log; cat last)" "$(seq $(cat ~/count) | cksum)" "$(cat ~/count)"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_kept_server_is_joined_until_its_time_is_up() {
    shell(
        r#"
id() { lightfoot run "$@" -- grep -om1 'lightfoot-[0-9a-f]\{12\}' /proc/self/mounts; }
echo 1 >f; first=$(id --keep 1h); same "$(id)" "$first"; lightfoot list | grep 'kept warm'
for n in $(seq 2 20); do echo $n >f; same "$(lightfoot run -- cat f)" $n; done
inside 'echo >g'; said 'checkpoint 1: run'; lightfoot undo; inside 'test ! -e g'
test "$(id --protect --keep 1h)" != "$first"; inside true; said 'so it is protected'; id --keep 200ms
soon eval 'lightfoot list | grep "only history"'
exits 0 lightfoot list --prune; said 'Removed 0 sets'
exits 0 lightfoot list --prune --older-than 0s; said 'Removed 1 set'; same "$(lightfoot list)" ''
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn watchers_inside_hear_the_user_s_edits() {
    shell(
        r#"
mkdir d; echo 1 | tee d/written d/saved d/removed; export -f soon
for option in --size=1G --protect; do
    lightfoot run $option -- bash -c 'cat d/*; inotifywait -mr . d/saved --format "%e %w%f" & soon test -e stop; kill $!' &>../heard &
    heard() { soon grep -x "$1" ../heard; }
    heard 'Watches established.'
    echo 2 >>d/written; heard 'MODIFY ./d/written'; heard 'CLOSE_WRITE,CLOSE ./d/written'
    echo 2 >../new; mv ../new d/saved; heard 'CREATE ./d/saved'; heard 'ATTRIB d/saved'
    rm d/removed; heard 'DELETE ./d/removed'
    mkdir d/made; heard 'CREATE,ISDIR ./d/made'; heard 'CLOSE_NOWRITE,CLOSE,ISDIR ./d/made'; sleep 0.1
    echo >d/made/file; heard 'CLOSE_WRITE,CLOSE ./d/made/file'
    rm -r d/made; heard 'DELETE,ISDIR ./d/made'
    touch stop; wait $!; tail -n1 ../heard | grep 'no changes'; rm stop ../heard; echo 1 >d/removed
done
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn watchers_inside_hear_of_what_an_undo_brings_back() {
    shell(
        r#"
mkdir d; echo 1 | tee d/f top; export -f soon
lightfoot run -- bash -c 'inotifywait -mr . --format "%e %w%f" & soon test -e stop; kill $!' &>../heard &
heard() { soon grep -x "$1" ../heard; }
heard 'Watches established.'
inside 'rm top'; lightfoot undo; heard 'CREATE ./top'
inside 'rm -r d'; lightfoot discard d; heard 'CREATE,ISDIR ./d'; sleep 0.2
echo 2 >>d/f; heard 'MODIFY ./d/f'
touch stop; wait $!
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_run_that_joins_is_not_blamed_for_earlier_writes() {
    shell(
        r#"
export -f soon; lightfoot run -- bash -c 'echo >log; echo written; soon test -e stop' >../out &
soon grep written ../out; inside 'echo >own'
exits 0 lightfoot log -n 1; said '(1 added: own)'
lightfoot undo; exits 0 lightfoot undo; said 'so far (1 added: log)'; said 'lightfoot restore N'
touch stop; wait $!
"#,
    );
}
