//! A server with an HTTP port.

use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde_json::Value;

pub use crate::exchange::*;
use crate::harness::{Server, wait_until};

/// `strandlog serve --http`. After a restart it has another port.
pub struct Web {
    server: Server,
    document: OnceLock<Value>,
}

impl Web {
    /// Starts it with more `flags`, and waits until it is ready.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        let mut web = Self::prepare(flags);
        web.restart();
        web
    }

    /// One that has not been started.
    pub fn prepare(flags: &[&str]) -> Self {
        let flags = [&["--http", "127.0.0.1:0"], flags].concat();
        let server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &flags);
        Self { server, document: OnceLock::new() }
    }

    /// Like `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        let find = || Some(self.log().split_once("url=http")?.1.split_once('\n')?.0.to_owned());
        wait_until("it has logged its port", || find().is_some());
        format!("http{}", find().unwrap())
    }

    /// Like `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        self.url().split_once("://").unwrap().1.to_owned()
    }

    /// A socket on which nothing has been said.
    pub fn connect(&self) -> TcpStream {
        connect(&self.host())
    }

    /// Its OpenAPI document.
    pub fn document(&self) -> &Value {
        self.document.get_or_init(|| self.get("/openapi.json").open().rest().ok())
    }

    /// A request for `target`, which is sent as it is written.
    pub fn request(&self, method: &str, target: &str) -> Request<'_> {
        Request::new(self, method, target)
    }

    /// A `GET`.
    pub fn get(&self, target: &str) -> Request<'_> {
        self.request("GET", target)
    }

    /// A `POST`.
    pub fn post(&self, target: &str) -> Request<'_> {
        self.request("POST", target)
    }

    /// Makes a token of `tenant` with these flags.
    pub fn token(&self, tenant: &str, flags: &[&str]) -> String {
        let made = self.json(&[&["token", "create", tenant], flags].concat());
        made[0]["token"].as_str().unwrap().to_owned()
    }
}

impl Deref for Web {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Web {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl Site for Web {
    fn host(&self) -> String {
        self.host()
    }

    fn document(&self) -> &Value {
        self.document()
    }
}
