#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| percache::fuzz::jvm_memory(bytes));
