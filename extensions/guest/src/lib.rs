//! Write Strandlog hooks, filters and folds in Rust, for WASM.
