//! Runs WASM modules as Strandlog hooks, filters and folds.
