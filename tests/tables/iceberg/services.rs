//! SeaweedFS with its REST catalog on loopback, and servers that reach an S3 server.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Minio, Port, Running, Server, run, wait_until};

/// It has the table bucket `warehouse`, and takes the keys of [`Minio`].
pub struct Seaweed {
    _process: Running,
    _ports: [Port; 9],
    _data: TempDir,
    /// The address of its S3 server.
    pub s3: String,
    /// The URL of its catalog.
    pub catalog: String,
}

fn weed() -> Command {
    let mut command = Command::new(std::env::var("WEED").expect("WEED names SeaweedFS's binary"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command.envs([("AWS_ACCESS_KEY_ID", Minio::USER), ("AWS_SECRET_ACCESS_KEY", Minio::SECRET)]);
    command
}

impl Seaweed {
    pub fn start() -> Self {
        let ports = [(); 9].map(|()| Port::reserve());
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut serve = weed();
        serve.current_dir(data.path());
        serve.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        serve.args(["-master.telemetry=false", "-master.peers=none"]);
        serve.args(["-master.volumeSizeLimitMB=64", "-volume.max=1000"]);
        serve.arg("-volume.preStopSeconds=0");
        let parts = ["master", "s3", "volume", "filer"].into_iter();
        let flags = parts.flat_map(|it| [format!("-{it}.port"), format!("-{it}.port.grpc")]);
        for (flag, port) in flags.chain(["-s3.port.iceberg".into()]).zip(&ports) {
            serve.arg(format!("{flag}={}", port.number()));
        }
        let process = Running::start(serve);
        let [master, master_grpc, s3, .., catalog] = &ports;
        wait_until("SeaweedFS serves", || Minio::grants(s3.address(), "GET", ""));
        let mut shell = weed();
        shell.args(["shell", &format!("-master={}.{}", master.address(), master_grpc.number())]);
        let made = run(shell, b"s3tables.bucket -create -name warehouse -account 000000000000\n");
        assert!(made.ok().contains("bucket/warehouse"), "{}", made.stderr);
        let (s3, catalog) = (s3.address().to_owned(), format!("http://{}", catalog.address()));
        Self { _process: process, _ports: ports, _data: data, s3, catalog }
    }
}

/// Starts a server that can reach the S3 server on `address`.
pub fn server_of(address: &str) -> Server {
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
    Minio::environment(address).iter().for_each(|(name, value)| server.set_variable(name, value));
    server.restart();
    server
}
