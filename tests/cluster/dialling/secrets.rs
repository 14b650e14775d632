//! Who is shown a token or the peers' secret, once a redirect has been followed.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use strandlog_client::{ClientBuilder, ErrorKind, Token};
use strandlog_model::TenantId;
use strandlog_wire::tls;

use super::mock::Mocks;
use super::mock::Stance::*;
use super::{patient, server_of};
use crate::fleet::block_on;
use crate::harness::wait_until;

fn peer(tenant: Option<u32>) -> ClientBuilder {
    patient().peer(Token::new("secret"), tenant.map(TenantId))
}

#[test]
fn no_secret_goes_in_the_clear_to_a_node_that_wants_tls() {
    for builder in [patient().token("token"), peer(Some(1))] {
        let mocks = Mocks::start(&[Names(1), WantsTls]);
        let error = block_on(builder.connect(mocks.address(0))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        wait_until("the client has closed", || mocks.count(1, "end") > 0);
        assert_eq!(mocks.count(1, "bytes"), 0);
    }
}

#[test]
fn a_certificate_must_name_the_address_that_a_redirect_gives() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(tls::provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let mocks = Mocks::start_with(&[Names(1), Serves], Some(Arc::new(config)));
    let connect = || block_on(patient().tls_ca(own.cert.pem()).connect(mocks.address(0)));
    assert_eq!(server_of(&connect().unwrap(), 0), 1);

    let alias = mocks.address(1).replace("127.0.0.1", "localhost");
    mocks.script().addresses[1].clone_from(&alias);
    let error = connect().unwrap_err();
    assert!(error.message().contains(&alias) && error.message().contains("not valid"), "{error}");
    assert_eq!(mocks.count(1, "hello"), 1);
}

#[test]
fn a_door_that_redirects_is_followed_and_a_node_vouches_only_for_a_tenant() {
    for (builder, op, field, shown) in [
        (peer(Some(7)), "peer_hello", "tenant", json!(7)),
        (peer(None).token("token"), "hello", "token", json!("token")),
        (peer(None), "hello", "token", json!(null)),
    ] {
        let mocks = Mocks::start(&[Names(1), Serves]);
        let redirect = mocks.script().redirect(0).unwrap();
        let client = block_on(builder.connect_through(move |_| Err(redirect.clone()))).unwrap();
        assert_eq!(server_of(&client, 0), 1);
        assert_eq!(mocks.heard(1, op)[0][field], shown);
    }
    let mocks = Mocks::start(&[Serves]);
    block_on(peer(None).lobby(mocks.address(0))).unwrap();
    assert_eq!(mocks.heard(0, "peer_hello")[0]["secret"], "secret");
}
