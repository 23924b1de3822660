//! Hands libFuzzer's inputs to [`mq_fuzz::cluster`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| mq_fuzz::cluster(input));
