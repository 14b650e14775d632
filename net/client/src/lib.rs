//! The async Rust client of Strandlog.
