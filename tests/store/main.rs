//! The real binary with an object store: a directory in the plain suite, and an S3 server with `--ignored`.

mod careless;
mod directory;
#[path = "../harness/mod.rs"]
pub mod harness;
mod promises;
mod s3;

use std::path::Path;

use crate::harness::{Minio, Server};

/// Where a server is to keep its files, and the environment that lets it.
#[derive(Clone)]
struct Place {
    url: String,
    environment: Vec<(&'static str, String)>,
}

impl Place {
    /// The prefix `name` in the bucket of the S3 server at `address`, with dummy keys.
    fn on_s3(address: &str, name: &str) -> Self {
        let environment = Minio::environment(address);
        Self { url: format!("s3://{}/{name}", Minio::BUCKET), environment }
    }

    /// A server for it that has not been started, with an empty data directory.
    fn prepare(&self, flags: &[&str]) -> Server {
        let flags = [&["--store", &self.url], flags].concat();
        let mut server = Server::prepare(Path::new(env!("CARGO_TARGET_TMPDIR")), &flags);
        self.environment.iter().for_each(|(name, value)| server.set_variable(name, value));
        server
    }

    #[track_caller]
    fn start(&self, flags: &[&str]) -> Server {
        let mut server = self.prepare(flags);
        server.restart();
        server
    }

    /// Checks that a start exits with `code`, names `cause`, and leaves its data directory empty.
    #[track_caller]
    fn refuses(&self, flags: &[&str], code: i32, cause: &str) {
        let mut server = self.prepare(flags);
        server.launch().wait().fails(code, cause);
        assert_eq!(server.data().read_dir().map_or(0, Iterator::count), 0);
    }
}
