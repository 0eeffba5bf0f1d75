//! Device numbers, as Linux's C libraries pack them.

/// `makedev`.
pub const fn device_number(major: u32, minor: u32) -> u64 {
    let (major, minor) = (major as u64, minor as u64);
    (major & !0xfff) << 32 | (minor & !0xff) << 12 | (major & 0xfff) << 8 | minor & 0xff
}

/// The major and minor parts of a device's number.
pub const fn device_parts(number: u64) -> (u32, u32) {
    let major = (number >> 32) as u32 & !0xfff | (number >> 8) as u32 & 0xfff;
    (major, (number >> 12) as u32 & !0xff | number as u32 & 0xff)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_packed_as_the_system_packs_them() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..1000 {
            let (major, minor) = (random.u32(..), random.u32(..));
            assert_eq!(device_number(major, minor), rustix::fs::makedev(major, minor));
            assert_eq!(device_parts(device_number(major, minor)), (major, minor));
        }
    }
}
