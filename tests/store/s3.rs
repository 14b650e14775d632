//! A real S3 server: MinIO, whose binary `MINIO_SERVER` names.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::Place;
use crate::harness::{Running, Server, wait_until};
use crate::promises::{self, fill};

pub const USER: &str = "test";
pub const SECRET: &str = "testsecret";
pub const BUCKET: &str = "strandlog";
const ORDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");

struct Minio {
    process: Option<Running>,
    address: String,
    data: TempDir,
}

impl Minio {
    /// Starts one with an empty bucket.
    fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut minio = Self { process: None, address, data };
        minio.resume();
        let user = format!("{USER}:{SECRET}");
        let signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &user, "-X", "PUT"];
        let flags = [&signed[..], &["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]].concat();
        wait_until("the bucket is made", || minio.curl(BUCKET, &flags));
        minio
    }

    fn resume(&mut self) {
        let binary = std::env::var("MINIO_SERVER").expect("MINIO_SERVER names MinIO's binary");
        let mut serve = Command::new(binary);
        serve.arg("server").arg(self.data.path()).args(["--address", &self.address, "--quiet"]);
        serve.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET)]);
        serve
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        self.process = Some(Running::start(serve));
        wait_until("MinIO is ready", || self.curl("minio/health/cluster", &[]));
    }

    fn curl(&self, path: &str, flags: &[&str]) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*"]).args(flags);
        curl.arg(format!("http://{}/{path}", self.address)).output().unwrap().status.success()
    }

    fn place(&self) -> Place {
        Place::on_s3(&self.address, "some/prefix")
    }
}

#[test]
#[ignore = "needs MinIO and ../shared/data"]
fn the_real_orders_are_restored_and_the_group_gets_the_other_half() {
    let minio = Minio::start();
    let import = |server: &Server| {
        _ = server.run(&["import", ORDERS, "--key", "orders/{direction}/{id}"]).ok()
    };
    promises::a_restore_gives_every_record_and_the_other_half(
        &minio.place(),
        ("orders", 314_057),
        import,
    );
}

#[test]
#[ignore = "needs MinIO"]
fn ten_times_the_local_disk_is_written_and_read_back() {
    let minio = Minio::start();
    promises::ten_times_the_local_disk_is_written_and_read_back(&minio.place());
}

#[test]
#[ignore = "needs MinIO"]
fn a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced() {
    let minio = Minio::start();
    promises::a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced(&minio.place());
}

#[test]
#[ignore = "needs MinIO"]
fn retention_frees_the_store_and_a_restore_has_what_is_owed() {
    let minio = Minio::start();
    promises::retention_frees_the_store_and_a_restore_has_what_is_owed(&minio.place());
}

#[test]
#[ignore = "needs MinIO"]
fn wrong_credentials_a_missing_bucket_and_no_server_are_named_at_the_start() {
    let mut minio = Minio::start();
    let mut wrong = minio.place();
    wrong.environment.push(("AWS_SECRET_ACCESS_KEY", "wrongsecret".into()));
    wrong.refuses(&[], 1, "refuses the credentials");
    Place { url: "s3://absent".into(), ..minio.place() }.refuses(
        &[],
        1,
        "the bucket does not exist",
    );
    minio.process = None;
    minio.place().refuses(&[], 1, "Connection refused");
}

#[test]
#[ignore = "needs MinIO"]
fn appends_outlast_an_outage_until_the_budget_is_full_and_uploads_catch_up() {
    let mut minio = Minio::start();
    let mut server = minio.place().start(&["--shards", "1", "--local-disk", "32MiB"]);
    minio.process = None;
    fill(&server, 128, 64 << 10).ok();
    server.run(&["flush"]).fails(1, "Connection refused");
    fill(&server, 512, 64 << 10).fails(1, "used up its part of --local-disk");
    assert_eq!(server.figure("files_evicted"), 0);

    minio.resume();
    wait_until("uploads catch up", || server.figure("upload_lag_bytes") == 0);
    wait_until("appends resume", || fill(&server, 1, 1).code == Some(0));
    let records = server.figure("records");
    server.stop();
    let mut server = minio.place().start(&["--shards", "1", "--restore"]);
    assert_eq!(server.run(&["read", "t/**", "--raw"]).ok().lines().count() as u64, records);

    fill(&server, 1, 1).ok();
    minio.process = None;
    server.end(Signal::TERM).fails(1, "the store lacks the newest records");
}
