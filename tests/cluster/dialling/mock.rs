//! Nodes that say what a test tells them to. Each answers `epoch` with its own number.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use strandlog_model::cluster::{Membership, Redirect};
use strandlog_model::{Error, ErrorKind, ShardId};
use strandlog_wire::call::{self, Request, Welcome};
use strandlog_wire::message::{Call, Upload};
use strandlog_wire::{Inbox, Kind, Preamble};

pub const SHARDS: u16 = 16;
pub const LEASE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// What a node does with its connections, old and new.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stance {
    /// It has all shards.
    Serves,
    /// It names this node as their owner, after it has answered all that it has begun.
    Names(usize),
    NoOwner,
    LostEtcd,
    /// It accepts connections, and neither reads nor writes.
    Frozen,
    /// It closes them without a word.
    Dead,
    /// It serves, and is in no cluster.
    Lone,
    WantsTls,
}

pub struct Script {
    pub stances: Vec<Stance>,
    /// The nodes that all name as those of the cluster.
    pub listed: Vec<usize>,
    pub addresses: Vec<String>,
    /// The requests that are left unanswered, by `op`.
    pub ignored: Vec<&'static str>,
    /// While it is set, reads are turned away as by a shard that is closing.
    pub ends_reads: bool,
    /// Each node's `dial`s and `bytes` in the clear, and its requests.
    heard: Vec<(usize, Value)>,
}

/// Its threads end with it.
pub struct Mocks(Arc<Mutex<Script>>);

impl Mocks {
    pub fn start(stances: &[Stance]) -> Self {
        Self::start_with(stances, None)
    }

    pub fn start_with(stances: &[Stance], tls: Option<Arc<ServerConfig>>) -> Self {
        let listeners: Vec<_> =
            stances.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let script = Arc::new(Mutex::new(Script {
            stances: stances.to_vec(),
            listed: (0..stances.len()).collect(),
            addresses: listeners.iter().map(|it| it.local_addr().unwrap().to_string()).collect(),
            ignored: Vec::new(),
            ends_reads: false,
            heard: Vec::new(),
        }));
        for (node, listener) in listeners.into_iter().enumerate() {
            let (actor, tls) = (Actor { node, script: Arc::downgrade(&script) }, tls.clone());
            thread::spawn(move || actor.listen(&listener, tls));
        }
        Self(script)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }

    pub fn address(&self, node: usize) -> String {
        self.script().addresses[node].clone()
    }

    pub fn set(&self, stances: &[Stance]) {
        self.script().stances = stances.to_vec();
    }

    /// What `node` has heard of `op`.
    pub fn heard(&self, node: usize, op: &str) -> Vec<Value> {
        let script = self.script();
        let heard = script.heard.iter().filter(|it| it.0 == node && it.1["op"] == op);
        heard.map(|it| it.1.clone()).collect()
    }

    pub fn count(&self, node: usize, op: &str) -> usize {
        self.heard(node, op).len()
    }
}

impl Script {
    fn nodes(&self) -> Vec<String> {
        self.listed.iter().map(|&node| self.addresses[node].clone()).collect()
    }

    fn membership(&self, node: usize) -> Option<Membership> {
        let (address, nodes) = (self.addresses[node].clone(), self.nodes());
        let membership = Membership { node: address, nodes, lease: LEASE };
        (self.stances[node] != Stance::Lone).then_some(membership)
    }

    /// Why `node` has no shard, if it says so.
    pub fn redirect(&self, node: usize) -> Option<Error> {
        let plain = Redirect { nodes: self.nodes(), lease: Some(LEASE), ..Redirect::default() };
        Some(match self.stances[node] {
            Stance::Names(owner) => {
                let owner = Some(self.addresses[owner].clone());
                Error::elsewhere(Redirect { owner, is_orderly: true, ..plain }, "it is elsewhere")
            }
            Stance::NoOwner => Error::elsewhere(plain, "no node has room for it"),
            Stance::LostEtcd => {
                Error::elsewhere(Redirect { is_stale: true, ..plain }, "etcd is out of reach")
            }
            _ => return None,
        })
    }

    fn answer(&self, node: usize, shard: ShardId, request: &Request) -> Result<Value, Error> {
        Ok(match request {
            Request::Hello { .. } | Request::PeerHello { .. } => json!(Welcome {
                server: "mock".to_owned(),
                identity: self.membership(node).map_or(node.to_string(), |_| "all".to_owned()),
                shards: SHARDS,
                shard,
                credit: 1 << 14,
                window: 1 << 14,
                batch_bytes: None,
                tenant: None,
                role: None,
                cluster: self.membership(node),
            }),
            Request::Nodes {} => json!(self.membership(node)),
            Request::ListTopics { .. } => json!([]),
            Request::Epoch {} => json!(node),
            Request::Peer { question, file, .. } => json!([question, file.len()]),
            Request::Read { .. } => return Err(Error::new(ErrorKind::Unavailable, "it closes")),
            _ => Value::Null,
        })
    }
}

