//! What a command finds under `run`, and what it leaves.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn changes_are_kept_resumed_applied_and_discarded() {
    shell(
        r#"
echo old >f; echo key >.env; before=$(digest)
inside 'cat f'; said 'no changes'
exits 0 lightfoot run --hide .env -- bash -ec "test \$PWD = '$PWD'; test ! -e .env; echo new >'$PWD/f'"
said 'M  f'; said 'lightfoot apply'
inside 'grep new f; test ! -e .env; mkdir d; echo >d/g'; said resuming
exits 0 lightfoot run --name other -- sh -ec 'grep old f; rm f'; said 'lightfoot discard --name other'
exits 0 lightfoot run --upper '../my changes' -- touch third; said "--changes-dir='../my changes'"
same "$(digest)" "$before"
same "$(lightfoot diff)" 'A  d/g' 'M  f'
same "$(lightfoot diff --name other)" 'D  f'
same "$(lightfoot diff --upper '../my changes')" 'A  third'
exits 0 lightfoot apply; same "$(cat f)" new
exits 0 lightfoot diff; said '--name other has some'
exits 2 lightfoot apply --name typo
exits 2 lightfoot run --name ../up -- true
lightfoot discard --name other; lightfoot discard --upper '../my changes'
test ! -e '../my changes'
# What is kept for an undo goes after a week, at the next run anywhere.
find ~/.local/state/lightfoot -exec touch -d '8 days ago' {} +; (mkdir ../elsewhere; cd ../elsewhere; inside true)
exits 2 lightfoot undo; same "$(find ~/.local/state/lightfoot -name format | wc -l)" 1
exits 1 lightfoot run --size 1M -- sh -c 'head -c 2000000 /dev/zero >big'; said 'No space left'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn status_signals_and_the_terminal_pass_through() {
    shell(
        r#"
exits 42 lightfoot run -- sh -c 'exit 42'
exits 127 lightfoot run -- no-such-program
touch plain; exits 126 lightfoot run -- ./plain
same "$(python3 -c 'import subprocess; print(subprocess.call(["lightfoot", "run", "sh", "-c", "kill $$"]))')" -15
same "$(echo in | lightfoot run -- tr a-z A-Z)" IN
same "$(ulimit -Sn 300; lightfoot run -- sh -c 'ulimit -n')" 300
lightfoot run -- sh -c 'trap "echo >caught; exit 7" TERM; touch ../up; while :; do sleep 0.02; done' &
soon test -e ../up
exits 125 lightfoot run --protect -- true; said 'in use'
kill $!; exits 7 wait $!
same "$(lightfoot diff)" 'A  caught'
python3 - <<'END'
import os, pty
inner = """
import signal, time
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
print("ready", open(0).isatty(), flush=True)
while not got: time.sleep(0.01)
time.sleep(0.3)
print("got", len(got), open("plain").read() == "")
"""
pid, terminal = pty.fork()
if pid == 0: os.execvp("lightfoot", ["lightfoot", "run", "--", "python3", "-c", inner])
text = b""
while b"ready True" not in text: text += os.read(terminal, 999)
os.write(terminal, b"\x03")
while b"Review" not in text: text += os.read(terminal, 999)
assert b"got 1 True" in text and os.waitpid(pid, 0)[1] == 0, text
END
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn no_inherited_descriptor_leads_to_the_real_tree() {
    shell(
        r#"
echo old >f; echo other >../outside; before=$(digest)
lightfoot run -- sh -c '
    cat; cat <&6; for to in 3/f 4 5/tree/f 0 ../cwd/f ../cwd/../tree/f; do echo new >/proc/self/fd/$to; done; true
' 3<. 4>>f 5<.. 6<../outside <f >../printed
same "$(cat ../printed)" old other
same "$(digest)" "$before"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn killing_lightfoot_leaves_the_tree_untouched_and_no_mount() {
    shell(
        r#"
mount --make-rshared /
echo old >f; before=$(digest); mounts=$(cat /proc/self/mounts)
lightfoot run -- sh -c 'echo new >f; echo $$ >../pid; exec sleep 100' & server=$!
soon test -s ../pid
same "$(cat /proc/self/mounts)" "$mounts"
kill -9 $server; exits 137 wait $server
soon eval '! grep -qs "^State:.[SRD]" /proc/$(cat ../pid)/status'
same "$(digest)" "$before"; same "$(cat /proc/self/mounts)" "$mounts"
inside 'grep new f'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn the_users_edits_show_and_are_never_lost() {
    shell(
        r#"
echo 1 >read; echo 1 >reread; echo 1 >held; touch empty; mkfifo ../go ../done
lightfoot run -- bash -ec '
    cat read reread empty; exec 3<>held; cat <&3; echo >../done; read <../go
    until grep 2 reread; do sleep 0.01; done
    echo mine | tee read reread empty >&3' &
read <../done; echo 2 | tee read held empty reread; echo >../go; wait $!
exits 1 lightfoot apply
same "$(grep -o 'conflict: [a-z]*' ../said)" 'conflict: empty' 'conflict: held' 'conflict: read'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_build_is_executed_and_sqlite_has_two_writers() {
    shell(
        r#"
echo 'int main(void) { return 5; }' >five.c; sqlite3 db 'pragma journal_mode=wal; create table t(who, n)'
before=$(digest)
exits 5 lightfoot run -- sh -c 'make five && ./five'
inside '
    write() { { echo .timeout 60000; seq -f "insert into t values($1, %g);" 200; } | sqlite3 -bail db; }
    write 1 & write 2; wait $!'
same "$(digest)" "$before"
lightfoot apply; exits 5 ./five
same "$(sqlite3 db 'pragma integrity_check; select count(*), sum(n) from t')" ok '400|40200'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_user_gets_a_user_namespace_and_each_obstacle_its_remedy() {
    shell(
        r#"
# Devices of this namespace's own, so the machine's keep their modes.
mkdir ../dev; mount -t tmpfs none ../dev; mknod -m 666 ../dev/null c 1 3; ln -s /proc/self/fd ../dev/fd
mount --bind ../dev /dev
exits 125 lightfoot run -- true; said 'modprobe fuse'
exits 2 lightfoot mount .; said 'modprobe fuse'

mkdir ../user; cp "$(command -v lightfoot)" ../user; echo old >f; chmod 755 ..; chown -R 4321:4321 . ../user
as_user() { HOME=~/user setpriv --reuid 4321 --regid 4321 --clear-groups ~/user/lightfoot "$@"; }
mknod -m 600 /dev/fuse c 10 229
exits 125 as_user run -- true; said 'chmod 666 /dev/fuse'
chmod 666 /dev/fuse
exits 0 as_user run -- sh -ec 'test $(id -u) = 4321; grep -q "4321 *4321 *1" /proc/self/uid_map; echo new >f; mkdir d'
same "$(cat f)" old
as_user apply; same "$(cat f; stat -c %u f d)" new 4321 4321

# The user namespace cannot name user 4000.
echo theirs >g; setfacl -m u:4000:r f g
exits 0 as_user run -- sh -ec 'cat g; setfacl -m u:4321:rw f; getfacl -cn f; chattr +d f'
said theirs; said user:4321:rw-; ! said 4000 || false
as_user apply; same "$(getfacl -cn f | grep '^user:[0-9]')" user:4000:r-- user:4321:rw-
lsattr -l f | grep No_Dump
as_user run -- sed -i s/new/newer/ f; as_user apply
same "$(cat f; getfacl -cn f | grep '^user:[0-9]')" newer user:4000:r-- user:4321:rw-

exits 125 unshare --user --map-root-user sh -c '
    echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set -all lightfoot run -- true'
said user.max_user_namespaces
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn files_that_the_command_holds_open_follow_the_user_s_changes() {
    shell(
        r#"
echo first >log; touch empty; seq 3 >saved; echo >gone
export -f soon
lightfoot run -- bash -euc 'exec 3>>log 4<>empty 5<saved; cat <&4; read x <&5; echo >"a	b"; echo x >gone
    touch ../ready; soon test -e ../done; soon test -e saved~
    echo guest >&3; echo guest >&4; test "$(wc -l <&5)" = 2' &
soon test -e ../ready
echo user >>log; echo "the user's text" >empty; mv saved saved~; rm gone; touch ../done
wait $!
exits 1 lightfoot apply; said 'empty has changed'; said 'gone has been removed'
exits 2 lightfoot apply typo; said 'neither a change nor'
lightfoot apply log '"a\tb"'; same "$(cat log)" first user guest; test -e "a	b"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_command_that_suspends_itself_stops_the_job() {
    shell(
        r#"
set -m
lightfoot run -- sh -c 'kill -TSTP $$; echo resumed >f' &
server=$!
exits 148 wait $server
kill -CONT $server; soon test ! -e /proc/$server
same "$(lightfoot diff)" 'A  f'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn in_another_user_s_directory_a_warm_lookup_takes_no_request() {
    shell(
        r#"
mkdir root; echo one >root/f; chown -R 4321:4321 .
inside 'same() { test "$1" = "$2"; }; same "$(ls -A; cat root/f; /bin/pwd)" "$(printf "root\none\n$PWD")"
    reads() { awk "/^syscr/ { print \$2 }" /proc/$(pgrep -P $PPID -x lightfoot)/io; }
    before=$(reads); for _ in $(seq 2000); do test -e root/f; done; test $(($(reads) - before)) -lt 500
    echo two >root/g; touch "$HOME/tree/top"; lightfoot diff'
said root/g
lightfoot apply; same "$(ls . root | xargs)" '.: root top root: f g'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_copy_leaves_a_file_alone_if_it_cannot_name_the_users_of_its_acl() {
    shell(
        r#"
echo new >from; echo old >to; setfacl -m u:4000:rw to
! unshare --user --map-root-user lightfoot get --mount "type=host,src=$PWD,dst=/s" /s/from to 2>err || false
grep 'does not map' err
same "$(cat to; getfacl -cn to | grep '^user:[0-9]')" old user:4000:rw-
"#,
    );
}
