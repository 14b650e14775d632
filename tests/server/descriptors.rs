//! Sockets cannot take the file descriptors that the shards need, and a lack of them passes.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use strandlog_client::{Client, ErrorKind, NewRecord, Result};
use strandlog_model::ShardId;
use strandlog_wire::Preamble;
use strandlog_wire::call::Request;

use crate::harness::{PATIENCE, Server, wait_until};
use crate::peer::{Answer, Peer, connect};

const FLAGS: [&str; 6] = ["--shards", "1", "--memory", "16MiB", "--segment-size", "1MB"];
const LIMIT: u32 = 96;
/// A segment holds one of these.
const VALUE: usize = 400_000;

fn limited() -> Server {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &FLAGS);
    server.limit_open_files(LIMIT);
    server.restart();
    server
}

async fn client(server: &Server) -> Client {
    let builder = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    builder.connect(server.address()).await.unwrap()
}

async fn append(client: &Client) -> Result<u64> {
    Ok(client.send(NewRecord::new("t/k").value(vec![7; VALUE])).await?.version.0)
}

async fn count(client: &Client) -> Result<u64> {
    let (mut reader, mut count) = (client.read("t/k").await?, 0);
    while let Some(record) = reader.next().await? {
        count += 1;
        assert_eq!((record.version().0, record.value().unwrap().len()), (count, VALUE));
    }
    Ok(count)
}

#[tokio::test]
async fn connections_leave_a_shard_the_files_that_it_needs() {
    let server = limited();
    let client = client(&server).await;
    let (hello, mut crowd) = (Request::Hello { client: "idle".into(), token: None }, Vec::new());
    loop {
        let mut peer = Peer::with_preamble(&server, Preamble::new(ShardId(0)));
        match peer.ask(&hello) {
            Answer::Reply(_) => crowd.push(peer),
            refusal => break refusal.fails_with("limit of 96 open files"),
        }
    }
    let _silent: Vec<_> = (0..LIMIT).map(|_| connect(&server)).collect();

    // There come to be more segments than the process may have files.
    for version in 1..=LIMIT.into() {
        assert_eq!(append(&client).await, Ok(version));
    }
    assert_eq!(count(&client).await, Ok(LIMIT.into()));
    client.delete_topic("t").await.unwrap();
    server.wait_for_rest();
    assert!(!server.log().contains("open files"), "{}", server.log());
    drop(crowd);
    wait_until("a new client gets in", || server.run(&["append", "t/k", "v"]).code == Some(0));
}

#[test]
fn silent_sockets_do_not_keep_a_new_client_out() {
    let server = limited();
    let _silent: Vec<_> = (0..5 * LIMIT).map(|_| connect(&server)).collect();
    server.run(&["append", "t/k", "v"]).ok();
    assert!(!server.log().contains("cannot accept"), "{}", server.log());
}

#[tokio::test]
async fn a_process_with_no_descriptor_left_serves_what_it_can_and_recovers() {
    let server = Server::start_with(&FLAGS);
    let client = client(&server).await;
    for _ in 0..6 {
        append(&client).await.unwrap();
    }
    let (pid, maximum) = (Pid::from_raw(server.pid() as i32), getrlimit(Resource::Nofile).maximum);
    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), maximum }).unwrap();

    let waiting = connect(&server);
    wait_until("it finds no descriptor", || server.log().contains("cannot accept connections"));
    server.wait_for_rest();
    client.append("other/k", "fits the open segment").await.unwrap();
    for refusal in [append(&client).await.unwrap_err(), count(&client).await.unwrap_err()] {
        assert_eq!(refusal.kind(), ErrorKind::Failed, "{refusal}");
        assert!(refusal.message().contains("Too many open files"), "{refusal}");
    }

    prlimit(pid, Resource::Nofile, before).unwrap();
    assert_eq!((append(&client).await, count(&client).await), (Ok(7), Ok(7)));
    drop(waiting);
    server.run(&["append", "t/new", "v"]).ok();
}