#[derive(Clone)]
struct Actor {
    node: usize,
    script: Weak<Mutex<Script>>,
}

impl Actor {
    fn with<T>(&self, look: impl FnOnce(&mut Script) -> T) -> io::Result<T> {
        let script = self.script.upgrade().ok_or(io::ErrorKind::Interrupted)?;
        Ok(look(&mut script.lock().unwrap()))
    }

    fn note(&self, what: Value) -> io::Result<()> {
        self.with(|script| script.heard.push((self.node, what)))
    }

    fn listen(&self, listener: &TcpListener, tls: Option<Arc<ServerConfig>>) {
        listener.set_nonblocking(true).unwrap();
        while self.with(|_| ()).is_ok() {
            let Ok((socket, _)) = listener.accept() else {
                thread::sleep(POLL);
                continue;
            };
            socket.set_read_timeout(Some(POLL)).unwrap();
            socket.set_nodelay(true).unwrap();
            let (actor, tls) = (self.clone(), tls.clone());
            thread::spawn(move || match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
                Some(tls) => actor.serve(&mut StreamOwned::<_, TcpStream>::new(tls, socket)),
                None => actor.serve(&mut &socket),
            });
        }
    }

    /// Its stance, once that lets it act.
    fn stance(&self) -> io::Result<Stance> {
        loop {
            match self.with(|script| script.stances[self.node])? {
                Stance::Frozen => thread::sleep(POLL),
                Stance::Dead => return Err(io::ErrorKind::ConnectionReset.into()),
                stance => return Ok(stance),
            }
        }
    }

    /// Reads what has come, which may be nothing.
    fn read(&self, socket: &mut impl Read, space: &mut [u8]) -> io::Result<usize> {
        self.stance()?;
        match socket.read(space) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            read => read,
        }
    }

    fn serve(&self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        self.note(json!({ "op": "dial" }))?;
        let (mut bytes, mut len) = ([0; Preamble::BYTES], 0);
        while len < bytes.len() {
            len += self.read(socket, &mut bytes[len..])?;
        }
        let shard = Preamble::decode(&bytes).unwrap().unwrap().shard;
        let needs_tls = self.stance()? == Stance::WantsTls;
        socket.write_all(&Preamble { needs_tls, ..Preamble::new(shard) }.encode())?;
        if !needs_tls {
            self.converse(socket, shard)?;
        }
        // Closing with bytes unread would reset the connection.
        loop {
            match self.read(socket, &mut [0; 4096]) {
                Ok(len) if len > 0 && needs_tls => self.note(json!({ "op": "bytes" }))?,
                Ok(_) => {}
                Err(_) => return self.note(json!({ "op": "end" })),
            }
        }
    }

    fn converse(&self, socket: &mut (impl Read + Write), shard: ShardId) -> io::Result<()> {
        let (mut inbox, mut waiting) = (Inbox::new(), Vec::new());
        inbox.allow_peer_uploads();
        loop {
            let (len, mut out) = (self.read(socket, inbox.space(1 << 16))?, Vec::new());
            inbox.filled(len);
            self.stance()?;
            if let Some(error) = self.with(|script| script.redirect(self.node))? {
                call::put_failed(&mut out, 0, 0, &error);
                return socket.write_all(&out);
            }
            while let Some(frame) = inbox.next_frame().unwrap() {
                let request = match frame.kind {
                    Kind::Call => call::parse_request(&frame.open::<Call>().unwrap().json),
                    Kind::Upload => {
                        let upload = frame.open::<Upload>().unwrap();
                        call::parse_upload(&upload.json, &upload.file)
                    }
                    _ => continue,
                };
                let mut heard = json!(request.as_ref().unwrap());
                heard["shard"] = shard.0.into();
                self.note(heard)?;
                waiting.push((frame.id, request.unwrap()));
            }
            self.with(|script| {
                // Its stance may have changed since it looked.
                let has_left = script.redirect(self.node).is_some();
                let is_due = |(_, request): &mut (u64, Request)| match request {
                    _ if has_left => false,
                    Request::Read { .. } => script.ends_reads,
                    _ => !script.ignored.iter().any(|op| json!(request)["op"] == *op),
                };
                for (id, request) in waiting.extract_if(.., is_due) {
                    match script.answer(self.node, shard, &request) {
                        Ok(reply) => call::put_reply(&mut out, id, &reply),
                        Err(error) => call::put_failed(&mut out, id, 0, &error),
                    }
                }
            })?;
            socket.write_all(&out)?;
        }
    }
}
