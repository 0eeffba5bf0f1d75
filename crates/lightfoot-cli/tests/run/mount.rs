//! `lightfoot mount`.

use crate::shell;

#[test]
#[ignore = "needs root"]
fn a_signal_unmounts_and_flushes_even_with_files_open() {
    for signal in ["INT", "TERM"] {
        shell(&format!(
            r#"
mkdir at; lightfoot ufs new image --size 8M
lightfoot mount --mount type=ufs,src=image,dst=/disk at &
soon mountpoint -q at
exec 3>at/disk/f; echo kept >&3
kill -{signal} $!; wait $!
exits 32 mountpoint at
lightfoot ufs check image
same "$(lightfoot cat --mount type=ufs,src=image,dst=/ /f)" kept
"#
        ));
    }
}

#[test]
#[ignore = "needs root"]
fn others_come_in_only_if_allowed_and_an_unmount_ends_it() {
    shell(
        r#"
mkdir at; chmod 755 ..
for case in 2: 0:--allow-other; do
    lightfoot mount ${case#*:} at &
    soon mountpoint -q at
    exits ${case%:*} setpriv --reuid 4321 ls at
    umount at; wait $!
done
exits 2 lightfoot mount --mount type=host,src=.,dst=/ at; said 'inside a mount'
exits 2 lightfoot mount missing; said 'No such file'
"#,
    );
}

#[test]
#[ignore = "needs root"]
fn locks_on_a_host_directory_hold_outside_the_mount_unless_they_are_local() {
    shell(
        r#"
mkdir at real; touch real/f
for case in 1: 0:--local-locks; do
    lightfoot mount --mount type=host,src=real,dst=/ ${case#*:} at &
    soon mountpoint -q at
    exits ${case%:*} flock at/f flock -n real/f true
    exits 1 flock at/f flock -n at/f true
    kill $!; wait $!
done
"#,
    );
}
