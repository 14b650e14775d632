//! Files for topics that have a schema.

use serde_json::json;

use crate::harness::Server;
use crate::{ORDERS, file, order, topic, values};

#[test]
fn a_spreadsheet_s_table_gets_the_types_of_each_topic() {
    let server = Server::start();
    let rows = "\u{feff}ID;Price;Note\r\n2002347637329922123;1.234,25 €;007\r\n2;2,5E-1;x\r\n";
    for (name, _) in ORDERS {
        topic(&server, name, name, &order(name, 2));
        server
            .run(&["import", &file(&server, &format!("{name}.csv"), rows), "--key", "{_file}/k"])
            .ok();
        let found = values(&server, &format!("{name}/k"));
        assert_eq!(found[0], r#"{"id":2002347637329922123,"price":1234.25,"note":"007"}"#);
        assert_eq!(found[1].replace("2.5E-1", "0.25"), r#"{"id":2,"price":0.25,"note":"x"}"#);
    }
    let more = file(&server, "more.csv", "id,price,remarks\n1,2,x\n");
    server.run(&["import", &more, "--key", "avsc/m"]).fails(2, "give --drop-unknown");
    server.run(&["import", &more, "--key", "avsc/m", "--drop-unknown"]).ok();
    assert_eq!(values(&server, "avsc/m"), [r#"{"id":1,"price":2.00,"note":null}"#]);
    let mixed = file(&server, "mixed.csv", "note,id,price\nplain,1,0.25\njson,1,0.25\n");
    server.run(&["import", &mixed, "--key", "{note}/m"]).ok();
    assert_eq!(values(&server, "plain/m"), [r#"{"note":"plain","id":"1","price":"0.25"}"#]);
    assert_eq!(values(&server, "json/m"), [r#"{"note":"json","id":1,"price":0.25}"#]);
}

#[test]
fn a_file_with_a_row_that_does_not_fit_is_refused_before_the_first_append() {
    let server = Server::start();
    for (name, _) in ORDERS {
        topic(&server, name, name, &order(name, 1));
        let key = format!("{name}/k");
        for (rows, cause) in [
            ("id,price\n1,1\n2,\n", r#"line 3: column "price": the cell is empty"#),
            ("id,price\n1,1\n2,1.00000000000000000001\n", r#""price" is 1.00000000000000000001"#),
            ("id,price\n1,1\n2.00235E+15,1\n", "write all of them"),
            ("id;price\n1;1\n2;1,250\n", "give --decimal point or --decimal comma"),
            (
                "{\"id\":1,\"price\":1}\n{\"id\":true,\"price\":1}\n",
                "line 2: the value does not fit",
            ),
        ] {
            server.run(&["import", &file(&server, "rows", rows), "--key", &key]).fails(2, cause);
        }
        assert!(values(&server, &key).is_empty());
        let rows = file(&server, "rows", "id;price\n1;x\n2;1,250\n");
        let done =
            server.json(&["import", &rows, "--key", &key, "--skip-bad", "--decimal", "comma"]);
        assert_eq!(done, [json!({"records": 1, "rejected": 1})]);
        assert!(values(&server, &key)[0].starts_with(r#"{"id":2,"price":1.25"#));
    }
}

#[test]
fn dates_follow_the_flags_in_cells_and_in_event_times() {
    let server = Server::start();
    let text = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message M { google.protobuf.Timestamp at = 1; }"#;
    topic(&server, "t", "proto", text);
    let (rows, import) =
        (b"at,\n02/05/2026 14:00,\n", ["import", "-", "--key", "t/k", "--tz", "+02:00"]);
    server.pipe(&import, rows).fails(2, "--date-order dmy or mdy");
    server.pipe(&[&import[..], &["--date-order", "dmy", "--event-time", "at"]].concat(), rows).ok();
    let record = server.json(&["read", "t/k"]).remove(0);
    assert_eq!(record["value"], r#"{"at":"2026-05-02T12:00:00Z"}"#);
    assert_eq!(record["event_time"], "2026-05-02T12:00:00.000000000Z");
}
