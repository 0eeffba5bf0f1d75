//! Taking away the rights with which a command could get round its mounts.
//!
//! | it could | if not for |
//! |---|---|
//! | remount, load a module, or open a file by its handle | its capabilities, of which root keeps only those over files and users |
//! | use another process's `/proc` entries, or trace it | Landlock, under which it can do that only to its own |
//! | connect to a socket outside | Landlock |
//! | type into the terminal, or read the kernel's keyrings | seccomp |

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::thread::{self, CapabilitySet};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::error::{Error, ErrorKind};
use crate::run::namespace::Namespace;
use crate::run::options::Restrictions;
use crate::run::steps::checked;

const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::NET_BIND_SERVICE);
/// On x86-64, a call has a second number with this bit, and `ioctl` has a third.
const X32: i64 = 0x4000_0000;
const X32_IOCTL: i64 = X32 | 514;

/// The ruleset that all of a server's commands get. `sockets` are the paths below which they may connect.
pub fn landlock_ruleset(
    namespace: &Namespace,
    sockets: &[PathBuf],
    restrictions: &Restrictions,
) -> Result<OwnedFd> {
    let unsupported = |remedy| move |_| Error::new(ErrorKind::Unsupported, remedy);
    let remedy = "protection needs Landlock: Linux 5.19 or later, with `landlock` among the boot option `lsm=`, and in a \
                  container a seccomp profile that allows it";
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset =
        strict.handle_access(AccessFs::Refer | AccessFs::MakeBlock).map_err(unsupported(remedy))?;
    if !restrictions.no_network && !restrictions.shows_abstract {
        let remedy = "hiding abstract sockets, such as X11's, needs Linux 6.12 or later; go without the network, or show `@`";
        ruleset = ruleset.scope(Scope::AbstractUnixSocket).map_err(unsupported(remedy))?;
    }
    let ruleset = ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .handle_access(AccessFs::ResolveUnix)?;
    // Any ruleset forbids moving files between directories, unless it allows that.
    let mut ruleset = ruleset
        .create()?
        .add_rule(PathBeneath::new(namespace.open("/".as_ref())?, AccessFs::Refer))?;
    for place in sockets.iter().filter_map(|path| namespace.open(path).ok()) {
        ruleset = ruleset.add_rule(PathBeneath::new(place, AccessFs::ResolveUnix))?;
    }
    Option::from(ruleset).context(remedy)
}

/// What a forked child needs to confine itself.
pub struct Confinement {
    ruleset: OwnedFd,
    filter: BpfProgram,
}

impl Confinement {
    #[allow(
        clippy::unnecessary_cast,
        reason = "the types of these constants differ between targets"
    )]
    pub fn new(ruleset: OwnedFd, no_network: bool) -> Result<Confinement> {
        let with = |index, value| {
            SeccompRule::new(vec![SeccompCondition::new(
                index,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::Eq,
                value,
            )?])
        };
        // io_uring makes calls that no filter sees.
        let always =
            [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_io_uring_setup];
        let mut refused = BTreeMap::from(always.map(|call| (call as i64, Vec::new())));
        let typing = vec![with(1, libc::TIOCSTI as u64)?, with(1, libc::TIOCLINUX as u64)?];
        refused.insert(libc::SYS_ioctl as i64, typing.clone());
        if no_network {
            // A network namespace does not cut a virtual machine off from its host.
            refused.insert(libc::SYS_socket as i64, vec![with(0, libc::AF_VSOCK as u64)?]);
        }
        if cfg!(target_arch = "x86_64") {
            refused.extend(
                refused
                    .clone()
                    .into_iter()
                    .map(|(call, rules)| (call | X32, rules))
                    .chain([(X32_IOCTL, typing)]),
            );
        }
        let arch = std::env::consts::ARCH.try_into();
        let arch = arch.map_err(|_| {
            Error::new(ErrorKind::Unsupported, "protection needs x86-64, AArch64 or RISC-V")
        })?;
        let filter = SeccompFilter::new(
            refused,
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            arch,
        )?;
        Ok(Confinement { ruleset, filter: filter.try_into()? })
    }

    /// This runs in a forked child that has joined the namespaces, so it must not allocate.
    #[expect(unsafe_code)]
    pub fn enter(&self) -> rustix::io::Result<()> {
        // The kernel refuses the numbers that it does not know.
        for dropped in (0..64)
            .map(|bit| CapabilitySet::from_bits_retain(1 << bit))
            .filter(|one| !KEPT.contains(*one))
        {
            match thread::remove_capability_from_bounding_set(dropped) {
                Err(rustix::io::Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
        let mut own = thread::capabilities(None)?;
        // With none to inherit, none is ambient either.
        (own.effective, own.permitted, own.inheritable) =
            (own.effective & KEPT, own.permitted & KEPT, CapabilitySet::empty());
        thread::set_capabilities(None, own)?;
        thread::set_no_new_privs(true)?;
        // SAFETY: the call takes a descriptor and flags, and no memory.
        checked(unsafe {
            libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0)
        })?;
        seccompiler::apply_filter(&self.filter).map_err(|_| rustix::io::Errno::INVAL)
    }
}
