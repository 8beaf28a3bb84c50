//! Entry points for the fuzzers in `fuzz/`.
