//! Applies that meet obstacles, are interrupted, or are taken back.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn undo_restores_links_owners_and_attributes_from_this_disk_and_from_another() {
    for state in ["", "mkdir ../.local; mount -t tmpfs none ../.local"] {
        shell(&format!(
            r#"
{state}
mkdir -p dir/sub gone; echo 1 >file; ln file dir/link; echo 2 >gone/f; mkfifo gone/pipe; ln -s file gone/symlink; echo 3 >edited
chown -hR 4000:4001 gone; setfacl -m u:4000:rw file; setfacl -dm u:4000:rx gone dir; setfattr -n user.k -v v gone/f; chattr +d file
all() {{ listing; getfacl -Rn . | sort; getfattr -Rhd . | sort; lsattr file; }}
before=$(all) acl=$(getfacl -n file; lsattr file) inode=$(stat -c %i dir) time=$(stat -c %y dir)
inside 'echo more >>file; mv dir moved; rm -r gone; echo new >added; echo guest >edited'
pending=$(lightfoot diff)
lightfoot apply
same "$(getfacl -n file; lsattr file)" "$acl"; same "$(stat -c '%i %y' moved)" "$inode $time"; same "$(stat -c %h file)" 2
lightfoot undo; same "$(all)" "$before"; same "$(lightfoot diff)" "$pending"
exits 2 lightfoot undo --apply; said 'no apply that can be undone'

lightfoot apply; echo mine >>edited
exits 1 lightfoot undo; said 'conflict: edited'; same "$(cat edited lightfoot-saved-1/edited file)" guest mine 3 1
lightfoot apply --force; lightfoot undo; same "$(cat edited)" guest mine
lightfoot apply --force; echo again >edited
lightfoot undo --force; same "$(cat edited lightfoot-saved-*/edited)" guest mine 3 again
exits 0 lightfoot apply --force --no-undo; said 'cannot be undone'; exits 2 lightfoot undo
lightfoot undo --forget; same "$(find . -name '.lightfoot-*'; du -sk ../.local | awk '$1 > 600')" ''
"#
        ));
    }
}

