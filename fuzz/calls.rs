//! The C functions, with garbage leases, sizes and configs among good calls.
#![no_main]

#[path = "../tests/calls/mod.rs"]
mod calls;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((&kind, rest)) = bytes.split_first() {
        calls::run(kind, rest.as_chunks().0);
    }
});
