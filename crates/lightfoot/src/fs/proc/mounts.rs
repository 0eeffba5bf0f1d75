//! `PID/mounts` and `PID/mountinfo`.

use std::path::Path;

use super::text::Text;
use crate::mount::{MountInfo, MountOptions};
use crate::types::{AsBytes, device_parts};

/// Fields are separated by spaces and lines by newlines, so a name may have neither.
pub(super) fn put_word<'t>(text: &'t mut Text, word: &[u8]) -> &'t mut Text {
    text.octal_escaped(word, b" \t\n\\")
}

pub(super) fn put_device(text: &mut Text, dev: u64) {
    let (major, minor) = device_parts(dev);
    text.number(major).put(":").number(minor);
}

fn put_path<'t>(text: &'t mut Text, path: &Path) -> &'t mut Text {
    put_word(text.put(" "), path.as_path_bytes())
}

/// Linux has `relatime` between `noexec` and `nosymfollow`.
fn put_options(text: &mut Text, options: MountOptions) {
    let last = if options.is_no_symfollow() { ",nosymfollow" } else { "" };
    text.put(" ").put(options.no_symfollow(false).to_string()).put(",relatime").put(last);
}

pub(super) fn mounts(all: &[MountInfo], text: &mut Text) {
    for mount in all {
        let (kind, options) = (mount.kind().as_bytes(), mount.options());
        put_word(put_path(put_word(text, kind), mount.mount_point()).put(" "), kind);
        put_options(
            text,
            options.read_only(options.is_read_only() || mount.is_filesystem_read_only()),
        );
        text.put(" 0 0\n");
    }
}

pub(super) fn mount_info(all: &[MountInfo], text: &mut Text) {
    for mount in all {
        put_device(text.number(mount.id()).field(mount.parent_id()).put(" "), mount.dev());
        put_options(put_path(put_path(text, mount.root()), mount.mount_point()), mount.options());
        // A filesystem's source is given as its type, so that no path of the host shows.
        let kind = mount.kind().as_bytes();
        put_word(put_word(text.put(" - "), kind).put(" "), kind);
        text.put(if mount.is_filesystem_read_only() { " ro\n" } else { " rw\n" });
    }
}
