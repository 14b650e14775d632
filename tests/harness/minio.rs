//! A real S3 server: MinIO, whose binary `MINIO_SERVER` names.

use std::process::Command;

use tempfile::TempDir;

use super::{Port, Running, answers, wait_until};

/// MinIO with one bucket. Dropping it kills the process and removes its files.
pub struct Minio {
    process: Option<Running>,
    port: Port,
    data: TempDir,
}

impl Minio {
    /// Its access key.
    pub const USER: &str = "test";
    /// Its secret key.
    pub const SECRET: &str = "testsecret";
    /// Its bucket.
    pub const BUCKET: &str = "strandlog";

    /// Starts one with an empty bucket.
    pub fn start() -> Self {
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut minio = Self { process: None, port: Port::reserve(), data };
        minio.resume();
        wait_until("the bucket is made", || Self::grants(minio.address(), "PUT", Self::BUCKET));
        minio
    }

    /// Ends it with `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it again on the same port and data.
    pub fn resume(&mut self) {
        let binary = std::env::var("MINIO_SERVER").expect("MINIO_SERVER names MinIO's binary");
        let mut serve = Command::new(binary);
        serve.arg("server").arg(self.data.path()).args(["--address", self.address(), "--quiet"]);
        serve.envs([("MINIO_ROOT_USER", Self::USER), ("MINIO_ROOT_PASSWORD", Self::SECRET)]);
        serve
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        self.process = Some(Running::start(serve));
        let health = format!("http://{}/minio/health/cluster", self.address());
        wait_until("MinIO is ready", || answers(&health, &[]));
    }

    /// Where it listens, as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        self.port.address()
    }

    /// The variables that aim a server at the S3 server on `address`, with dummy keys.
    pub fn environment(address: &str) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL_S3", format!("http://{address}")),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", Self::USER.into()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.into()),
        ]
    }

    /// Whether the S3 server on `address` grants a request with those keys.
    pub fn grants(address: &str, method: &str, path: &str) -> bool {
        let user = format!("{}:{}", Self::USER, Self::SECRET);
        let signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &user, "-X", method];
        let flags = [&signed[..], &["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]].concat();
        answers(&format!("http://{address}/{path}"), &flags)
    }
}
