//! The program that made a request, for the few rules that the kernel leaves to the server. For
//! example, whether a write clears the set-group-id bit depends on the writer's groups.

use fuser::Request;

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) uid: Option<u32>,
    gid: Option<u32>,
    pid: u32,
}

impl Caller {
    pub(crate) fn of(request: &Request) -> Caller {
        Caller { uid: request.uid(), gid: request.gid(), pid: request.pid() }
    }

    /// A caller whose supplementary groups cannot be read is taken to have none.
    pub(crate) fn is_in_group(self, gid: u32) -> bool {
        self.gid == Some(gid) || self.groups().is_some_and(|groups| groups.contains(&gid))
    }

    /// A request carries only the primary group, so the supplementary ones come from `/proc`.
    fn groups(self) -> Option<Vec<u32>> {
        let status = std::fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let ids = |field| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            line.split_whitespace().map(|id| id.parse().ok()).collect()
        };
        // If the mount was made in another pid namespace, `pid` may be some other process here.
        let is_caller = ids("Uid:")?.last() == self.uid.as_ref();
        ids("Groups:").filter(|_| is_caller)
    }
}
