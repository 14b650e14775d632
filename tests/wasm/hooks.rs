//! `--on-append`.

use strandlog_client::{Client, ErrorKind, NewRecord};

use crate::{FAULTS, run, values, with_moody};

#[test]
fn a_hook_accepts_changes_and_rejects_also_after_a_stop_and_a_kill() {
    let mut server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    for round in 0..3 {
        run(&server, "append t/a plain").ok();
        run(&server, "append t/a +changed").ok();
        run(&server, "append t/a -- -no")
            .fails(2, "\"moody\" refused the record for t/a: not today");
        if round == 1 {
            server.kill();
        }
        server.restart();
    }
    assert_eq!(values(&server, "read t/a"), ["plain", "changed"].repeat(3));
    run(&server, "append other/a Trap").ok();
}

#[test]
fn a_fault_is_named_and_takes_no_version() {
    let server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    for (version, (value, cause)) in (1..).zip(FAULTS) {
        let refused = server.run(&["append", "t/a", value]);
        refused.fails(1, "\"moody\" failed on the record for t/a");
        refused.fails(1, cause);
        assert_eq!(server.json(&["append", "t/a", "fine"])[0]["version"], version);
    }
}

#[tokio::test]
async fn faults_fail_only_their_own_records_among_healthy_ones() {
    let mut server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    run(&server, "topic create u --on-append moody").ok();
    let client = Client::connect(server.address()).await.unwrap();
    let (mut producer, mut tickets) = (client.producer(), Vec::new());
    let mut expected = vec![Vec::new(); 8];
    for place in 0..2000 {
        let key = format!("{}/{}", ["t", "u"][place % 8 / 4], place % 8);
        let fault = (place % 41 == 0).then_some(FAULTS[place % FAULTS.len()]);
        let value = fault.map_or(format!("+{place}"), |fault| fault.0.to_owned());
        expected[place % 8].extend(fault.is_none().then(|| place.to_string()));
        tickets.push((producer.push(NewRecord::new(&key).value(&value)).await.unwrap(), fault));
    }
    for (ticket, fault) in tickets {
        match (ticket.await, fault) {
            (Ok(_), None) => {}
            (Err(error), Some((_, cause))) if error.message().contains(cause) => {
                assert!(matches!(error.kind(), ErrorKind::Limit | ErrorKind::Failed), "{error:?}");
            }
            other => panic!("{other:?}"),
        }
    }
    server.kill();
    server.restart();
    let stored = [values(&server, "read t/*"), values(&server, "read u/*")];
    assert_eq!(stored.concat(), expected.concat());
}

#[test]
fn the_largest_value_passes_a_hook() {
    let server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    let value = format!("+{}", "v".repeat((8 << 20) - 1));
    server.pipe(&["append", "t/a"], value.as_bytes()).ok();
    assert!(run(&server, "read t/a --raw").ok().trim_end() == &value[1..]);
}
