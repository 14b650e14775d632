//! Stands between clients and the gateway. It sees their batches, and can swallow an answer.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::Decodable;

use crate::scene::Scene;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// The head of a batch that a client has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub partition: i32,
    pub codec: &'static str,
    /// The producer's id and epoch, and the sequence; `None` unless it is idempotent.
    pub identity: Option<Vec<u8>>,
}

#[derive(Default)]
struct Seen {
    batches: HashMap<String, Vec<Batch>>,
    swallows: bool,
    swallowed: Vec<Batch>,
}

pub struct Proxy {
    pub address: String,
    seen: Arc<Mutex<Seen>>,
}

impl Proxy {
    /// Starts a server that tells clients to come through the proxy.
    pub fn start() -> (Self, Scene) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { address: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let scene = Scene::start(&["--kafka-advertise", &proxy.address]);
        let (gateway, seen) = (scene.kafka.clone(), proxy.seen.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                _ = TcpStream::connect(&gateway)
                    .and_then(|server| link(client, server, seen.clone()));
            }
        });
        (proxy, scene)
    }

    pub fn batches(&self, topic: &str) -> Vec<Batch> {
        self.seen.lock().unwrap().batches.get(topic).cloned().unwrap_or_default()
    }

    pub fn codecs(&self, topic: &str) -> BTreeSet<&'static str> {
        self.batches(topic).iter().map(|it| it.codec).collect()
    }

    /// While this is on, no answer to a produce request gets through.
    pub fn swallow(&self, on: bool) {
        self.seen.lock().unwrap().swallows = on;
    }

    /// The batches whose answers it has kept from their client.
    pub fn swallowed(&self) -> Vec<Batch> {
        self.seen.lock().unwrap().swallowed.clone()
    }
}

fn link(client: TcpStream, server: TcpStream, seen: Arc<Mutex<Seen>>) -> io::Result<()> {
    let unanswered = Arc::new(Mutex::new(HashMap::new()));
    let (asked, shared) = (unanswered.clone(), seen.clone());
    pump(client.try_clone()?, server.try_clone()?, move |request| {
        for (topic, batch) in batches_of(request.clone()) {
            shared.lock().unwrap().batches.entry(topic).or_default().push(batch.clone());
            asked.lock().unwrap().entry(request.slice(4..8)).or_insert(Vec::new()).push(batch);
        }
        true
    });
    let mut is_mute = false;
    pump(server, client, move |answer| {
        let mut seen = seen.lock().unwrap();
        if let Some(batches) =
            unanswered.lock().unwrap().remove(&answer[..4]).filter(|_| seen.swallows)
        {
            seen.swallowed.extend(batches);
            is_mute = true;
        }
        !is_mute
    });
    Ok(())
}

/// Copies the frames that `passes`, until either side closes.
fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    mut passes: impl FnMut(&Bytes) -> bool + Send + 'static,
) {
    thread::spawn(move || {
        let mut copy = || {
            let mut size = [0; 4];
            from.read_exact(&mut size)?;
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            from.read_exact(&mut frame)?;
            let frame = Bytes::from(frame);
            if passes(&frame) { to.write_all(&[&size, &*frame].concat()) } else { Ok(()) }
        };
        while copy().is_ok() {}
        _ = [from, to].map(|socket| socket.shutdown(Shutdown::Both));
    });
}

fn batches_of(mut request: Bytes) -> Vec<(String, Batch)> {
    let [key, version] = [0, 2].map(|at| i16::from_be_bytes([request[at], request[at + 1]]));
    if key != ApiKey::Produce as i16 {
        return Vec::new();
    }
    RequestHeader::decode(&mut request, ApiKey::Produce.request_header_version(version)).unwrap();
    let mut batches = Vec::new();
    for topic in ProduceRequest::decode(&mut request, version).unwrap().topic_data {
        for partition in topic.partition_data {
            let head = partition.records.unwrap();
            assert_eq!(head[16], 2, "a stock client has fallen back to an old format");
            let identity = (head[43] < 0x80).then(|| head[43..57].to_vec());
            let batch = Batch {
                partition: partition.index,
                codec: CODECS[usize::from(head[22] & 7)],
                identity,
            };
            batches.push((topic.name.to_string(), batch));
        }
    }
    batches
}
