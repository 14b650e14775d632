//! The `strandlog` command.

fn main() {}
