//! The HTTP port, as curl and Prometheus meet it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{PATIENCE, Server, run, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");

fn prepare(flags: &[&str]) -> Server {
    Server::prepare(
        env!("CARGO_TARGET_TMPDIR").as_ref(),
        &[&["--http", "127.0.0.1:0"], flags].concat(),
    )
}

/// The port's URL, from the log.
fn url(server: &Server) -> String {
    wait_until("it has logged its port", || server.log().contains("url="));
    server.log().split("url=").nth(1).unwrap().lines().next().unwrap().to_owned()
}

fn connect(server: &Server) -> TcpStream {
    let socket = TcpStream::connect(url(server).trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The status and the body.
fn get(server: &Server, path: &str, token: Option<&str>) -> (u16, String) {
    let header =
        token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    let (mut socket, mut answer) = (connect(server), String::new());
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}Connection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// The sum of the samples that start with `series`.
#[track_caller]
fn sum(page: &str, series: &str) -> f64 {
    let found: Vec<_> =
        page.lines().filter(|line| line.starts_with(&format!("strandlog_{series}"))).collect();
    assert!(!found.is_empty(), "no {series} in {page}");
    found.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// A server with a store, and a group with a blocked key and a name that needs escaping.
fn busy() -> (Server, String) {
    let mut server = prepare(&["--upload-after", "1h"]);
    server.set_variable("STRANDLOG_STORE", &format!("file://{}/store", server.scratch().display()));
    server.restart();
    let group = r#"a"b\c"#;
    server.run(&["group", "create", group, "t/**", "--max-attempts", "1"]).ok();
    ["t/a", "t/a", "t/b"].iter().for_each(|key| _ = server.run(&["append", key, "v"]).ok());
    let script = r#"[ "$STRANDLOG_KEY" = t/b ]"#;
    let consumer = server.spawn(&["consume", group, "--exec", script]);
    let show = || server.json(&["group", "show", group]).remove(0);
    wait_until("one is blocked", || {
        show()["blocked_keys"] == 1 && show()["unacked"] == 2 && show()["unread"] == 0
    });
    drop(consumer);
    let (status, page) = get(&server, "/metrics", None);
    assert_eq!(status, 200);
    (server, page)
}

#[test]
fn metrics_tell_of_latency_lag_blocked_keys_uploads_and_memory() {
    let (server, page) = busy();
    let group = r#"{tenant="default",group="a\"b\\c"}"#;
    for (series, value) in [
        ("records_appended_total", 3.0),
        (r#"request_duration_seconds_bucket{request="append",le="+Inf"}"#, 3.0),
        (&format!("group_lag_records{group}"), 2.0),
        (&format!("group_blocked_keys{group}"), 1.0),
        (r#"tenant_in_records_total{tenant="default"}"#, 3.0),
    ] {
        assert_eq!(sum(&page, series), value, "{series}");
    }
    for series in
        ["upload_lag_bytes", "upload_lag_seconds", r#"memory_bytes{shard="0",use="index"}"#]
    {
        assert!(sum(&page, series) > 0.0, "{series}");
    }
    // The server logs a little of its own, perhaps just after a flush.
    assert!((0..20).any(|_| {
        server.run(&["flush"]).ok();
        sum(&get(&server, "/metrics", None).1, "upload_lag_seconds") == 0.0
    }));
}

#[test]
fn every_figure_of_stats_and_of_the_alerts_is_a_metric() {
    let (server, page) = busy();
    let words = |name: &str| {
        let is_unit =
            |word: &&str| ["strandlog", "total", "nanos", "millis", "seconds"].contains(word);
        let mut words: Vec<_> =
            name.split('_').filter(|word| !is_unit(word)).map(str::to_owned).collect();
        words.sort();
        words
    };
    let names: Vec<_> = page.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    for figure in server.json(&["stats"])[0].as_object().unwrap().keys() {
        let is_there = names.iter().any(|name| words(name) == words(figure));
        assert!(is_there || figure.ends_with("_memory_bytes"), "{figure}");
    }
    let alerts = fs::read_to_string(ALERTS).unwrap();
    let used = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    used.filter(|word| word.starts_with("strandlog_") && !word.starts_with("strandlog_cluster_"))
        .for_each(|word| assert!(names.contains(&word), "{word}"));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_alerts() {
    let promtool = |args: &[&str], input: &str| {
        let mut command = Command::new("promtool");
        command.args(args);
        run(command, input.as_bytes()).ok()
    };
    promtool(&["check", "metrics"], &busy().1);
    promtool(&["check", "rules", ALERTS], "");
}

#[test]
fn metrics_need_a_token_for_the_whole_server_and_probes_need_none() {
    let mut server = prepare(&["--auth"]);
    server.restart();
    let token = |flag| {
        server.json(&["token", "create", "default", flag])[0]["token"].as_str().map(str::to_owned)
    };
    let tokens = [
        None,
        Some("wrong".to_owned()),
        token("--allow=read:t/**"),
        token("--monitor"),
        server.admin_token(),
    ];
    assert_eq!(
        tokens.map(|token| get(&server, "/metrics", token.as_deref()).0),
        [401, 401, 403, 200, 200]
    );
    assert_eq!(
        ["/healthz", "/readyz", "/other"].map(|path| get(&server, path, None).0),
        [200, 200, 404]
    );
    let problem: serde_json::Value =
        serde_json::from_str(&get(&server, "/metrics", None).1).unwrap();
    assert!(problem["status"] == 401 && problem["detail"].as_str().unwrap().contains("Bearer"));
}

#[test]
fn a_server_that_is_starting_is_alive_and_not_ready() {
    // A store that never answers keeps it there.
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = prepare(&["--store", "s3://bucket"]);
    server.set_variable("AWS_ENDPOINT_URL", &format!("http://{}", store.local_addr().unwrap()));
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"] {
        server.set_variable(name, "dummy");
    }
    server.launch();
    assert_eq!(
        ["/healthz", "/readyz", "/metrics"].map(|path| get(&server, path, None).0),
        [200, 503, 503]
    );
}

#[test]
fn silent_peers_keep_no_probe_out() {
    let mut server = prepare(&[]);
    // That leaves the port 64 connections.
    server.limit_open_files(256);
    server.restart();
    let mut crowd: Vec<_> = (0..200).map(|_| connect(&server)).collect();
    assert_eq!(get(&server, "/readyz", None), (200, "ready\n".to_owned()));
    assert_eq!(crowd[0].read(&mut [0]).unwrap(), 0);
    server.stop();
}

#[test]
#[ignore = "needs openssl and curl"]
fn curl_scrapes_over_tls_with_a_certificate_from_openssl() {
    let mut server = prepare(&["--auth"]);
    let tool = |server: &Server, line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(server.scratch());
        run(command, b"").ok()
    };
    tool(
        &server,
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1",
    );
    for (variable, name) in [("STRANDLOG_TLS_CERT", "ca.pem"), ("STRANDLOG_TLS_KEY", "key.pem")] {
        server.set_variable(variable, server.scratch().join(name).to_str().unwrap());
    }
    server.restart();
    server.run(&["append", "t/a", "v"]).ok();
    let curl = r#"curl -fsS --noproxy '*' --cacert ca.pem -H "Authorization: Bearer $(cat data/admin.token)""#;
    assert_eq!(sum(&tool(&server, &format!("{curl} {}/metrics", url(&server))), "records{"), 1.0);
    let address = server.address();
    tool(
        &server,
        &format!("openssl s_client -connect {address} -CAfile ca.pem -verify_return_error"),
    );
}
