//! What a fleet is to be made of.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Fleet;
use crate::harness::{Etcd, Minio};

/// Small and quick, unless a test says otherwise. The lease outlasts the stalls of a busy machine.
const DEFAULTS: [[&str; 2]; 3] = [["--shards", "6"], ["--lease", "6s"], ["--memory", "192MiB"]];

/// By default three nodes, six shards, a lease of 6 s, and a directory as the store.
#[must_use]
#[derive(Clone, Default)]
pub struct Plan {
    nodes: Option<usize>,
    s3: bool,
    tls: bool,
    pub(super) http: bool,
    pub(super) kafka: bool,
    pub(super) flags: Vec<String>,
}

impl Plan {
    /// This many nodes, which may be none.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: Some(count), ..self }
    }

    /// MinIO as the store.
    pub fn s3(self) -> Self {
        Self { s3: true, ..self }
    }

    /// TLS, with one certificate for all nodes from an authority of its own.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// An HTTP gateway on each node.
    pub fn http(self) -> Self {
        Self { http: true, ..self }
    }

    /// A Kafka gateway on each node.
    pub fn kafka(self) -> Self {
        Self { kafka: true, ..self }
    }

    /// More flags for each node's `serve`. They replace defaults of the same name.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Starts the services and all nodes at once, and waits until the shards are spread.
    #[track_caller]
    pub fn start(self) -> Fleet {
        let mut fleet = self.prepare();
        fleet.nodes.iter_mut().for_each(|node| _ = node.launch());
        fleet.nodes.iter_mut().for_each(|node| node.wait_until_ready());
        if !fleet.nodes.is_empty() {
            fleet.settle();
        }
        fleet
    }

    /// Starts the services, but none of the nodes.
    pub fn prepare(mut self) -> Fleet {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = |name| scratch.path().join(name).to_str().unwrap().to_owned();
        let (etcd, minio) = std::thread::scope(|scope| {
            let minio = scope.spawn(|| self.s3.then(Minio::start));
            (Etcd::start(), minio.join().unwrap())
        });
        let store = if self.s3 {
            format!("s3://{}/cluster", Minio::BUCKET)
        } else {
            std::fs::create_dir(path("store")).unwrap();
            format!("file://{}", path("store"))
        };
        for flag in DEFAULTS.into_iter().chain([["--store", store.as_str()]]) {
            if !self.flags.iter().any(|given| given == flag[0]) {
                self = self.flags(&flag);
            }
        }
        if self.tls {
            let flags =
                [("--tls-ca", "ca.pem"), ("--tls-cert", "cert.pem"), ("--tls-key", "key.pem")];
            for ((flag, name), text) in flags.into_iter().zip(certificates()) {
                std::fs::write(path(name), text).unwrap();
                self = self.flags(&[flag, &path(name)]);
            }
        }
        let count = self.nodes.unwrap_or(3);
        let mut fleet = Fleet { nodes: Vec::new(), etcd, minio, plan: self, store, scratch };
        (0..count).for_each(|_| _ = fleet.prepare_node());
        fleet
    }
}

/// An authority, a certificate from it for loopback, and that one's key.
fn certificates() -> [String; 3] {
    let mut params = CertificateParams::new(["ca".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "an authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority);
    [authority.pem(), leaf.unwrap().pem(), key.serialize_pem()]
}
