//! Asking how the caller has left a signal, before this process installs a handler for it.

/// Whether a signal is ignored, as SIGHUP is under `nohup`.
#[expect(unsafe_code)]
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new one the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
