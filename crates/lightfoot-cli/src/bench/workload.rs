//! The workloads' names, and the groups that say which module runs each.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Workload {
    /// lstat of a random leaf
    Lstat,
    /// lstat of one leaf for all threads
    LstatSame,
    /// lstat of a missing name in a random leaf
    Enoent,
    /// realpath of a random leaf
    Realpath,
    /// O_CREAT open and close, a file each in one directory
    CreatExisting,
    /// O_CREAT open and close, one file for all threads
    OpenSame,
    /// Create, close and unlink, a name each in one directory
    CreateUnlink,
    /// Create, close and unlink, a directory each
    CreateUnlinkApart,
    /// Rename a file back and forth, a directory each
    Rename,
    /// List 64 names, a directory each
    Readdir,
    /// List 64 names, one directory for all threads
    ReaddirShared,
    /// Read 4 KiB at a random offset, a file each
    Pread,
    /// Append 4 KiB, a file each
    Append,
    /// lstat of a random leaf while another thread changes the tree
    LstatChurn,
    /// Open and close a file five names deep, a tree each
    OpenApart,
    /// Open and close a random file five names deep
    OpenAny,
    /// The same, one file for all threads
    OpenOne,
    /// Create new files, in one directory
    Create,
    /// Create new files, a directory each
    CreateApart,
    /// Unlink files, in one directory
    Unlink,
    /// Unlink files, a directory each
    UnlinkApart,
    /// Move files from a directory each into one for all threads
    Move,
    /// Write 256 MiB to a new file and remove it; timed per MiB
    WriteLarge,
    /// flock and unlock, a file each
    Flock,
    /// Take and end a POSIX lock, a file each
    LockRange,
    /// Write 64 bytes to a pipe and read them, a pipe each
    Pipe,
    /// Mount a fresh tmpfs and unmount it, a namespace and a mount point each
    MountUmount,
    /// lstat of a path across three mounts
    LstatMounts,
    /// The same, in a namespace with 10,000 other mounts
    LstatManyMounts,
    /// The same, while another thread mounts and unmounts in another namespace
    LstatMounting,
    /// Copy a namespace of 10 mounts, add a tmpfs, write a file, and drop it all
    Sandbox,
    /// stat of /proc/PID/status, a random one of 200 tasks
    ProcStat,
    /// Open, read and close /proc/PID/stat, a random one of them
    ProcRead,
    /// List /proc, and read stat, status and cmdline of each task; timed per task
    Ps,
    /// lstat of a random leaf, on a UFS image
    UfsLstat,
    /// realpath of a random leaf, on a UFS image
    UfsRealpath,
    /// lstat of a random name among 100,000 in a UFS directory, with no name cache
    UfsLookup,
    /// The same, with no dirhash either
    UfsScan,
    /// lstat of a random leaf, through an overlay of a tmpfs that others may change
    OverlayLstat,
    /// lstat of a random leaf, in a fork of a frozen tree
    ForkLstat,
    /// lstat of a random leaf, in a tmpfs that folds case
    FoldedLstat,
    /// The same, where the names are stored in capitals and asked for in small letters
    RespelledLstat,

    /// Fork a frozen tree of 100,000 files, mount it as a new task's root, and drop it
    Fork,
    /// The same, of an empty tree
    ForkEmpty,
    /// The first lstat of each path of --tree, on a fresh mount
    TreeCold,
    /// lstat of the paths of --tree, warm and shuffled
    Tree,
    /// Read 3,000 small files of --tree, warm
    TreeRead,
    /// The same, on a fresh mount
    TreeReadCold,
    /// stat of each path of --paths in order, on a fresh mount
    PathsCold,
    /// lstat of the paths of --tree in listing order (peers only)
    TreeListed,
    /// lstat of 2,000 paths of --tree, over and over (peers only)
    TreeHot,
    /// The same, by a new task for each 200 lookups (peers only)
    TreeTasks,
    /// The same, with a directory made, used and removed each 200 lookups (peers only)
    TreeChurn,
    /// Resident bytes for a small file, and for a name of --tree (peers only)
    Memory,
}

/// What a workload runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Files,
    Fxmark,
    LargeFile,
    LocksAndPipes,
    Mounts,
    Proc,
    Image,
    LargeDirectory,
    Overlay,
    Forks,
    Tree,
    Paths,
    /// Copies in memory, which only `peers` makes.
    Copies,
}

impl Workload {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn group(self) -> Group {
        match self {
            Self::OpenApart
            | Self::OpenAny
            | Self::OpenOne
            | Self::Create
            | Self::CreateApart
            | Self::Unlink
            | Self::UnlinkApart
            | Self::Move => Group::Fxmark,
            Self::WriteLarge => Group::LargeFile,
            Self::Flock | Self::LockRange | Self::Pipe => Group::LocksAndPipes,
            Self::MountUmount
            | Self::LstatMounts
            | Self::LstatManyMounts
            | Self::LstatMounting
            | Self::Sandbox => Group::Mounts,
            Self::ProcStat | Self::ProcRead | Self::Ps => Group::Proc,
            Self::UfsLstat | Self::UfsRealpath => Group::Image,
            Self::UfsLookup | Self::UfsScan => Group::LargeDirectory,
            Self::OverlayLstat | Self::ForkLstat | Self::FoldedLstat | Self::RespelledLstat => {
                Group::Overlay
            }
            Self::Fork | Self::ForkEmpty => Group::Forks,
            Self::Tree | Self::TreeCold | Self::TreeRead | Self::TreeReadCold => Group::Tree,
            Self::PathsCold => Group::Paths,
            Self::TreeListed | Self::TreeHot | Self::TreeTasks | Self::TreeChurn | Self::Memory => {
                Group::Copies
            }
            _ => Group::Files,
        }
    }

    /// Whether one more thread runs beside the measured ones.
    pub fn has_bystander(self) -> bool {
        matches!(self, Self::LstatChurn | Self::LstatMounting)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
