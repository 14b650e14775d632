//! Tables: the binary writes them, and others' readers say what they hold.

#[path = "../harness/mod.rs"]
pub mod harness;

mod embedded;
#[cfg(feature = "tables")]
mod iceberg;

#[test]
#[cfg(not(feature = "tables"))]
fn a_build_without_tables_says_so() {
    let create = ["table", "create", "t", "t/**", "--warehouse", "lake"];
    harness::Server::start().run(&create).fails(1, "the feature tables");
}
