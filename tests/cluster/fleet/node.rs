//! One node: a [`Server`] with lines of its own to etcd and the store.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use rustix::process::Signal;

use super::Proxy;
use crate::harness::{Minio, Server, wait_until};

/// A server on a port that it keeps across restarts.
pub struct Node {
    server: Server,
    etcd: Proxy,
    store: Option<Proxy>,
    http: Option<String>,
    kafka: Option<String>,
}

impl Node {
    /// One that has not been started. `flags` has all but `--etcd` and the addresses.
    pub(super) fn prepare(flags: &[&str], etcd: &str, s3: Option<&str>) -> Self {
        let mut server = Server::prepare(Path::new(env!("CARGO_TARGET_TMPDIR")), flags);
        let (etcd, store) = (Proxy::to(etcd), s3.map(Proxy::to));
        for (name, value) in store.iter().flat_map(|store| Minio::environment(store.address())) {
            server.set_variable(name, &value);
        }
        let url = format!("http://{}", etcd.address());
        let mut node = Self { server, etcd, store, http: None, kafka: None };
        node.set_flag("--etcd", &url);
        node
    }

    /// Gives the flag `name` this value, from the next start on.
    pub fn set_flag(&mut self, name: &str, value: &str) {
        self.remove_flag(name);
        self.flags().extend([name.to_owned(), value.to_owned()]);
    }

    /// Takes away the flag `name` and its value, from the next start on.
    pub fn remove_flag(&mut self, name: &str) {
        if let Some(at) = self.flags().iter().position(|flag| flag == name) {
            self.flags().drain(at..at + 2);
        }
    }

    pub(super) fn serve_http(&mut self) {
        let address = self.reserve_port();
        self.set_flag("--http", &address);
        self.http = Some(address);
    }

    pub(super) fn serve_kafka(&mut self) {
        let address = self.reserve_port();
        self.set_flag("--kafka", &address);
        self.kafka = Some(address);
    }

    /// The address of its HTTP gateway.
    #[track_caller]
    pub fn http(&self) -> &str {
        self.http.as_deref().expect("the plan has HTTP")
    }

    /// The address of its Kafka gateway.
    #[track_caller]
    pub fn kafka(&self) -> &str {
        self.kafka.as_deref().expect("the plan has Kafka")
    }

    /// Its line to etcd.
    pub fn etcd(&self) -> &Proxy {
        &self.etcd
    }

    /// Its line to the S3 server.
    #[track_caller]
    pub fn store(&self) -> &Proxy {
        self.store.as_ref().expect("the plan has S3")
    }

    /// Kills it if it runs, and deletes its data directory.
    #[track_caller]
    pub fn wipe(&mut self) {
        if self.is_running() {
            self.kill();
        }
        std::fs::remove_dir_all(self.data()).unwrap();
    }

    /// Stops all its threads, and leaves its sockets open.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the node is frozen", || self.is_frozen());
    }

    /// Lets it go on after [`Node::freeze`].
    #[track_caller]
    pub fn resume(&self) {
        self.signal(Signal::CONT);
        wait_until("the node runs", || !self.is_frozen());
    }

    /// Whether it runs, is not frozen, and has both its lines.
    pub fn is_sound(&self) -> bool {
        let is_cut = self.etcd.is_cut() || self.store.as_ref().is_some_and(Proxy::is_cut);
        self.is_running() && !self.is_frozen() && !is_cut
    }

    /// Whether its process has ended without the test's doing.
    pub fn has_died(&self) -> bool {
        self.is_running() && self.is_in_state('Z')
    }

    fn is_frozen(&self) -> bool {
        self.is_in_state('T')
    }

    fn is_in_state(&self, state: char) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid()));
        stat.is_ok_and(|stat| stat.contains(&format!(") {state} ")))
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
