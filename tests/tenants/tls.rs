//! TLS, with certificates as people make and save them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use rustix::process::{Pid, Signal, kill_process};
use strandlog_model::ShardId;
use strandlog_wire::Preamble;

use crate::Holder;
use crate::harness::{Server, command, run, wait_until};

/// A certificate that signs itself and calls itself an authority, as `openssl req -x509` makes one.
fn self_signed(name: &str, until: i32) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    (params.is_ca, params.not_after) =
        (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(until, 1, 1));
    params.distinguished_name.push(rcgen::DnType::CommonName, "an authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// An authority, a certificate from it for loopback, and that one's key.
fn issued() -> [String; 3] {
    let (authority, key) = (self_signed("ca", 3000), KeyPair::generate().unwrap());
    let leaf =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority);
    [authority.pem(), leaf.unwrap().pem(), key.serialize_pem()]
}

fn install(server: &Server, files: &[String; 3]) {
    for (name, text) in ["ca.pem", "cert.pem", "key.pem"].into_iter().zip(files) {
        fs::write(server.scratch().join(name), text).unwrap();
    }
}

fn prepare(files: &[String; 3]) -> Server {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth"]);
    install(&server, files);
    for (variable, name) in [("STRANDLOG_TLS_CERT", "cert.pem"), ("STRANDLOG_TLS_KEY", "key.pem")] {
        server.set_variable(variable, server.scratch().join(name).to_str().unwrap());
    }
    server
}

pub fn start() -> Server {
    let mut server = prepare(&issued());
    server.restart();
    server
}

#[test]
fn records_of_every_size_go_through_whole_and_a_follower_outlasts_a_kill() {
    let mut server = start();
    let acme = Holder::of_new(&server, "acme", &[]);
    let mut follower = acme.spawn(&server, &["read", "live/**", "--follow", "--raw"]);
    let mut random = fastrand::Rng::with_seed(1);
    for len in [0, 1, 4096, 16_384, 16_385, 70_000, 8 << 20] {
        let (key, value) =
            (format!("sized/{len}"), Vec::from_iter((0..len).map(|_| random.u8(..))));
        server.pipe(&acme.args(&["append", &key]), &value).ok();
        assert!(acme.run(&server, &["read", &key, "--raw"]).stdout == [&value[..], b"\n"].concat());
    }
    acme.run(&server, &["group", "create", "g", "t/**"]).ok();
    acme.import(&server, "t", 10_000).ok();
    assert_eq!(acme.json(&server, &["consume", "g", "--limit", "10000"]).len(), 10_000);
    for value in ["before", "after"] {
        acme.run(&server, &["append", "live/a", value]).ok();
        assert_eq!(follower.line(), value);
        server.kill();
        server.restart();
    }
}

#[test]
fn a_client_and_a_server_that_disagree_are_told_how() {
    let (server, plain) = (start(), Server::start());
    run(command(&["--server", server.address(), "stats"]), b"").fails(1, "--tls-ca");
    install(&plain, &issued());
    plain.run(&["stats"]).fails(1, "does not use TLS");
    let other = plain.scratch().join("ca.pem");
    server
        .run(&["--tls-ca", other.to_str().unwrap(), "stats"])
        .fails(1, "nothing in --tls-ca vouches");
    server.run(&["--tls-ca", "key.pem", "stats"]).fails(2, "has no certificate");
    server.run(&["--tls-ca", "missing.pem", "stats"]).fails(2, "cannot read --tls-ca");
}

#[test]
fn a_token_does_not_go_in_the_clear_to_a_server_that_wants_tls() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let heard = std::thread::spawn(move || {
        let (mut socket, mut heard) = (listener.accept().unwrap().0, Vec::new());
        socket
            .write_all(&Preamble { needs_tls: true, ..Preamble::new(ShardId(0)) }.encode())
            .unwrap();
        socket.read_to_end(&mut heard).map(|_| heard).unwrap()
    });
    run(command(&["--server", &address, "--token", "secret", "stats"]), b"").fails(1, "--tls-ca");
    assert_eq!(heard.join().unwrap().len(), Preamble::BYTES);
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_itself_for_its_name_and_in_its_time() {
    let files = |own: &CertifiedIssuer<KeyPair>| [own.pem(), own.pem(), own.key().serialize_pem()];
    let mut server = prepare(&files(&self_signed("127.0.0.1", 3000)));
    server.restart();
    server.run(&["stats"]).ok();
    fs::write(server.scratch().join("ca.pem"), self_signed("127.0.0.1", 3000).pem()).unwrap();
    server.run(&["stats"]).fails(1, "nothing in --tls-ca vouches");
    for (name, until, cause) in
        [("elsewhere", 3000, "not valid for name"), ("127.0.0.1", 2001, "expired")]
    {
        install(&server, &files(&self_signed(name, until)));
        server.restart();
        server.run(&["stats"]).fails(1, cause);
    }
}

#[test]
fn a_new_certificate_is_taken_up_without_a_restart_and_a_broken_one_is_not() {
    let server = start();
    server.run(&["append", "t/a", "first"]).ok();
    let mut follower = server.spawn(&["read", "t/a", "--follow", "--raw"]);
    assert_eq!(follower.line(), "first");
    let next = issued();
    fs::write(server.scratch().join("cert.pem"), &next[1]).unwrap();
    kill_process(Pid::from_raw(server.pid() as i32).unwrap(), Signal::HUP).unwrap();
    wait_until("it has seen half of the pair", || server.log().contains("is not the key of"));
    server.run(&["stats"]).ok();
    install(&server, &next);
    wait_until("the new authority vouches for it", || server.run(&["stats"]).code == Some(0));
    server.run(&["append", "t/a", "second"]).ok();
    assert_eq!(follower.line(), "second");
}

#[test]
fn files_read_as_editors_save_them_and_others_are_refused_by_name() {
    let [authority, certificate, key] = issued();
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', " \r\n  "));
    let both = saved(&format!("{key}a comment\n{certificate}"));
    let mut server = prepare(&[saved(&authority), both.clone(), both]);
    server.restart();
    server.run(&["stats"]).ok();
    let encrypted = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
    for (certificate, key, cause) in [
        (&*key, &*key, "cert.pem: it has no certificate"),
        (&certificate[..200], &key, "cut short"),
        (&certificate, &certificate, "key.pem: it has no whole private key"),
        (&certificate, &encrypted, "it is encrypted"),
    ] {
        install(&server, &[&*authority, certificate, key].map(str::to_owned));
        server.launch().wait().fails(2, cause);
    }
}

#[test]
fn beyond_loopback_a_server_needs_both_tokens_and_tls() {
    let server = prepare(&issued());
    // An address for documentation, which no machine has. Each start is refused before it binds.
    for (flags, cause) in [
        ("--listen 192.0.2.1:7420 --auth", "add --tls-cert and --tls-key"),
        ("--listen 192.0.2.1:7420 --tls-cert cert.pem --tls-key key.pem", "add --auth"),
        ("--listen 127.0.0.1:0 --http 192.0.2.1:7421", "--insecure"),
        ("--listen 127.0.0.1:0 --tls-cert cert.pem", "needs both"),
    ] {
        server.run(&Vec::from_iter(["serve"].into_iter().chain(flags.split(' ')))).fails(2, cause);
    }
}
