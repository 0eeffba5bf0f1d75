//! What users rely on in the public types that no signature shows.

use std::borrow::Cow;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use lightfoot::{Task, Tmpfs};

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
