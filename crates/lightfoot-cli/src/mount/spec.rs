//! What one `--mount` asks for: the filesystem types, and the fields that each of them takes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lightfoot::Cache;
use lightfoot::proc::HidePid;
use lightfoot_nfs::Options as NfsOptions;

use super::fields::{Fields, Key};
use super::value;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub filesystem: Filesystem,
    /// Absolute, with no `.` or `..`.
    pub target: PathBuf,
    pub read_only: bool,
    pub fifos: bool,
}

/// A filesystem and its own settings. `None` leaves the library's default.
#[derive(Clone, Debug, PartialEq)]
pub enum Filesystem {
    Tmpfs {
        max_bytes: Option<u64>,
        /// The archives to fill it from, in order.
        archives: Vec<PathBuf>,
        folds_case: bool,
        has_windows_names: bool,
    },
    Host {
        source: PathBuf,
        cache: Option<Cache>,
    },
    Nfs {
        source: Vec<u8>,
        options: NfsOptions,
    },
    Overlay {
        source: PathBuf,
        upper: Option<PathBuf>,
        hidden: Vec<Vec<u8>>,
        max_bytes: Option<u64>,
    },
    Proc {
        hide: HidePid,
    },
    Ufs {
        source: PathBuf,
        partition: Option<u32>,
    },
}

struct Type {
    name: &'static str,
    /// Its fields besides those of every mount.
    keys: &'static [&'static Key],
    read: fn(&Fields) -> Result<Filesystem>,
}

const TYPES: &[Type] = &[
    Type { name: "tmpfs", keys: &[&SIZE, &FROM, &CASEFOLD, &WINDOWS_NAMES], read: tmpfs },
    Type { name: "host", keys: &[&SOURCE, &CACHE], read: host },
    Type {
        name: "nfs",
        keys: &[&EXPORT, &ACTIMEO, &HARD, &SOFT, &TIMEO, &RETRANS, &NORESVPORT],
        read: nfs,
    },
    Type { name: "overlay", keys: &[&SOURCE, &UPPER, &HIDE, &SIZE], read: overlay },
    Type { name: "proc", keys: &[&HIDE_PID], read: proc },
    Type { name: "ufs", keys: &[&IMAGE, &PARTITION], read: ufs },
];

const TYPE: Key = Key { names: &["type"], allowed: "tmpfs, host, nfs, overlay, proc or ufs" };
const TARGET: Key = Key { names: &["dst", "destination", "target"], allowed: "an absolute path" };
const READ_ONLY: Key = Key { names: &["ro", "readonly"], allowed: "true, false, 1 or 0" };
const FIFOS: Key = Key { names: &["fifos"], ..READ_ONLY };
const SOURCE: Key = Key { names: &["src", "source"], allowed: "a directory or file of the host" };
const IMAGE: Key = Key { names: &["src", "source"], allowed: "a file or device of the host" };
const CASEFOLD: Key = Key { names: &["casefold"], ..READ_ONLY };
const WINDOWS_NAMES: Key = Key { names: &["windows_names"], ..READ_ONLY };
const FROM: Key = Key { names: &["from"], allowed: "a tar archive of the host" };
const PARTITION: Key =
    Key { names: &["partition"], allowed: "a number from 1, or 0 for the whole disk" };
const UPPER: Key = Key { names: &["upper"], allowed: "a directory of the host, for the changes" };
const HIDE: Key = Key { names: &["hide"], allowed: "a pattern, as in .gitignore" };
const CACHE: Key =
    Key { names: &["cache"], allowed: "0, a number of seconds such as 1 or 0.5, always or watch" };
const HIDE_PID: Key =
    Key { names: &["hidepid"], allowed: "0, 1, 2, 4, off, noaccess, invisible or ptraceable" };
const EXPORT: Key = Key { names: &["src", "source"], allowed: "nfs://HOST/EXPORT or HOST:/EXPORT" };
const ACTIMEO: Key =
    Key { names: &["actimeo"], allowed: "a number of seconds, such as 0, 0.5 or 60" };
const HARD: Key = Key { names: &["hard"], ..READ_ONLY };
const SOFT: Key = Key { names: &["soft"], ..READ_ONLY };
const TIMEO: Key = Key { names: &["timeo"], allowed: "tenths of a second, from 1" };
const RETRANS: Key = Key { names: &["retrans"], allowed: "a number from 0" };
const NORESVPORT: Key = Key { names: &["noresvport"], ..READ_ONLY };
pub const SIZE: Key = Key {
    names: &["size", "tmpfs-size"],
    allowed: "a number of bytes with an optional K, M, G, T or P, such as 64M or 1.5GiB",
};

