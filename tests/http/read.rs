//! Reads as JSON Lines, values and CSV.

use serde_json::json;

use crate::harness::command;
use crate::peer::{Web, column};
use crate::records::numbered;

#[test]
fn a_read_gives_what_the_command_prints_for_the_same_flags() {
    let web = Web::start(&[]);
    web.run(&["topic", "create", "t", "--order", "total"]).ok();
    let lines = (1..=30).map(|n| {
        let time = format!("2026-05-02T00:00:{n:02}Z");
        format!(
            "{}\n",
            json!({"key": format!("t/{}", n % 4), "event_time": time, "value": {"n": n}})
        )
    });
    web.post("/v1/records").body(lines.collect::<String>()).send().ok();
    for (query, lines) in [
        ("", 30),
        ("from-version=7", 6),
        ("last&mark-caught-up", 5),
        ("limit=3&raw", 3),
        ("csv", 31),
        ("clock=event&since=2026-05-02T02:00:10&until=2026-05-02T02:00:20&tz=+02:00", 10),
        ("since=1h&pace=1000", 30),
        ("mark-cursor=1h", 31),
        #[cfg(feature = "standard")]
        ("where=n>=10&where=n<13", 3),
    ] {
        let flags: Vec<_> = query.split_terminator('&').map(|flag| format!("--{flag}")).collect();
        let args = ["--json", "read", "t/**"].into_iter().chain(flags.iter().map(String::as_str));
        let printed = web.run(&args.collect::<Vec<_>>()).ok();
        let query = query.replace('<', "%3C").replace('>', "%3E");
        assert_eq!(web.get(&format!("/v1/keys/t/**?{query}")).send().text(), printed, "{query}");
        assert_eq!(printed.lines().count(), lines, "{query}");
    }
    let first = web.get("/v1/keys/t/**?limit=28&mark_cursor=1h").send().lines();
    let rest = web.get(&format!("/v1/keys/t/**?after={}", first[28]["cursor"].as_str().unwrap()));
    assert_eq!(column(&rest.send().lines(), "value"), json!([r#"{"n":29}"#, r#"{"n":30}"#]));
    assert_eq!(web.get("/v1/keys/none/**").send().lines().len(), 0);
}

#[test]
fn every_flag_of_the_command_is_a_parameter() {
    let help = crate::harness::run(command(&["read", "--help"]), b"").ok();
    let web = Web::start(&[]);
    let parameters = web.document()["paths"]["/v1/keys/{key}"]["get"]["parameters"].as_array();
    let names = column(parameters.unwrap(), "name");
    let flags = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
    let flags = flags.filter_map(|line| line.split("--").nth(1)?.split(' ').next());
    let others: Vec<_> =
        flags.filter(|&flag| !names.as_array().unwrap().contains(&flag.into())).collect();
    assert_eq!(others, ["cursor", "help", "server", "token", "tls-ca", "json"]);
}

#[test]
fn a_bad_read_is_refused_before_it_begins() {
    let web = Web::start(&[]);
    for (target, cause) in [
        ("*/a", "topic"),
        ("t/**?form-version=2", "no parameter \"form-version\""),
        ("t/**?limit=-1", "limit: "),
        ("t/**?since=soon", "since: "),
        ("t/**?last=maybe", "true or false"),
        ("t/**?pace=0", "pace"),
        ("t/**?conflate", "follow"),
        ("t/**?after=sc1.cut", "not a cursor"),
        ("t/**?raw&csv", "only one"),
    ] {
        web.get(&format!("/v1/keys/{target}")).send().fails(400, cause);
    }
}

#[test]
fn a_long_read_streams_and_a_long_sheet_loses_no_late_field() {
    let web = Web::start(&[]);
    web.run(&["topic", "create", "t", "--order", "total"]).ok();
    let body = numbered("t", 6000) + r#"{"key":"t/z","value":{"late":1}}"#;
    web.post("/v1/records").body(body).send().ok();
    let reply = web.get("/v1/keys/t/**").send();
    assert_eq!((reply.header("transfer-encoding"), reply.lines().len()), (Some("chunked"), 6001));
    let sheet = web.get("/v1/keys/t/**?csv").send().text();
    assert!(sheet.lines().next().unwrap().ends_with(",_other") && sheet.lines().count() == 6002);
    assert!(sheet.ends_with("\"{\"\"late\"\":1}\"\n"));
}

#[test]
fn a_gap_and_a_failure_in_mid_stream_are_told() {
    let web = Web::start(&[]);
    web.post("/v1/records").body(numbered("t", 14)).send().ok();
    web.run(&["delete", "t/1"]).ok();
    web.post("/v1/keys/t/1").body("new").send().ok();
    let lines = web.get("/v1/keys/t/1?from-version=1").send().lines();
    assert_eq!(
        (&lines[0]["gap"]["reason"], &lines[1]["value"]),
        (&json!("removed"), &json!("new"))
    );
    web.get("/v1/keys/t/1?from-version=1&raw").send().fails(410, "skip-gaps");
    assert_eq!(web.get("/v1/keys/t/1?from-version=1&raw&skip-gaps").send().text(), "new\n");

    let [mut lines, mut values] =
        ["", "&raw"].map(|it| web.get(&format!("/v1/keys/t/1?follow{it}")).open());
    assert_eq!((lines.json()["version"].as_u64(), values.line()), (Some(3), "new".to_owned()));
    web.run(&["topic", "delete", "t", "--yes"]).ok();
    assert_eq!(lines.json()["error"]["status"], 404);
    assert!(!lines.rest().is_whole && !values.rest().is_whole);
}
