//! The `--mount` option, for every subcommand that works in a namespace.
//!
//! `fields` splits a specification, `value` reads one field, `spec` knows the filesystem types and
//! `namespace` mounts them. A new type needs a row and a variant in `spec` and an arm in `namespace`.

mod archive;
mod fields;
mod namespace;
mod single_file;
mod spec;
mod value;

pub use value::limit;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use lightfoot::Task;

pub use namespace::own_user;
use spec::{Filesystem, Spec};

/// The filesystems that the command line asks for.
#[derive(clap::Args)]
pub struct Mounts {
    /// Mount a filesystem: type=TYPE[,src=SOURCE],dst=PATH[,ro]...
    ///
    /// The syntax is that of Docker's --mount, and the option can be repeated:
    ///
    ///   type=tmpfs,dst=PATH[,ro][,size=64M][,casefold][,windows_names][,from=ARCHIVE]...
    ///   type=host,src=DIR,dst=PATH[,ro][,cache=0|SECONDS|always|watch]
    ///   type=nfs,src=HOST:/EXPORT,dst=PATH[,ro][,actimeo=SECONDS][,soft][,timeo=TENTHS]
    ///   type=overlay,src=DIR,dst=PATH[,upper=DIR][,hide=PATTERN]...[,size=64M]
    ///   type=proc,dst=PATH[,hidepid=N]
    ///   type=ufs,src=IMAGE,dst=PATH[,ro][,partition=N]
    ///
    /// The root is an empty tmpfs unless a mount has dst=/. Missing mount points are made in a
    /// tmpfs or an overlay, and nowhere else. For type=host and type=overlay, src may be a single
    /// file. Quote a whole field that holds a comma: "src=/a,b".
    /// With the field `fifos`, a mount's FIFOs can be opened, and opening one may wait.
    #[arg(long = "mount", value_name = "SPEC", verbatim_doc_comment)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    specs: Vec<Spec>,

    #[arg(skip)]
    pub extras: namespace::Extras,
}

/// What a command does to the mounts. An image is opened for writing only if it may be written.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Write,
}

impl Mounts {
    /// Gives `work` a privileged task at the root of a new namespace that holds these mounts.
    /// Dropping the task writes disk images back, and a failure to do so is an error too.
    pub fn run<T>(&self, intent: Intent, work: impl FnOnce(Task) -> Result<T>) -> Result<T> {
        let (task, ending) = namespace::build(&self.specs, intent, self.extras)?;
        let result = work(task);
        ending.finish().and(result)
    }

    /// The paths in the mounts that may show `host_path`. Both sides are canonical.
    pub fn showing(&self, host_path: &Path) -> impl Iterator<Item = PathBuf> {
        let shown = move |spec: &Spec| {
            let path = spec.target.join(host_path.strip_prefix(spec.host_directory()?).ok()?);
            (self.holding(&path)? == spec).then_some(path)
        };
        self.specs.iter().filter_map(shown)
    }

    /// Where `path` is on the host, if it lies in a host mount. Both are canonical.
    pub fn behind(&self, path: &Path) -> Option<PathBuf> {
        let spec = self.holding(path)?;
        Some(spec.host_directory()?.join(path.strip_prefix(&spec.target).ok()?))
    }

    /// Whether a lookup in the mounts could come to `host_dir`, which is canonical.
    pub fn reach_into(&self, host_dir: &Path) -> bool {
        let sources = self.specs.iter().filter_map(|spec| match &spec.filesystem {
            Filesystem::Host { source, .. } | Filesystem::Overlay { source, .. } => {
                source.canonicalize().ok()
            }
            _ => None,
        });
        // Mounting on a source itself is harmless, because the source is opened before it is
        // covered.
        sources.into_iter().any(|source| host_dir.starts_with(&source) && host_dir != source)
    }

    pub fn has_host_directory(&self) -> bool {
        self.specs.iter().any(|spec| matches!(spec.filesystem, Filesystem::Host { .. }))
    }

    #[cfg(feature = "wasm")]
    pub fn targets(&self) -> impl Iterator<Item = &Path> {
        self.specs.iter().map(|spec| &*spec.target)
    }

    /// Whether the root is the user's own tree, and not a tmpfs.
    #[cfg(feature = "wasm")]
    pub fn has_lasting_root(&self) -> bool {
        self.holding(Path::new("/"))
            .is_some_and(|root| !matches!(root.filesystem, Filesystem::Tmpfs { .. }))
    }

    #[cfg(feature = "wasm")]
    pub fn has_read_only_root(&self) -> bool {
        self.holding(Path::new("/")).is_some_and(|root| root.read_only)
    }

    fn holding(&self, path: &Path) -> Option<&Spec> {
        let above = self.specs.iter().filter(|spec| path.starts_with(&spec.target));
        above.max_by_key(|spec| &spec.target)
    }
}

/// For an option that is a size, spelt as in a mount.
pub fn parse_size(text: &str) -> Result<u64, String> {
    value::size(text.as_bytes()).ok_or_else(|| format!("expected {}", spec::SIZE.allowed))
}
