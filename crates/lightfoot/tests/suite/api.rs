//! What users rely on in the public types that no signature shows.

use std::borrow::Cow;
use std::fmt::Debug;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use lightfoot::{Task, Tmpfs};

/// A private field could take any of these away unnoticed.
#[test]
fn public_types_can_be_printed_and_shared_between_threads() {
    use lightfoot::backend::*;
    use lightfoot::overlay::*;
    use lightfoot::*;

    fn prints<T: Debug>() {}
    fn is_shared<T: Debug + Send + Sync>() {}
    macro_rules! each {
        ($check:ident: $($type:ty),*) => {$($check::<$type>();)*};
    }
    each!(is_shared: Task, TaskBuilder, Descriptors, Program, Credentials, Error, Metadata);
    each!(is_shared: File, Handle, Location, OpenOptions, ReadDir, DirEntry);
    each!(is_shared: Acl, HeldLock, Interrupt, Limits, PollFile, Watcher, WatchEvent);
    each!(is_shared: Filesystem, Subscription, Event, MountInfo, MountOptions, BindOptions);
    each!(is_shared: Tmpfs, Proc, proc::Entry, Overlay, Options, Frozen, Snapshot, Fault, Faults);
    each!(is_shared: ChangeSet, Change, Version, Apply, Applied);
    each!(is_shared: Call, Traits, Lease, Token, Link, Lookup<()>, NewNode, Changes);
    each!(is_shared: lightfoot_nfs::Nfs, lightfoot_nfs::Options);
    each!(is_shared: lightfoot_ufs::Ufs, lightfoot_ufs::Options, lightfoot_ufs::Monitor);
    #[cfg(target_os = "linux")]
    each!(is_shared: Host);
    each!(prints: CopyOptions, Inode<()>, Listing<()>, Rename<()>);
}

#[test]
fn a_path_or_a_file_may_be_behind_any_pointer() {
    let task = Task::new(Tmpfs::new());
    let file = Arc::new(task.create(Box::<str>::from("/file")).unwrap());
    task.symlink(String::from_utf8_lossy(b"file"), Rc::<[u8]>::from(*b"/link")).unwrap();
    let found = [
        task.metadata(Arc::<Path>::from(Path::new("/link"))),
        task.metadata(Cow::Borrowed(Path::new("/link"))),
        task.metadata(String::from("/link").as_mut_str()),
        task.metadata(Arc::clone(&file)),
    ];
    assert_eq!(found.map(Result::unwrap), [file.metadata().unwrap(); 4]);
}
