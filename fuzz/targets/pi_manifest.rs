#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| backroom::fuzz::pi_manifest(data));
