//! The input is a call script.
#![no_main]

#[path = "../../crates/lightfoot-cli/src/script"]
#[expect(dead_code, reason = "the command runs what is parsed")]
mod script {
    pub mod acl;
    pub mod arguments;
    pub mod blocking;
    pub mod call;
    pub mod control;
    pub mod flags;
    pub mod handles;
    pub mod lines;
    pub mod locks;
    pub mod parse;
    pub mod poll;
    pub mod raw;
    pub mod result;
    pub mod runner;
    pub mod tasks;
    pub mod transfer;
    pub mod watches;
    pub mod words;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = script::lines::Lines::new(input);
    while let Ok(Some(line)) = lines.read() {
        if let Err(error) = script::parse::parse(&line) {
            assert!(!format!("{error:#}").contains(['\x1b', '\x07']), "input reaches the terminal");
        }
    }
});
