//! A server with a Kafka port.

use std::ops::Deref;

use crate::harness::Server;
use crate::peer::Peer;

/// The binary with `--kafka`. It also stands for its [`Server`].
pub struct Scene {
    /// It keeps its Kafka port through restarts.
    pub server: Server,
    /// The gateway's address, as `127.0.0.1:PORT`.
    pub kafka: String,
}

impl Scene {
    /// Starts a server with `flags`, and two shards unless they say otherwise.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::of(Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), flags))
    }

    /// Starts a server that has been prepared.
    #[track_caller]
    pub fn of(mut server: Server) -> Self {
        let kafka = server.reserve_port();
        server.set_variable("STRANDLOG_KAFKA", &kafka);
        server.restart();
        Self { server, kafka }
    }

    /// Starts it again on the same ports and data, after stopping it if it runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.server.restart();
    }

    /// A new connection, which has not signed in.
    #[track_caller]
    pub fn peer(&self) -> Peer {
        Peer::connect(&self.kafka)
    }

    /// A new connection that has signed in with `token`.
    #[track_caller]
    pub fn peer_with(&self, token: &str) -> Peer {
        let mut peer = self.peer();
        assert_eq!(peer.sign_in(token), 0, "the token is refused");
        peer
    }

    /// Runs `token create` with `args`, and gives the id and the token.
    #[track_caller]
    pub fn token(&self, args: &[&str]) -> (String, String) {
        let made = self.json(&[&["token", "create"], args].concat()).remove(0);
        (made["id"].as_str().unwrap().to_owned(), made["token"].as_str().unwrap().to_owned())
    }
}

impl Deref for Scene {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
