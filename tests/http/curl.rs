//! The gateway with curl alone.

use std::fs;
use std::process::Command;

use crate::harness::{Finished, run};
use crate::peer::Web;

fn shell(web: &Web, script: &str) -> Finished {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]).current_dir(web.scratch());
    command.env("URL", web.url()).env("no_proxy", "*");
    run(command, b"")
}

#[test]
#[ignore = "needs curl"]
fn the_manuals_first_example_prints_what_it_says() {
    let web = Web::start(&[]);
    web.run(&["group", "create", "billing", "orders/**"]).ok();
    let example = include_str!("../../docs/http.md").split("```").nth(3).unwrap();
    let script = example.strip_prefix("sh\n").unwrap();
    let said: Vec<_> = script.lines().filter_map(|line| line.strip_prefix("# ")).collect();
    let printed = shell(&web, script).ok();
    assert_eq!(printed.lines().count(), said.len(), "{printed}");
    for (line, said) in printed.lines().zip(said) {
        assert!(said.split('…').all(|part| line.contains(part)), "{line} is not {said}");
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_streams_both_ways_over_tls_with_a_token() {
    let mut web = Web::prepare(&["--auth"]);
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (variable, name, pem) in [
        ("STRANDLOG_TLS_CERT", "ca.pem", pair.cert.pem()),
        ("STRANDLOG_TLS_KEY", "key.pem", pair.signing_key.serialize_pem()),
    ] {
        let path = web.scratch().join(name);
        fs::write(&path, pem).unwrap();
        web.set_variable(variable, path.to_str().unwrap());
    }
    web.restart();
    let script = r#"
        c() { curl -sS --fail --cacert ca.pem --oauth2-bearer "$(cat data/admin.token)" "$@"; }
        c -N -H 'Accept: text/event-stream' "$URL/v1/keys/t/**?limit=5000" >events &
        seq 5000 | sed 's|.*|{"key":"t/&","value":&}|' | c -X POST -T - "$URL/v1/records"
        wait $!
        grep -c '^data: ' events
        c -d dots "$URL/v1/keys/t%2F..%2Fa"
        head -c 2000000 /dev/zero | c --data-binary @- "$URL/v1/keys/t/large"
    "#;
    let expected = r#"{"records":5000,"rejected":0} 5000
        {"key":"t/../a","version":1,"duplicate":false} {"key":"t/large","version":1,"duplicate":false}"#;
    let printed = shell(&web, script).ok();
    assert!(printed.split_whitespace().eq(expected.split_whitespace()), "{printed}");
}
