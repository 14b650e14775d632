//! The first connection fails at once and says why; later ones are retried.

use strandlog_client::{Client, Error, ErrorKind};
use strandlog_wire::Preamble;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};

use crate::harness::Server;
use crate::proxy::Proxy;
use crate::scene::*;

/// A port that is this test's, and on which nothing listens.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

/// The error of connecting to a peer that says `greeting` and nothing else.
async fn meet(greeting: &[u8], builder: strandlog_client::ClientBuilder) -> Error {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let peer = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(greeting).await.unwrap();
        socket
    };
    let (_socket, outcome) = soon(async { tokio::join!(peer, builder.connect(&address)) }).await;
    let error = outcome.unwrap_err();
    assert!(error.message().contains(&address), "{error}");
    error
}

#[tokio::test]
async fn an_unreachable_server_is_named_with_the_fix() {
    let (_port, address) = closed_port();
    let error = Client::connect(&address).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.message().contains(&address) && error.message().contains("strandlog serve"));
    assert_eq!(kind(Client::connect("127.0.0.1:port").await), ErrorKind::BadInput);
}

#[tokio::test]
async fn a_stranger_a_newer_server_and_a_mute_peer_are_told_apart() {
    let patient = || Client::builder().connect_timeout(HOUR);
    let error = meet(b"HTTP/1.1 400 Bad Request\r\n\r\n", patient()).await;
    assert!(error.message().contains("does not speak Strandlog"), "{error}");

    let newer = Preamble { oldest: 90, newest: 99, ..Preamble::new(0.into()) };
    assert_eq!(meet(&newer.encode(), patient()).await.kind(), ErrorKind::Unsupported);

    let garbage = [&Preamble::new(0.into()).encode()[..], &[0xff; 16]].concat();
    assert_eq!(meet(&garbage, patient()).await.kind(), ErrorKind::Protocol);

    let error = meet(b"", Client::builder().connect_timeout(200 * MS)).await;
    assert!(error.message().contains("did not answer"), "{error}");
}

#[tokio::test]
async fn the_first_address_that_answers_is_used_and_shards_connect_when_needed() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let (_port, closed) = closed_port();
    let client = connect(&format!("{closed}, {}", proxy.address)).await;
    client.ping().await.unwrap();
    assert_eq!((client.shards(), proxy.connections()), (2, 1));
    client.stats().await.unwrap();
    assert_eq!(proxy.connections(), 2);
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let builder = Client::builder().silence_timeout(1000 * MS);
    let client = builder.connect(&proxy.address).await.unwrap();
    append(&client, "t/a").await;
    proxy.freeze();
    assert_eq!(soon(client.append("t/a", "")).await.unwrap().version.0, 2);
}

#[tokio::test]
async fn another_data_directory_at_the_same_address_is_an_error() {
    let (mut server, client) = start().await;
    let mut follower = client.read("t/**").follow().await.unwrap();
    append(&client, "t/a").await;
    take(&mut follower, 1).await;
    server.stop();
    std::fs::remove_dir_all(server.data()).unwrap();
    server.restart();

    let error = soon(client.append("t/a", "")).await.unwrap_err();
    assert!(error.message().contains("another data directory"), "{error}");
    let error = soon(follower.next()).await.unwrap_err();
    assert!(error.message().contains("another data directory"), "{error}");
    assert_eq!(connect(server.address()).await.count_keys("t/**").await, Ok(0));
}

#[test]
fn a_client_that_outlives_its_runtime_fails_instead_of_hanging() {
    let server = Server::start();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = runtime().block_on(async {
        let client = connect(server.address()).await;
        append(&client, "t/a").await;
        client
    });
    runtime().block_on(async {
        assert!(soon(client.append("t/a", "")).await.unwrap_err().message().contains("shut down"));
        assert!(soon(client.stats()).await.unwrap_err().message().contains("shut down"));
    });
}
