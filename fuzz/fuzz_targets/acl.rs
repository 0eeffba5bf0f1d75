//! The input is an ACL, as text and as an extended attribute. One that is accepted must survive being written again.
#![no_main]

use lightfoot::Acl;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let from_text = str::from_utf8(input).ok().and_then(|text| text.parse::<Acl>().ok());
    for acl in from_text.into_iter().chain(Acl::from_xattr(input).ok()) {
        assert_eq!(Acl::from_xattr(&acl.to_xattr()).unwrap(), acl);
        acl.to_string().parse::<Acl>().unwrap();
    }
});
