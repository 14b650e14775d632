//! A real S3 server: MinIO, whose binary `MINIO_SERVER` names.

use rustix::process::Signal;

use crate::Place;
use crate::harness::{Minio, Server, wait_until};
use crate::promises::{self, fill};

const ORDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/bitstamp-orders.csv.gz");

fn place(minio: &Minio) -> Place {
    Place::on_s3(minio.address(), "some/prefix")
}

#[test]
#[ignore = "needs MinIO and ../shared/data"]
fn the_real_orders_are_restored_and_the_group_gets_the_other_half() {
    let minio = Minio::start();
    let import = |server: &Server| {
        _ = server.run(&["import", ORDERS, "--key", "orders/{direction}/{id}"]).ok()
    };
    promises::a_restore_gives_every_record_and_the_other_half(
        &place(&minio),
        ("orders", 314_057),
        import,
    );
}

#[test]
#[ignore = "needs MinIO"]
fn ten_times_the_local_disk_is_written_and_read_back() {
    let minio = Minio::start();
    promises::ten_times_the_local_disk_is_written_and_read_back(&place(&minio));
}

#[test]
#[ignore = "needs MinIO"]
fn a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced() {
    let minio = Minio::start();
    promises::a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced(&place(&minio));
}

#[test]
#[ignore = "needs MinIO"]
fn retention_frees_the_store_and_a_restore_has_what_is_owed() {
    let minio = Minio::start();
    promises::retention_frees_the_store_and_a_restore_has_what_is_owed(&place(&minio));
}

#[test]
#[ignore = "needs MinIO"]
fn wrong_credentials_a_missing_bucket_and_no_server_are_named_at_the_start() {
    let mut minio = Minio::start();
    let mut wrong = place(&minio);
    wrong.environment.push(("AWS_SECRET_ACCESS_KEY", "wrongsecret".into()));
    wrong.refuses(&[], 1, "refuses the credentials");
    Place { url: "s3://absent".into(), ..place(&minio) }.refuses(
        &[],
        1,
        "the bucket does not exist",
    );
    minio.kill();
    place(&minio).refuses(&[], 1, "Connection refused");
}

#[test]
#[ignore = "needs MinIO"]
fn appends_outlast_an_outage_until_the_budget_is_full_and_uploads_catch_up() {
    let mut minio = Minio::start();
    let mut server = place(&minio).start(&["--shards", "1", "--local-disk", "32MiB"]);
    minio.kill();
    fill(&server, 128, 64 << 10).ok();
    server.run(&["flush"]).fails(1, "Connection refused");
    fill(&server, 512, 64 << 10).fails(1, "used up its part of --local-disk");
    assert_eq!(server.figure("files_evicted"), 0);

    minio.resume();
    wait_until("uploads catch up", || server.figure("upload_lag_bytes") == 0);
    wait_until("appends resume", || fill(&server, 1, 1).code == Some(0));
    let records = server.figure("records");
    server.stop();
    let mut server = place(&minio).start(&["--shards", "1", "--restore"]);
    assert_eq!(server.run(&["read", "t/**", "--raw"]).ok().lines().count() as u64, records);

    fill(&server, 1, 1).ok();
    minio.kill();
    server.end(Signal::TERM).fails(1, "the store lacks the newest records");
}
