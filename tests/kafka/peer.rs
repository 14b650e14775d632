//! A Kafka client that sends exactly what a test says.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::{
    RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::harness::PATIENCE;

/// One connection. It checks that answers come in order, and are decoded to their last byte.
pub struct Peer {
    /// For bytes that are no request.
    pub socket: TcpStream,
    sent: i32,
    unanswered: VecDeque<i32>,
}

/// A string as requests hold it.
pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// A topic's name as requests hold it.
pub fn topic(name: &str) -> TopicName {
    TopicName(text(name))
}

/// All of a request that comes after its size.
pub fn encode<R: Request>(version: i16, correlation: i32, request: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(text("test")));
    let mut bytes = Vec::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// `bytes` with their size in front.
pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

impl Peer {
    /// Connects to a gateway.
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
        Self { socket, sent: 0, unanswered: VecDeque::new() }
    }

    /// Sends `request` and waits for its answer.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    /// Sends `request`, whose answer is left for [`Peer::receive`].
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.tell(version, request);
        self.unanswered.push_back(self.sent);
    }

    /// Sends a request that has no answer.
    #[track_caller]
    pub fn tell<R: Request>(&mut self, version: i16, request: &R) {
        self.sent += 1;
        self.send_frame(&encode(version, self.sent, request));
    }

    /// Waits for the answer to the oldest request, which was an `R`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut bytes = self.receive_frame().expect("the connection is closed");
        let header = ResponseHeader::decode(&mut bytes, R::Response::header_version(version));
        assert_eq!(Some(header.unwrap().correlation_id), self.unanswered.pop_front());
        let response = R::Response::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "{} bytes follow the answer", bytes.len());
        response
    }

    /// Sends `bytes` with their size in front.
    #[track_caller]
    pub fn send_frame(&mut self, bytes: &[u8]) {
        self.socket.write_all(&framed(bytes)).unwrap();
    }

    /// The next frame without its size, or `None` if the gateway has closed the connection.
    #[track_caller]
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        let mut size = [0; 4];
        match self.socket.read_exact(&mut size).map_err(|error| error.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            read => read.expect("the gateway hangs"),
        }
        let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut bytes).unwrap();
        Some(bytes.into())
    }

    /// Waits for what comes next, and says whether that is the connection's end.
    #[track_caller]
    pub fn is_closed(&mut self) -> bool {
        self.receive_frame().is_none()
    }

    /// Signs in with SASL/PLAIN, and gives the error code.
    #[track_caller]
    pub fn sign_in(&mut self, token: &str) -> i16 {
        let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        assert_eq!(self.call(1, &handshake).error_code, 0);
        let message = format!("\0anybody\0{token}");
        self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into())).error_code
    }
}