impl Spec {
    /// The canonical `src` of a host mount.
    pub fn host_directory(&self) -> Option<PathBuf> {
        let Filesystem::Host { source, .. } = &self.filesystem else { return None };
        source.canonicalize().ok()
    }

    pub fn parse(text: &OsStr) -> Result<Self> {
        let fields = Fields::parse(text.as_bytes())?;
        let kind = fields.required(&TYPE, |name| {
            let name = value::word(name)?;
            TYPES.iter().find(|kind| kind.name == name)
        })?;

        let keys = [&[&TYPE, &TARGET, &READ_ONLY, &FIFOS], kind.keys].concat();
        if let Some(unknown) = fields.first_unknown(&keys) {
            let allowed: Vec<_> = keys.iter().map(|key| key.names.join("|")).collect();
            bail!(
                "`{}` is not a field of type={}; its fields are {}",
                unknown.escape_debug(),
                kind.name,
                allowed.join(", ")
            );
        }

        Ok(Self {
            filesystem: (kind.read)(&fields)?,
            target: fields.required(&TARGET, value::mount_point)?,
            read_only: fields.switch(&READ_ONLY, value::boolean)?,
            fifos: fields.switch(&FIFOS, value::boolean)?,
        })
    }
}

fn max_bytes(fields: &Fields) -> Result<Option<u64>> {
    Ok(fields.optional(&SIZE, value::size)?.map(value::limit))
}

fn tmpfs(fields: &Fields) -> Result<Filesystem> {
    Ok(Filesystem::Tmpfs {
        max_bytes: max_bytes(fields)?,
        archives: fields.repeated(&FROM, value::host_path)?,
        folds_case: fields.switch(&CASEFOLD, value::boolean)?,
        has_windows_names: fields.switch(&WINDOWS_NAMES, value::boolean)?,
    })
}

fn overlay(fields: &Fields) -> Result<Filesystem> {
    Ok(Filesystem::Overlay {
        source: fields.required(&SOURCE, value::host_path)?,
        upper: fields.optional(&UPPER, value::host_path)?,
        hidden: fields.repeated(&HIDE, |pattern| Some(pattern.to_vec()))?,
        max_bytes: max_bytes(fields)?,
    })
}

fn host(fields: &Fields) -> Result<Filesystem> {
    Ok(Filesystem::Host {
        source: fields.required(&SOURCE, value::host_path)?,
        cache: fields.optional(&CACHE, value::cache)?,
    })
}

fn nfs(fields: &Fields) -> Result<Filesystem> {
    let is_soft = fields.switch(&SOFT, value::boolean)?;
    ensure!(!(fields.switch(&HARD, value::boolean)? && is_soft), "give `hard` or `soft`, not both");
    let options =
        NfsOptions::new().soft(is_soft).reserved_port(!fields.switch(&NORESVPORT, value::boolean)?);
    let timeout = fields.optional(&TIMEO, |text| {
        let tenths: u32 = value::word(text)?.parse().ok()?;
        (tenths > 0).then(|| Duration::from_millis(100) * tenths)
    })?;
    let retransmissions = fields.optional(&RETRANS, |text| value::word(text)?.parse().ok())?;
    let span = fields.optional(&ACTIMEO, value::seconds)?;
    let options = timeout.into_iter().fold(options, NfsOptions::timeout);
    let options = retransmissions.into_iter().fold(options, NfsOptions::retransmissions);
    Ok(Filesystem::Nfs {
        source: fields.required(&EXPORT, |source| Some(source.to_vec()))?,
        options: span.into_iter().fold(options, NfsOptions::attribute_timeout),
    })
}

fn proc(fields: &Fields) -> Result<Filesystem> {
    let hide = fields.optional(&HIDE_PID, |text| match &*value::word(text)? {
        "0" | "off" => Some(HidePid::Off),
        "1" | "noaccess" => Some(HidePid::NoAccess),
        // On Linux, these two differ only in whether a group can be exempted, which lightfoot does
        // not offer.
        "2" | "invisible" | "4" | "ptraceable" => Some(HidePid::Invisible),
        _ => None,
    })?;
    Ok(Filesystem::Proc { hide: hide.unwrap_or_default() })
}

fn ufs(fields: &Fields) -> Result<Filesystem> {
    Ok(Filesystem::Ufs {
        source: fields.required(&IMAGE, value::host_path)?,
        partition: fields.optional(&PARTITION, |text| value::word(text)?.parse().ok())?,
    })
}
