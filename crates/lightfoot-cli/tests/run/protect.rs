//! `--protect`, as root and as an ordinary user. Each way out is tried on files and sockets that the test makes, and
//! first without protection where that shows that the attempt can succeed.

use crate::shell;

/// The machine is a tmpfs on `/mnt`, with the home directory, a directory of the user's outside it, and the command.
const MACHINE: &str = r#"
mount -t tmpfs -o mode=755 none /mnt; mkdir -p /mnt/{bin,data,home/tree}; cp "$(command -v lightfoot)" /mnt/bin
mknod -m 666 /mnt/fuse c 10 229; mount --bind /mnt/fuse /dev/fuse; chown -R $user:$user /mnt/{data,home}
export -f exits said same soon checkout; export HOME=/mnt/home PATH=/mnt/bin:$PATH; cd ~/tree
setpriv --reuid $user --regid $user --clear-groups bash -Ec '
set -euo pipefail; trap "echo failed at \$LINENO: \$BASH_COMMAND >&2" ERR; trap "kill \$(jobs -p) 2>/dev/null || true" EXIT
protected() { exits 0 lightfoot run --protect "${@:2}" -- bash -euc "$1"; }
refused() { exits 0 lightfoot run --protect "${@:2}" -- bash -c "{ $1; }; status=\$?; test \$status != 0 -a \$status != 127"; }
eval "$1"' - "$(cat <<'SCRIPT'
"#;

#[track_caller]
fn as_each_user(script: &str) {
    for user in [0, 4321] {
        shell(&format!("user={user}\n{MACHINE}{script}\nSCRIPT\n)\""));
    }
}

