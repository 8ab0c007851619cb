#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| percache::fuzz::metric_expression(bytes));
