//! A real etcd of one member, whose binary `ETCD_SERVER` names.

use std::process::Command;

use tempfile::TempDir;

use super::{Port, Running, answers, wait_until};

/// etcd on loopback. Dropping it kills the process and removes its files.
pub struct Etcd {
    process: Option<Running>,
    clients: Port,
    peers: Port,
    data: TempDir,
}

impl Etcd {
    /// Starts an empty one.
    pub fn start() -> Self {
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (clients, peers) = (Port::reserve(), Port::reserve());
        let mut etcd = Self { process: None, clients, peers, data };
        etcd.restart();
        etcd
    }

    /// Ends it with `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it and deletes all that it knows.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.data.path().join("etcd")).unwrap();
    }

    /// Starts it again on the same ports and data, after killing it if it runs.
    pub fn restart(&mut self) {
        self.kill();
        let (clients, peers) = (self.url(), format!("http://{}", self.peers.address()));
        let binary = std::env::var("ETCD_SERVER").expect("ETCD_SERVER names etcd's binary");
        let mut serve = Command::new(binary);
        // It takes settings and a proxy from its environment.
        serve.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        serve.args(["--name", "only", "--data-dir"]).arg(self.data.path().join("etcd"));
        serve.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        serve.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        serve.args(["--initial-cluster", &format!("only={peers}")]);
        // A lone member waits out an election before it serves.
        serve.args(["--heartbeat-interval", "20", "--election-timeout", "200"]);
        self.process = Some(Running::start(serve));
        wait_until("etcd is ready", || answers(&format!("{clients}/health"), &[]));
    }

    /// Raises or ends its alarm for a lack of space, under which it refuses puts.
    pub fn set_full(&self, is_full: bool) {
        let action = if is_full { "ACTIVATE" } else { "DEACTIVATE" };
        let alarm = format!(r#"{{"action":"{action}","memberID":1,"alarm":"NOSPACE"}}"#);
        assert!(answers(&(self.url() + "/v3/maintenance/alarm"), &["--data", &alarm]));
    }

    /// Where its clients reach it, as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        self.clients.address()
    }

    /// The same as a URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}