#[test]
#[ignore = "needs root"]
fn the_home_directory_is_held_back_and_applied_only_on_request() {
    as_each_user(
        r#"
mkdir ~/papers; echo thesis >~/papers/one; echo old >f
protected 'rm -r ~/papers; mkdir -p ~/.cache/tool; touch ~/.cache/tool/{1..9}; echo new >f; test "$LIGHTFOOT_RUN" = "$PWD"'
said 'D  papers/'; same "$(cat ~/papers/one)" thesis
same "$(lightfoot diff | grep -v said)" 'M  f' '## in /mnt/home, which `lightfoot apply` leaves without --home:' 'D  papers/' 'A  .cache/tool/ (9 added, 0 changed)'
lightfoot diff --json | grep '"group":"home".*"path":"/mnt/home/papers/one"'
exits 0 lightfoot apply; said '--home applies'; same "$(cat f ~/papers/one)" new thesis
protected 'test ! -e ~/papers; test -e ~/.cache/tool/9'
exits 0 lightfoot run -- test -e ~/papers; said 'not protected'
lightfoot discard ~/papers; lightfoot apply --home; test -e ~/.cache/tool/9 -a -e ~/papers/one
lightfoot undo; test ! -e ~/.cache; lightfoot undo; lightfoot diff | grep 'D  papers/'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn all_else_is_read_only_or_private_unless_it_is_opened() {
    as_each_user(
        r#"
echo old >/mnt/data/f; mkdir /mnt/data/out ~/out; mark=$(mktemp); trap 'rm $mark' EXIT
refused 'echo new >/mnt/data/f'; said 'Read-only'
refused 'touch /proc/sys/kernel/hostname || chmod 600 /dev/null || ls /dev/fuse || test -b /dev/vda -o -b /dev/sda'
protected "test ! -e $mark; echo new >$mark; touch /dev/shm/x /var/tmp/x; echo >/dev/null; python3 -c 'import os; os.openpty()'"
test ! -s $mark
protected 'echo 1 >/mnt/data/out/a; echo 2 >~/out/b; echo 3 >/mnt/data/f' --write /mnt/data/out --write ~/out --write ../../data/f
same "$(cat /mnt/data/out/a ~/out/b /mnt/data/f)" 1 2 3
exits 125 lightfoot run --write /mnt/none -- true; said 'make it first'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn credentials_and_lightfoot_s_own_state_are_hidden() {
    as_each_user(
        r#"
mkdir -p ~/.ssh ~/dotfiles/aws ~/notes /mnt/data/keys; ln -s dotfiles/aws ~/.aws
echo secret | tee ~/.ssh/{id,known_hosts} ~/.aws/credentials ~/.netrc ~/notes/n /mnt/data/keys/{k,public} /mnt/data/token
export KUBECONFIG=/mnt/data/token
refused 'grep -r secret ~/.ssh || grep -r secret ~/dotfiles || grep secret ~/.netrc || grep secret /mnt/data/token'
refused 'mkdir ~/.ssh || ls ~/.local/state/lightfoot'
protected 'mv ~/dotfiles ~/moved; test ! -e ~/moved/aws/credentials'
lightfoot discard
protected 'grep secret ~/.ssh/known_hosts; test ! -e ~/.ssh/id; touch ~/change' --show ~/.ssh/known_hosts
protected 'grep secret ~/.ssh/id; grep secret ~/.aws/credentials; test ! -e ~/.netrc' --show ~/.ssh --show ~/.aws
refused 'cat ~/.ssh/known_hosts || cat ~/.aws/credentials'
refused 'cat ~/notes/n || cat /mnt/data/keys/k' --hide ~/notes --hide /mnt/data/keys
protected 'same() { test "$1" = "$2"; }; same "$(ls /mnt/data/keys)" public' --hide /mnt/data/keys --show /mnt/data/keys/public
refused 'grep secret ~/.ssh/id || ls ~/.local/state/lightfoot/*/' --write ~
refused 'ls /mnt/data/changes/journal' --changes-dir /mnt/data/changes --show /mnt/data
refused 'mv ~/dotfiles ~/moved' --write ~
mkdir -p out mnt/data/keys; echo secret >out/a.key
refused 'grep secret out/a.key || echo >out/a.key' --write out --hide '*.key'
refused 'cat /mnt/data/keys/k' --hide /mnt/data/keys

# A secret that is saved by rename stays hidden, and so does one that only a later run names.
protected true --keep 1h; echo secret >/mnt/data/new; mv /mnt/data/new /mnt/data/token
refused 'grep secret /mnt/data/token'; NETRC=/mnt/data/keys/k refused 'grep secret /mnt/data/keys/k'; lightfoot stop

protected 'echo more >>~/.ssh/id' --show ~/.ssh
exits 125 lightfoot run --protect -- true; said 'would hide it'
lightfoot apply ~/.ssh/id; same "$(cat ~/.ssh/id)" secret more; protected true
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_credential_is_hidden_wherever_it_is_mounted() {
    shell(
        r#"
mkdir ../.ssh; echo secret >../.ssh/id; mount -t tmpfs none /mnt; mkdir /mnt/again; mount --bind .. /mnt/again
inside 'grep secret /mnt/again/.ssh/id'
exits 0 lightfoot run --protect -- sh -c 'test -d /mnt/again/tree && ! cat /mnt/again/.ssh/id'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn no_socket_outside_can_be_reached() {
    as_each_user(
        r#"
cat >/mnt/data/socket.py <<'END'
import sys; sys.path.pop(0)
import socket, time
verb, *names = sys.argv[1:]
def make(name):
    if name.isdigit(): return socket.socket(), ("127.0.0.1", int(name))
    return socket.socket(socket.AF_UNIX), name.replace("@", "\0")
all = [make(name) for name in names]
for one, address in all:
    one.connect(address) if verb == "connect" else (one.bind(address), one.listen(99))
if verb == "listen": print(all[-1][0].getsockname()[-1], flush=True); time.sleep(100)
END
s='python3 /mnt/data/socket.py'; abstract=@lightfoot-test-$$
$s listen /mnt/data/daemon ~/agent ~/tree/own $abstract 0 >~/port & soon test -s ~/port; port=$(cat ~/port)
for name in /mnt/data/daemon $abstract $port; do exits 0 lightfoot run -- $s connect $name; done
for name in /mnt/data/daemon ~/agent ~/tree/own $abstract; do refused "$s connect $name"; done
protected "$s connect $port /mnt/data/daemon ~/agent $abstract" --show /mnt/data/daemon --show ~/agent --show @
refused "$s connect $port || $s connect $abstract" --no-network
if (($(python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))') >= 9)); then
    protected true --keep 1h; $s listen /mnt/data/late >~/late & soon test -s ~/late
    refused "$s connect /mnt/data/late"; said 'Permission denied'; lightfoot stop
fi
protected "$s listen /tmp/s ~/s @s 0 >/tmp/port & until test -s /tmp/port; do sleep 0.01; done; $s connect /tmp/s ~/s @s \$(cat /tmp/port); kill \$!" --no-network
same "$(lightfoot run --no-network -- awk -F: '/:/ { print $1 }' /proc/net/dev | xargs -n1 | grep -x 'lo\|eth.*\|en.*')" lo
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn the_command_cannot_lift_the_protection() {
    as_each_user(
        r#"
mkdir ~/.ssh; echo secret >~/.ssh/id; echo old | tee /mnt/data/f ~/f f
(cd /mnt/data; exec sleep 100 3<>f) & other=$!; soon test -e /proc/$other/fd/3
for lift in 'mount -o remount,rw /mnt' 'mount -o remount,bind,rw /mnt' 'umount -l ~' 'umount -l ~/tree' 'mount -t tmpfs none /mnt'; do
    refused "$lift || unshare -Um --keep-caps sh -c '$lift'"
done
refused "nsenter -t $other -m true || mknod /tmp/disk b 254 0 || chroot / true"
[ "$(id -u)" != 0 ] || inside_reads=$(lightfoot run -- cat /proc/$other/{root/mnt/data/f,cwd/f,fd/3} | xargs)
same "${inside_reads-old old old}" 'old old old'
for to in root/mnt/data/f cwd/f fd/3; do refused "echo new >/proc/$other/$to"; done
refused "cat /proc/$other/root/mnt/home/.ssh/id || cat /proc/$other/environ || head -c0 /proc/$other/mem || strace -p $other"
refused 'for server in $(pgrep -P $PPID -x lightfoot) $PPID; do ls /proc/$server/root/ && exit; done; false'

lightfoot run --protect -- sh -c '
    cat; cat <&7; for to in 0 3 4 5/f 6/f; do echo new >/proc/self/fd/$to; done; echo new >&4; cat /proc/self/fd/6/.ssh/id; true
' </mnt/data/f 3</mnt/data/f 4>>/mnt/data/f 5</mnt/data 6<~ 7< <(echo piped) >~/printed
same "$(cat ~/printed)" old piped
exits 125 sh -c 'lightfoot run --protect -- sh -c "echo new >/dev/stdout" 1</mnt/data/f'; said 'cannot write'
echo first >/mnt/data/log; mode=$(stat -c %a /mnt/data/log)
lightfoot run --protect -- sh -c 'chmod 4777 /dev/stdout; echo 1 >/dev/stdout; echo 2 >&2; echo 3' >>/mnt/data/log 2>&1
same "$(head -n4 /mnt/data/log; stat -c %a /mnt/data/log)" first 1 2 3 $mode
refused 'chmod "$(stat -Lc %a /dev/stdin)" /dev/stdin' </dev/null
seq 3 >/mnt/data/list
same "$(while read n; do lightfoot run --protect -- sh -c "echo $n; [ $n = 3 ] || read m"; done </mnt/data/list 2>/dev/null)" 1 3
same "$(cat /mnt/data/f ~/f f)" old old old

python3 - <<'END'
import os, pty
typing = "import fcntl, termios\ntry: fcntl.ioctl(0, termios.TIOCSTI, b'x'); print('typed')\nexcept OSError as error: print(error)"
pid, terminal = pty.fork()
if pid == 0: os.execvp("lightfoot", ["lightfoot", "run", "--protect", "--", "python3", "-c", typing])
text = b""
while b"lightfoot:" not in text: text += os.read(terminal, 999)
assert b"Operation not permitted" in text, text
END
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_part_that_cannot_be_set_up_stops_the_run() {
    shell(
        r#"
for call in landlock_create_ruleset mount_setattr seccomp; do
    exits 125 strace -f -o /dev/null -e trace=$call -e inject=$call:error=ENOSYS lightfoot run --protect -- touch ran
    said needs; same "$(lightfoot diff)" ''
done
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn npm_pip_cargo_and_git_work() {
    let tool = |name: &str| {
        let paths = std::env::var_os("PATH").unwrap();
        std::env::split_paths(&paths).map(|dir| dir.join(name)).find(|path| path.exists()).unwrap()
    };
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().parent().unwrap();
    // The tools may be installed where another user cannot reach them.
    let node = tool("node").canonicalize().unwrap();
    let node = node.parent().unwrap().parent().unwrap().display();
    for user in [0, 4321] {
        let machine = MACHINE.replace(
            "export -f",
            &format!("mkdir /mnt/{{rust,node}}; mount --bind {} /mnt/rust; mount --bind {node} /mnt/node; PATH=/mnt/rust/bin:$PATH:/mnt/node/bin\nexport -f", toolchain.display()),
        );
        let script = r#"
checkout; mkdir -p /mnt/data/{js,py/wheel/tiny-1.dist-info}
(cd /mnt/data/js; echo '{"name": "tiny", "version": "1.0.0"}' >package.json; echo 'exports.n = 7' >index.js; tar -czf ../tiny.tgz -C .. js)
(cd /mnt/data/py/wheel; echo 'n = 7' >tiny.py; cd *-info; touch RECORD
    printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' >METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL
    cd ..; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *)
protected '
    npm init -y; npm install --offline --no-audit /mnt/data/tiny.tgz; npm ci --offline --no-audit; node -e "process.exit(require(\"tiny\").n - 7)"
    python3 -m venv venv; venv/bin/pip install --no-index /mnt/data/py/*.whl; venv/bin/python -c "import tiny"
    cargo new -q --vcs none hello; cargo install -q --offline --path hello; ~/.cargo/bin/hello
    git config --global alias.ci commit; git add package.json; git ci -qm second' --no-network
said 'Hello, world'; test ! -e ~/.npm -a ! -e ~/.cargo -a ! -e node_modules
lightfoot apply; same "$(git log --format=%s)" second first; venv/bin/python -c 'import tiny'; test ! -e ~/.cargo
"#;
        shell(&format!("user={user}\n{machine}{script}\nSCRIPT\n)\""));
    }
}
