//! The input is the value of `--mount`, and the address of an NFS export. Nothing is mounted.
#![no_main]
#![expect(dead_code, reason = "the command uses what is parsed")]

#[path = "../../crates/lightfoot-nfs/src/address.rs"]
mod address;
#[path = "../../crates/lightfoot-cli/src/mount"]
mod mount {
    pub mod fields;
    pub mod spec;
    pub mod value;
}
#[path = "../../crates/lightfoot-nfs/src/wire/mod.rs"]
mod wire;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let spec = mount::spec::Spec::parse(OsStr::from_bytes(input));
    let complaints = [
        spec.as_ref().err().map(|error| format!("{error:#}")),
        address::Address::parse(input).err().map(|error| error.to_string()),
    ];
    assert!(!complaints.iter().flatten().any(|text| text.contains(['\x1b', '\x07'])));
    assert!(spec.is_err() || spec.is_ok_and(|spec| spec.target.is_absolute()));
});
