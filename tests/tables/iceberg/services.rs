//! Real services on loopback: MinIO, and SeaweedFS with its REST catalog.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Running, Server, run, wait_until};

const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "testsecret")];

/// It has the bucket `warehouse`.
pub struct Service {
    _process: Running,
    _data: TempDir,
    s3: String,
    pub catalog: Option<String>,
}

fn free_ports<const N: usize>() -> [String; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|it| it.local_addr().unwrap().port().to_string())
}

fn program(variable: &str) -> Command {
    let mut command =
        Command::new(std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set")));
    command.env_clear().envs(KEYS).env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

fn curl(method: &str, url: &str) -> bool {
    let mut curl = Command::new("curl");
    curl.args([
        "-sf",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-u",
        "test:testsecret",
    ]);
    curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method, url]);
    curl.output().unwrap().status.success()
}

impl Service {
    pub fn minio() -> Self {
        let ([port], data) =
            (free_ports(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let mut serve = program("MINIO_SERVER");
        serve.arg("server").arg(data.path()).args([
            "--quiet",
            "--address",
            &format!("127.0.0.1:{port}"),
        ]);
        serve.envs(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"].into_iter().zip(KEYS.map(|it| it.1)));
        serve
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        serve.env("HOME", data.path());
        let (process, s3) = (Running::start(serve), format!("http://127.0.0.1:{port}"));
        wait_until("the bucket is made", || curl("PUT", &format!("{s3}/warehouse")));
        Self { _process: process, _data: data, s3, catalog: None }
    }

    pub fn seaweed() -> Self {
        let (ports, data) =
            (free_ports::<9>(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let mut serve = program("WEED");
        serve.current_dir(data.path()).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
        ]);
        serve.args([
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
        ]);
        serve.args(["-volume.max=1000", "-volume.preStopSeconds=0"]);
        let parts = ["master", "s3", "volume", "filer"].into_iter();
        let flags = parts.flat_map(|it| [format!("-{it}.port"), format!("-{it}.port.grpc")]);
        serve.args(
            flags
                .chain(["-s3.port.iceberg".into()])
                .zip(&ports)
                .map(|(it, port)| format!("{it}={port}")),
        );
        let process = Running::start(serve);
        let [s3, catalog] = [&ports[2], &ports[8]].map(|port| format!("http://127.0.0.1:{port}"));
        wait_until("SeaweedFS serves", || curl("GET", &s3));
        let mut shell = program("WEED");
        shell.args(["shell", &format!("-master=127.0.0.1:{}.{}", ports[0], ports[1])]);
        let made = run(shell, b"s3tables.bucket -create -name warehouse -account 000000000000\n");
        assert!(made.ok().contains("bucket/warehouse"), "{}", made.stderr);
        Self { _process: process, _data: data, s3, catalog: Some(catalog) }
    }

    /// What a client of its store needs.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        [("AWS_ENDPOINT_URL_S3", &*self.s3), ("AWS_REGION", "us-east-1")]
            .into_iter()
            .chain(KEYS)
            .collect()
    }

    /// Starts a server that can reach it.
    pub fn server(&self) -> Server {
        let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
        self.variables().into_iter().for_each(|(name, value)| server.set_variable(name, value));
        server.restart();
        server
    }
}
