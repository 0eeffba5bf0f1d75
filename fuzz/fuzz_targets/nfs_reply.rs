//! The input is what a server sends: first as a stream of records, and then as the results of each
//! call, which random bytes would seldom get as far as.
#![no_main]

#[path = "../../crates/lightfoot-nfs/src/wire/mod.rs"]
#[expect(dead_code, reason = "it also has the calls")]
mod wire;

use wire::xdr::Decoder;
use wire::{MAX_TRANSFER, mount, record, reply, request, rpc};

/// What a READ has asked for, and a WRITE has sent.
const TRANSFER: usize = 64;

/// Checks what the client goes on to rely on.
fn decode(results: &[u8]) {
    let input = || Decoder(results);
    let _ = (mount::port(&mut input()), mount::port_in_address(&mut input()));
    let _ = (mount::root(&mut input()), reply::attributes_with_mask(&mut input()));
    let _ = (reply::changed(&mut input()), reply::lookup(&mut input()), reply::made(&mut input()));
    let _ = (reply::rename(&mut input()), reply::link(&mut input()), reply::commit(&mut input()));
    let _ = (reply::access(&mut input(), true), reply::read_link(&mut input()));
    let _ = (reply::statistics(&mut input()), reply::name_max(&mut input()));
    if let Ok(attributes) = reply::get_attributes(&mut input()) {
        assert!(attributes.size <= i64::MAX as u64 && attributes.mode <= 0o7777);
    }
    if let Ok((from_end, _)) = reply::read(&mut input(), TRANSFER) {
        assert!(from_end.end <= results.len() && from_end.len() <= TRANSFER);
    }
    if let Ok(written) = reply::write(&mut input(), TRANSFER) {
        assert!((1..=TRANSFER).contains(&written.count));
    }
    if let Ok(limits) = reply::limits(&mut input()) {
        let sizes = [limits.read, limits.write, limits.listing];
        assert!(sizes.iter().all(|size| (1..=MAX_TRANSFER).contains(size)));
    }
    for page in [false, true].into_iter().flat_map(|plus| reply::read_dir(&mut input(), plus)) {
        assert!(page.is_last || !page.entries.is_empty());
        for name in page.entries.iter().map(|entry| &entry.name) {
            assert!((1..=255).contains(&name.len()) && !name.contains(&b'/') && !name.contains(&0));
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut stream = input;
    while let Ok(record) = record::read(&mut stream) {
        if let Ok(results) = rpc::results(&record, request::NFS) {
            decode(results.0);
        }
    }
    decode(input);
});