#[test]
#[ignore = "needs root"]
fn an_obstacle_is_found_before_anything_is_touched() {
    shell(
        r#"
mkdir mounted small few; touch locked; mount -t tmpfs none mounted; mount -t tmpfs -o size=64k none small; mount -t tmpfs -o nr_inodes=5 none few
refused() {
    inside "touch early; $1"; ${3:-}; local before; before=$(listing; stat -c %z .)
    for options in "--dry-run ${3:+--force}" --force; do exits 2 lightfoot apply $options; said "$2"; said 'on the disk mounted at'; done
    same "$(listing; stat -c %z .)" "$before"; lightfoot discard
}
refused 'rmdir mounted' 'mount point'
refused 'head -c 1M /dev/urandom >small/big' 'bytes, and 65536 are free'
refused 'touch few/{1..9}' 'inodes, and 4 are free'
trap 'chattr -i locked' EXIT; refused 'echo >locked' immutable 'chattr +i locked'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_puts_everything_back_and_after_a_kill_every_command_works() {
    shell(
        r#"
mkdir data; seq 3 | tee data/{1,2} old >/dev/null; before=$(listing)
change() { inside 'mv data data-old; echo new >old; echo new >added'; }
for step in "renameat 2" "renameat2 "{1,2,3}; do
    change; stop INT $step lightfoot apply; same "$(listing)" "$before"; lightfoot discard
    for remedy in undo discard; do
        change; stop KILL $step lightfoot apply; lightfoot diff; lightfoot apply --dry-run
        [ $remedy = discard ] || lightfoot undo || true
        lightfoot discard; same "$(listing)" "$before"
    done
    change; stop KILL $step lightfoot apply; find . -name '.lightfoot-*' -delete
    lightfoot apply; same "$(ls -A; cat old)" added data-old old new; lightfoot undo; lightfoot discard
done

# The tree itself has gone.
inside 'echo new >old; echo new >z'; upper=$(echo ~/.local/state/lightfoot/*/@default)
stop KILL renameat2 2 lightfoot apply; same "$(cat old)" new
cd; rm -r tree; exits 0 lightfoot discard --upper "$upper"; said rescued; same "$(cat "$upper".rescued/*/old)" 1 2 3
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_while_discard_takes_an_apply_back_keeps_the_changes_and_the_report() {
    shell(
        r#"
echo old >a; before=$(listing); inside 'echo new >a; echo new >z'; pending=$(lightfoot diff)
stop KILL renameat2 2 lightfoot apply; same "$(cat a)" new
# This rename puts `a` back.
exits 0 stop INT renameat2 1 lightfoot discard; said 'Took back the apply that was interrupted.'
same "$(listing)" "$before"; same "$(lightfoot diff)" "$pending"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn neither_a_full_disk_nor_a_moved_tree_locks_a_set() {
    shell(
        r#"
mkdir ../small; mount -t tmpfs -o size=1M none ../small; upper=--upper=$HOME/small/changes; echo old | tee a b >/dev/null
exits 1 lightfoot run $upper -- sh -c 'echo new | tee a b; cat /dev/zero >fill'
lightfoot diff $upper; lightfoot apply $upper a; same "$(cat a)" new
exits 0 lightfoot run $upper -- rm fill; said 'nearly full'; lightfoot undo $upper --forget
lightfoot run $upper -- sh -c 'head -c 500k /dev/urandom >fits'; lightfoot apply $upper; test -s fits

mkdir many; (cd many; seq 3000 | xargs touch); lightfoot discard $upper; mount -o remount,size=4M ../small
exits 1 lightfoot run $upper -- sh -c 'rm -r many; cat /dev/zero >fill'; lightfoot apply $upper many; test ! -e many; lightfoot discard $upper

inside 'echo mine >a'; cd; mv tree aside; mkdir tree; cd tree; exits 0 lightfoot discard; said 'no changes'
cd; rmdir tree; cd aside; same "$(lightfoot diff)" 'M  a'; cd; mv aside tree; cd tree
inside 'echo moved >a'; lightfoot run $upper -- touch placed
cd; mv tree moved; cd moved; lightfoot apply; lightfoot apply $upper; same "$(cat a placed)" moved
inside 'echo copied >a'; cd; cp -a moved copy; rm -r moved; cd copy
lightfoot apply --moved-from ../moved; same "$(cat a)" copied
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_build_is_stale_neither_way() {
    shell(
        r#"
printf 'mine: one\n\tcp one mine\ntheirs: one two\n\tcat one two >theirs\n' >Makefile; echo 1 >one; echo 2 >two
inside 'echo new >one; make theirs'; sleep .1; make mine
lightfoot apply; make -q theirs; make mine; same "$(cat mine)" new
# What the program built from a source that the user has edited since is out of date.
inside 'echo newer >one; make theirs'; sleep .1; echo edited >two
lightfoot apply; make theirs; same "$(cat theirs)" newer edited
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_directory_that_is_bound_twice_is_one() {
    shell(
        r#"
mkdir here there; echo 1 >here/f; mount --bind here there
inside 'echo 2 >>here/f; echo 3 >>there/f'; lightfoot apply; same "$(cat here/f)" 1 2 3
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn a_file_that_get_or_put_replaces_keeps_its_acl_flags_and_attributes() {
    shell(
        r#"
echo old | tee got put >/dev/null; echo new >../source; setfacl -m u:4000:rw,g::- got put; chattr +d got put; setfattr -n user.k -v v got put
all() { getfacl -n got put; lsattr got put; getfattr -d got put; }; before=$(all)
lightfoot get --mount type=host,src=..,dst=/ /source got; lightfoot put --mount type=host,src=.,dst=/ ../source /put
same "$(cat got put)" new new; same "$(all)" "$before"
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn with_a_damaged_journal_discard_rescues_the_old_files() {
    shell(
        r#"
echo precious >a; inside 'rm a; echo new >z'; stop KILL renameat2 1 lightfoot apply; test ! -e a
upper=$(echo ~/.local/state/lightfoot/*/@default); printf XX | dd of="$upper/journal" bs=1 seek=20 conv=notrunc
exits 0 lightfoot discard; said rescued; same "$(cat "$upper".rescued/*/a)" precious
"#,
    );
}
