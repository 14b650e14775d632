//! Tokens, schemas and transactions: a client that is refused learns that, and does not hang.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::driver::{Library, numbered};
use super::side_by_side;
use crate::harness::Server;
use crate::scene::Scene;

/// A server with tokens and TLS, and its authority's file.
pub fn guarded() -> (Scene, String) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "an authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (params, key) =
        (CertificateParams::new(["127.0.0.1".into()]), KeyPair::generate().unwrap());
    let leaf = params.unwrap().signed_by(&key, &authority).unwrap();

    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &["--auth"]);
    let files =
        [("ca.pem", authority.pem()), ("cert.pem", leaf.pem()), ("key.pem", key.serialize_pem())];
    let [authority, cert, key] = files.map(|(name, text)| {
        let path = server.scratch().join(name);
        std::fs::write(&path, text).map(|()| path.to_str().unwrap().to_owned()).unwrap()
    });
    server.set_variable("STRANDLOG_TLS_CERT", &cert);
    server.set_variable("STRANDLOG_TLS_KEY", &key);
    (Scene::of(server), authority)
}

/// A token that may append to `topic` and read it.
pub fn token_for(scene: &Scene, topic: &str) -> String {
    let [append, read] = ["append", "read"].map(|action| format!("{action}:{topic}/**"));
    scene.token(&["default", "--allow", &append, "--allow", &read]).1
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_signs_in_over_tls_and_keeps_to_its_token() {
    let (scene, authority) = guarded();
    scene.run(&["topic", "create", "other"]).ok();
    side_by_side(Library::ALL, |library| {
        let (name, records) = (library.name(), numbered(0..50));
        let mut client = library.start(&[&scene.kafka, &token_for(&scene, &name), &authority]);
        let mut stranger = library.start(&[&scene.kafka, "slt_wrong", &authority]);
        client.call(json!(["produce", name, records, {}]));
        client.drain(&name, &name, records.len());
        assert_eq!(client.lag(&name), Some(0));
        let causes =
            ["TOPIC_AUTHORIZATION_FAILED", "TopicAuthorizationFailed", "Not authorized to access"];
        client.fails(json!(["produce", "other", records, {}]), &causes);
        let causes = ["_AUTHENTICATION", "SaslAuthenticationFailed", "SASLAuthenticationError"];
        stranger.fails(json!(["produce", name, records, {}]), &causes);
    });
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_is_told_that_there_are_no_transactions() {
    let scene = Scene::start(&[]);
    // A client that tried again would outlast the test's patience, or end with a timeout.
    // KafkaJS has one error for every final refusal of a coordinator.
    side_by_side(Library::ALL, |library| {
        let causes = [
            "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
            "TransactionalIdAuthorizationFailed",
            "GroupCoordinatorNotFound",
        ];
        library.start(&[&scene.kafka]).fails(json!(["transact"]), &causes);
    });
}

#[test]
#[ignore = "needs Kafka clients"]
fn librdkafka_is_told_that_there_are_only_classic_groups() {
    let scene = Scene::start(&[]);
    let consume = json!(["consume", "t", "g", {"protocol": "consumer"}]);
    Library::Confluent.start(&[&scene.kafka]).fails(consume, &["API version not supported"]);
}

#[test]
#[cfg(feature = "schemas")]
#[ignore = "needs Kafka clients"]
fn each_is_told_that_a_record_does_not_fit_its_schema() {
    let scene = Scene::start(&[]);
    std::fs::write(scene.scratch().join("small.json"), r#"{"type":"integer","maximum":99}"#)
        .unwrap();
    scene.run(&["schema", "add", "small", "small.json"]).ok();
    side_by_side(Library::ALL, |library| {
        let (name, mut client) = (library.name(), library.start(&[&scene.kafka]));
        scene.run(&["topic", "create", &name, "--schema", "small"]).ok();
        client.call(json!(["produce", name, numbered(0..100), {}]));
        client.fails(
            json!(["produce", name, numbered(100..101), {}]),
            &["INVALID_RECORD", "InvalidRecord"],
        );
        assert_eq!(crate::numbers::stored(&scene, &name), Vec::from_iter(0..100));
    });
}
