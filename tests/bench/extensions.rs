//! The workloads of extensions. Each checks that its extension was at work, or was not there.

use strandlog_loadgen::report::Contrast;

use crate::harness::{Finished, run};
use crate::{bench, scratch};

fn attempt(line: &str, file: &[&str]) -> Finished {
    let dir = scratch();
    let mut command = bench(&format!("{line} --json"), dir.path());
    command.args(file);
    run(command, b"")
}

/// Checks that both sides did `records` if this build is `able` to run it, and else the `cause`.
#[track_caller]
fn check(attempt: &Finished, records: u64, able: bool, cause: (i32, &str)) -> Option<Contrast> {
    if !able {
        attempt.fails(cause.0, cause.1);
        return None;
    }
    let contrast: Contrast = serde_json::from_str(&attempt.ok()).unwrap();
    assert_eq!(contrast.sides.iter().map(|side| side.records).collect::<Vec<_>>(), [records; 2]);
    assert!(contrast.sides[0].server.unwrap().bytes_logged > records * contrast.size as u64);
    assert_eq!((contrast.verdicts.len(), contrast.held.len()), (1, 1));
    Some(contrast)
}

#[test]
fn appends_pass_a_hook() {
    let hooked = attempt("append-hook --records 5000 --keys 500", &[]);
    check(&hooked, 5000, cfg!(feature = "wasm"), (1, "this build has no WASM"));
}

#[test]
fn only_a_lean_build_is_taken_for_one() {
    let own = ["--lean", env!("CARGO_BIN_EXE_strandlog")];
    let is_lean = cfg!(not(any(feature = "standard", feature = "wasm")));
    check(&attempt("append-lean --records 5000 --keys 500", &own), 5000, is_lean, (2, "has ext"));
    attempt("append-lean", &[]).fails(2, "--no-default-features");
    attempt("append-lean --lean nowhere", &[]).fails(2, "is not a file");
    attempt("append-hook", &own).fails(2, "--lean applies to append-lean only");
}

#[test]
fn orders_are_appended_and_validated_over_and_over() {
    let (dir, able) = (scratch(), cfg!(feature = "schemas"));
    let (file, lacking) = (dir.path().join("orders.csv"), (1, "this build has no schemas"));
    check(&attempt("append-schema --records 2003", &[]), 2003, able, lacking);

    let rows = "id,timestamp,exchange_timestamp,price,volume,action,direction\n\
        7,2,1,9.5,3,created,bid\n8,2,1,9.5,3,created,ask\n7,2,1,9.5,3,deleted,bid\n";
    std::fs::write(&file, rows).unwrap();
    let own = attempt("append-schema --records 1000", &["--file", file.to_str().unwrap()]);
    let typed = r#"{"id":7,"timestamp":2,"exchange_timestamp":1,"price":9.5,"volume":3,"#.len()
        + r#""action":"created","direction":"bid"}"#.len();
    assert!(check(&own, 1000, able, lacking).is_none_or(|contrast| contrast.size == typed));
}
