//! SASL, revoked tokens and TLS.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::{Server, wait_until};
use crate::peer::{Peer, encode, framed, text};
use crate::scene::Scene;

const REFUSED: i16 = 58;

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn count_topics(peer: &mut Peer) -> usize {
    peer.call(9, &MetadataRequest::default().with_topics(None)).topics.len()
}

#[test]
fn a_stranger_may_only_ask_for_versions_and_sign_in() {
    let scene = Scene::start(&["--auth"]);
    let mut peer = scene.peer();
    assert_eq!(peer.call(3, &ApiVersionsRequest::default()).error_code, 0);
    peer.send(9, &MetadataRequest::default());
    assert!(peer.is_closed());
    wait_until("the log says why", || scene.log().contains("password of SASL/PLAIN"));

    let mut peer = scene.peer();
    peer.socket.write_all(&5000u32.to_be_bytes()).unwrap();
    assert!(peer.is_closed());

    let mut peer = scene.peer();
    let answer = peer.call(1, &handshake("SCRAM-SHA-256"));
    assert_eq!(answer.error_code, ResponseError::UnsupportedSaslMechanism.code());
    assert!(answer.mechanisms == [text("PLAIN")] && peer.is_closed());

    let token = scene.admin_token().unwrap();
    let mut peer = scene.peer();
    let early = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0\0{token}").into());
    assert_eq!(peer.call(1, &early).error_code, ResponseError::IllegalSaslState.code());
    assert!(peer.is_closed());

    for wrong in ["", "secret", &token[..84], &format!("{token}\0")] {
        let mut peer = scene.peer();
        assert!(peer.sign_in(wrong) == REFUSED && peer.is_closed(), "{wrong}");
    }
    assert!(!scene.log().contains(&token[30..60]));
}

#[test]
fn a_refusal_does_not_come_together_with_the_close() {
    let scene = Scene::start(&["--auth"]);
    let refusals: [fn(&mut Peer) -> i16; 3] = [
        |peer| peer.sign_in("wrong"),
        |peer| peer.call(1, &handshake("GSSAPI")).error_code,
        |peer| peer.call(1, &SaslAuthenticateRequest::default()).error_code,
    ];
    for refusal in refusals {
        let (mut peer, began) = (scene.peer(), Instant::now());
        assert!(refusal(&mut peer) != 0 && peer.is_closed());
        assert!(began.elapsed() >= Duration::from_secs(1));
    }

    let mut peer = scene.peer();
    assert_eq!(peer.sign_in("wrong"), REFUSED);
    peer.send(1, &handshake("PLAIN"));
    assert!(peer.is_closed(), "there is no second try");
}

#[test]
fn both_handshakes_work_and_a_connection_may_change_its_token() {
    let scene = Scene::start(&["--auth"]);
    scene.run(&["append", "t/k", "v"]).ok();
    scene.run(&["tenant", "create", "acme"]).ok();
    let mut peer = scene.peer();
    assert_eq!(peer.call(0, &handshake("PLAIN")).error_code, 0);
    peer.send_frame(format!("me\0me\0{}", scene.admin_token().unwrap()).as_bytes());
    assert_eq!(peer.receive_frame(), Some(Bytes::new()));
    assert_eq!(count_topics(&mut peer), 1);

    assert_eq!(peer.sign_in(&scene.token(&["acme"]).1), 0);
    assert_eq!(count_topics(&mut peer), 0);
    assert!(peer.sign_in("wrong") == REFUSED && peer.is_closed());
}

#[test]
fn without_auth_only_a_password_that_looks_like_a_token_counts() {
    let scene = Scene::start(&[]);
    scene.run(&["append", "t/k", "v"]).ok();
    scene.run(&["tenant", "create", "acme"]).ok();
    let token = scene.token(&["acme"]).1;
    assert_eq!(count_topics(&mut scene.peer_with("left over")), 1);
    assert_eq!(count_topics(&mut scene.peer_with(&token)), 0);
    assert_eq!(scene.peer().sign_in(&token[..84]), REFUSED);
}

#[test]
fn a_revoked_token_ends_its_connections_also_silent_ones() {
    let scene = Scene::start(&["--auth"]);
    let ((id, token), (_, other)) = (scene.token(&["default"]), scene.token(&["default"]));
    let [mut silent, mut beating, mut kept] =
        [&token, &token, &other].map(|it| scene.peer_with(it));
    scene.run(&["token", "revoke", &id]).ok();
    wait_until("heartbeats are not answered", || {
        beating.send(4, &HeartbeatRequest::default());
        beating.is_closed()
    });
    assert!(silent.is_closed());
    assert_eq!(scene.peer().sign_in(&token), REFUSED);
    assert_eq!(count_topics(&mut kept), 0);
}

#[test]
fn tls_of_both_versions_works_and_the_broker_has_the_name_that_was_asked_for() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
    let files = [("CERT", made.cert.pem()), ("KEY", made.signing_key.serialize_pem())];
    for (name, pem) in files {
        let path = server.scratch().join(name);
        std::fs::write(&path, pem).unwrap();
        server.set_variable(&format!("STRANDLOG_TLS_{name}"), path.to_str().unwrap());
    }
    let (scene, mut roots) = (Scene::of(server), RootCertStore::empty());
    roots.add(made.cert.der().clone()).unwrap();
    let request = encode(1, 1, &MetadataRequest::default());

    for version in [&TLS12, &TLS13] {
        let config = ClientConfig::builder_with_provider(strandlog_wire::tls::provider())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        let client = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
        let mut stream = StreamOwned::new(client.unwrap(), scene.peer().socket);
        stream.write_all(&framed(&request)).unwrap();
        let mut size = [0; 4];
        stream.read_exact(&mut size).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut answer).unwrap();
        let broker = MetadataResponse::decode(&mut &answer[4..], 1).unwrap().brokers.remove(0);
        let told = format!("{}:{}", broker.host, broker.port);
        assert_eq!(told, scene.kafka.replace("127.0.0.1", "localhost"));
    }

    scene.peer().send_frame(&request);
    wait_until("the log says why", || scene.log().contains("takes only TLS"));
}
