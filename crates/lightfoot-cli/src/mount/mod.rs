//! The `--mount` option, for every subcommand that works in a namespace.
//!
//! `fields` splits a specification, `value` reads one field, `spec` knows the filesystem types and
//! `namespace` mounts them. A new type needs a row and a variant in `spec` and an arm in `namespace`.

mod fields;
mod namespace;
mod spec;
mod value;

#[cfg(test)]
mod tests;

use clap::builder::{OsStringValueParser, TypedValueParser};
use lightfoot::Task;

use spec::Spec;

/// The filesystems that the command line asks for.
#[derive(clap::Args)]
pub struct Mounts {
    /// Mount a filesystem: type=tmpfs|host,src=DIR,dst=PATH[,ro][,size=64M][,cache=SECONDS]
    ///
    /// The syntax is that of Docker's --mount, and the option can be repeated:
    ///
    ///   type=tmpfs,dst=PATH[,ro][,size=64M]
    ///   type=host,src=DIR,dst=PATH[,ro][,cache=0|SECONDS|always]
    ///
    /// The root is an empty tmpfs unless a mount has dst=/. Missing mount points are made in a
    /// tmpfs, never in a host directory. Quote a whole field that holds a comma: "src=/a,b".
    #[arg(long = "mount", value_name = "SPEC", verbatim_doc_comment)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Spec::parse(&text)))]
    specs: Vec<Spec>,
}

impl Mounts {
    /// A privileged task at the root of a new namespace that holds these mounts.
    pub fn start(&self) -> anyhow::Result<Task> {
        namespace::build(&self.specs)
    }
}
