//! The workloads of the gateways, which read back all that they send.

#[cfg(feature = "http")]
#[test]
fn batches_go_in_over_http() {
    let line = r#"append-http --records 9001 --keys 500 --topic a"b"#;
    let speed: strandlog_loadgen::report::Speed = crate::report(line);
    assert_eq!(speed.records, 9001);
    assert!((10..14).contains(&speed.latency.samples), "{speed:?}");
    assert!(speed.server.bytes_logged > 9001 * 100);
}

#[cfg(feature = "kafka")]
#[test]
#[ignore = "needs kcat"]
fn librdkafka_produces_and_consumes() {
    for (workload, records) in [("kafka-produce", 5003), ("kafka-consume", 2 * 5003)] {
        let contrast: strandlog_loadgen::report::Contrast =
            crate::report(&format!("{workload} --records 5003 --keys 500"));
        let sides: Vec<_> = contrast.sides.iter().map(|side| side.records).collect();
        assert_eq!((sides, contrast.verdicts.len()), (vec![records; 2], 2));
    }
}
