//! `import` against a server. The forms that a file may take are tested beside the reader.

use serde_json::{Value, json};

use crate::harness::{Server, wait_until};
use crate::names;

const ONE_BAD: &str = "id,at\n1,1777689383\n,1777689384\n3,1777689385\n";

fn server_with(file: &str, content: &str) -> Server {
    let server = Server::start();
    std::fs::write(server.scratch().join(file), content).unwrap();
    server
}

#[test]
fn a_bad_row_refuses_all_files_before_the_first_append() {
    let server = server_with("bad.csv", ONE_BAD);
    std::fs::write(server.scratch().join("good.csv"), "id\n9\n").unwrap();
    server.run(&["import", "good.csv", "bad.csv", "--key", "t/{id}"]).fails(2, "bad.csv: line 3");
    // A pipe that is given by its path is checked like any file.
    server
        .pipe(&["import", "/dev/stdin", "--key", "t/{id}"], ONE_BAD.as_bytes())
        .fails(2, "line 3");
    assert_eq!(server.run(&["read", "t/**"]).ok(), "");
}

#[test]
fn on_stdin_the_error_says_how_much_was_stored() {
    let server = Server::start();
    let ended = server.pipe(&["import", "-", "--key", "t/{id}"], ONE_BAD.as_bytes());
    ended.fails(2, "line 3");
    ended.fails(2, "1 record was stored");
    assert_eq!(names(&server.json(&["read", "t/**"])), ["t/1@1"]);
}

#[test]
fn bad_rows_can_be_skipped_and_kept() {
    let server = server_with("a.csv", ONE_BAD);
    let import =
        ["import", "a.csv", "--key", "t/{id}", "--event-time", "at", "--skip-bad", "--json"];
    let ended = server.run(&[&import[..], &["--rejects", "rejects"]].concat());
    assert_eq!(ended.ok(), "{\"records\":2,\"rejected\":1}\n");

    let reject = std::fs::read_to_string(server.scratch().join("rejects")).unwrap();
    let reject: Value = serde_json::from_str(&reject).unwrap();
    assert_eq!((&reject["line"], &reject["row"]), (&json!(3), &json!(",1777689384")));
    let record = &server.json(&["read", "t/3"])[0];
    assert_eq!(record["value"], r#"{"id":"3","at":"1777689385"}"#);
    assert_eq!(record["event_time"], "2026-05-02T02:36:25.000000000Z");

    server.run(&[&import[..], &["--rejects", "./a.csv"]].concat()).fails(2, "overwrite");
    assert_eq!(std::fs::read_to_string(server.scratch().join("a.csv")).unwrap(), ONE_BAD);
}

#[test]
fn every_guess_about_a_file_is_noted() {
    let server = server_with("a.csv", "Report\nname,mass\n,kg\na,1\nTotal,1\n");
    std::fs::write(server.scratch().join("b.csv"), "").unwrap();
    let ended = server.run(&["import", "a.csv", "b.csv", "--key", "t"]);
    assert_eq!(ended.ok(), "imported 3 records\n");
    for note in ["header on line 2", "units on line 3", "totals on line 5", "b.csv has no rows"] {
        assert!(ended.stderr.contains(note), "{}", ended.stderr);
    }
}

#[test]
fn with_ids_an_import_can_be_run_again() {
    let server = server_with("a.csv", "n\nx\ny\n");
    let import = ["import", "a.csv", "--key", "t/{_file}", "--id", "{_file}:{_line}"];
    assert_eq!(server.json(&import), [json!({"records": 2, "rejected": 0, "duplicates": 0})]);
    std::fs::write(server.scratch().join("a.csv"), "n\nx\ny\nz\n").unwrap();
    assert_eq!(server.json(&import), [json!({"records": 1, "rejected": 0, "duplicates": 2})]);
    assert_eq!(names(&server.json(&["read", "t/a"])), ["t/a@1", "t/a@2", "t/a@3"]);

    std::fs::write(server.scratch().join("a.tsv"), "n\nother\n").unwrap();
    server.run(&[&import[..], &["a.tsv"]].concat()).fails(2, "same ids");
}

#[test]
fn a_version_conflict_names_its_line() {
    let server = Server::start();
    let lines = format!("{}\n", json!({"key": "t/a", "value": "", "expect_version": 0})).repeat(2);
    server.pipe(&["import", "-"], lines.as_bytes()).fails(3, "line 2");
    let skipped = server.pipe(&["import", "-", "--skip-bad", "--json"], lines.as_bytes()).json();
    assert_eq!(skipped, [json!({"records": 0, "rejected": 2})]);
}

#[test]
fn stdin_is_sent_as_it_arrives() {
    let server = Server::start();
    let mut import = server.spawn(&["import", "-", "--key", "t/{id}", "--json"]);
    import.send("id,n");
    for (row, key) in [("1,a", "t/1"), ("2,b", "t/2")] {
        import.send(row);
        wait_until("the row is stored", || !server.json(&["read", key]).is_empty());
    }
    assert_eq!(import.finish().json(), [json!({"records": 2, "rejected": 0})]);
}

#[test]
fn a_total_topic_keeps_the_order_of_the_file() {
    let server = Server::start();
    server.run(&["topic", "create", "t", "--order", "total"]).ok();
    crate::fill(&server, (0..20_000).map(|n| format!("t/{}", n * 7 % 101)));
    let values = server.run(&["read", "t/**", "--raw"]).ok();
    assert!(values.lines().eq((0..20_000).map(|n| n.to_string())));
}

#[test]
fn read_piped_to_import_copies_a_topic() {
    let largest = "\u{1}".repeat(8 << 20);
    let records = [
        json!({"key": "t/a", "value": null, "event_time": "1969-12-31T23:59:59.999999999Z"}),
        json!({"key": "t/a", "value": ""}),
        json!({"key": "t/b%2F\"é", "value_base64": "/wA="}),
        json!({"key": "t/c", "value": "x", "header_order": ["a", "b", "a"],
               "headers": {"a": ["1", {"base64": "/w=="}], "b": null}}),
        json!({"key": "t/d", "value": largest}),
    ];
    let (source, copy) = (Server::start(), Server::start());
    let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
    source.pipe(&["import", "-"], lines.as_bytes()).ok();
    let printed = source.run(&["read", "t/**", "--json"]).ok();
    copy.pipe(&["import", "-"], printed.as_bytes()).ok();

    let mut copied = copy.json(&["read", "t/**"]);
    copied.sort_by_key(crate::name);
    assert_eq!(copied.len(), records.len());
    for (record, copied) in records.iter().zip(&copied) {
        for (field, value) in record.as_object().unwrap() {
            assert!(copied.get(field) == Some(value), "{field} of {}", record["key"]);
        }
    }
}
