//! A client that sends exactly the bytes it is told to.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde::de::DeserializeOwned;
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{Error, ShardId, Token, TopicInfo};
use strandlog_wire::call::{self, Request, Welcome};
use strandlog_wire::message::{Append, Appended, Failed, Grant, Reply, Want};
use strandlog_wire::{Inbox, Kind, Message, Preamble, encode};

use crate::harness::{PATIENCE, Server};

#[derive(Debug, PartialEq)]
pub enum Answer {
    Reply(Vec<u8>),
    Failed(Error),
    Appended(Vec<Outcome>),
    Grant(u32),
    Other(Kind),
    Closed,
}

pub struct Peer {
    pub socket: TcpStream,
    /// Every byte that has come since the preamble.
    pub heard: Vec<u8>,
    inbox: Inbox,
}

pub fn connect(server: &Server) -> TcpStream {
    let socket = TcpStream::connect(server.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn batch(key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut records = Vec::new();
    Item::encode(
        Terms::default(),
        &Body { key, value: Some(value), ..Body::default() },
        &mut records,
    );
    records
}

impl Peer {
    /// Connected, with the preambles exchanged.
    pub fn with_preamble(server: &Server, preamble: Preamble) -> Self {
        let mut socket = connect(server);
        socket.write_all(&preamble.encode()).unwrap();
        socket.read_exact(&mut [0; Preamble::BYTES]).unwrap();
        Self { socket, heard: Vec::new(), inbox: Inbox::new() }
    }

    /// Connected to shard 0, and welcomed.
    pub fn greeted(server: &Server) -> Self {
        Self::with_token(server, None)
    }

    /// The same, as the holder of `token`.
    pub fn with_token(server: &Server, token: Option<&str>) -> Self {
        Self::at(server, ShardId(0), token)
    }

    /// The same for any shard, or for the lobby.
    pub fn at(server: &Server, shard: ShardId, token: Option<&str>) -> Self {
        let mut peer = Self::with_preamble(server, Preamble::new(shard));
        peer.call::<Welcome>(&Request::Hello {
            client: "test".into(),
            token: token.map(Token::new),
        });
        peer
    }

    pub fn send<M: Message>(&mut self, id: u64, message: &M) {
        let mut bytes = Vec::new();
        encode(&mut bytes, id, message);
        self.socket.write_all(&bytes).unwrap();
    }

    pub fn ask(&mut self, request: &Request) -> Answer {
        let mut bytes = Vec::new();
        call::put_call(&mut bytes, 1, request);
        self.socket.write_all(&bytes).unwrap();
        self.answer()
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> T {
        match self.ask(request) {
            Answer::Reply(json) => call::parse_reply(&json).unwrap(),
            other => panic!("{request:?} got {other:?}"),
        }
    }

    pub fn topic(&mut self, name: &str) -> u32 {
        self.call::<TopicInfo>(&Request::UseTopic { name: name.into() }).id.0
    }

    /// Sends a batch as the producer whose id is all `producer`.
    pub fn append(
        &mut self,
        (producer, number, seen): (u8, u64, u64),
        topic: u32,
        records: &[u8],
    ) -> Answer {
        self.send(
            number,
            &Append { producer: [producer; 16], number, seen, topic, records, ..Append::default() },
        );
        self.answer()
    }

    pub fn ask_for(&mut self, need: u32) {
        self.send(1, &Want { need, spare: 0 });
    }

    pub fn answer(&mut self) -> Answer {
        loop {
            if let Some(frame) = self.inbox.next_frame().unwrap() {
                return match frame.kind {
                    Kind::Reply => Answer::Reply(frame.open::<Reply>().unwrap().json.to_vec()),
                    Kind::Failed => Answer::Failed(frame.open::<Failed>().unwrap().error()),
                    Kind::Grant => Answer::Grant(frame.open::<Grant>().unwrap().credit.into()),
                    Kind::Appended => {
                        let mut outcomes = Reader::new(&frame.open::<Appended>().unwrap().outcomes);
                        Answer::Appended(
                            std::iter::from_fn(|| Outcome::decode(&mut outcomes).ok()).collect(),
                        )
                    }
                    other => Answer::Other(other),
                };
            }
            let space = self.inbox.space(1 << 16);
            match self.socket.read(space).unwrap() {
                0 => return Answer::Closed,
                len => {
                    self.heard.extend_from_slice(&space[..len]);
                    self.inbox.filled(len);
                }
            }
        }
    }
}

impl Answer {
    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(
            matches!(&self, Self::Failed(error) if error.message().contains(cause)),
            "{self:?} lacks {cause:?}"
        );
    }
}
