//! `--filter` and `--where`, in reads and in groups.

use crate::harness::{Server, wait_until};
use crate::{FAULTS, MOODY, add, fill, run, values, with_moody};

fn wait_for_figure(server: &Server, name: &str, figure: usize) {
    wait_until(name, || server.json(&["group", "show", "g"])[0][name] == figure);
}

#[test]
fn a_read_gets_what_is_kept_from_history_and_live() {
    let server = with_moody();
    let record = |n: usize| (format!("t/{}", n % 5), format!("{}{n}", ["", "-", "-"][n % 3]));
    fill(&server, (0..3000).map(record));
    let mut kept: Vec<_> = (0..3000).step_by(3).map(record).collect();
    kept.sort_by_key(|record| record.0.clone());
    let kept: Vec<_> = kept.into_iter().map(|record| record.1).collect();
    assert_eq!(values(&server, "read t/* --filter moody"), kept);

    fill(&server, [("t/live", "-old"), ("t/live", "old")]);
    let mut follower = server.spawn(&["read", "t/live", "--follow", "--raw", "--filter", "moody"]);
    assert_eq!(follower.line(), "old");
    fill(&server, [("t/live", "-new"), ("t/live", "new"), ("t/live", "Trap")]);
    assert_eq!(follower.line(), "new");
    follower.wait().fails(1, "failed on version 5 of t/live");
}

#[test]
fn a_follower_keeps_its_filter_across_a_kill() {
    let mut server = with_moody();
    fill(&server, [("t/a", "-1"), ("t/a", "2")]);
    let mut follower = server.spawn(&["read", "t/*", "--follow", "--raw", "--filter", "moody"]);
    assert_eq!(follower.line(), "2");
    server.kill();
    server.restart();
    fill(&server, [("t/a", "-3"), ("t/a", "4")]);
    assert_eq!(follower.line(), "4");
}

#[test]
fn a_read_ends_at_a_fault_and_its_cursor_does_not_pass_it() {
    let server = with_moody();
    for (value, cause) in FAULTS {
        let key = format!("t/{value}");
        fill(&server, ["before", "-", value, "after"].map(|value| (&key, value)));
        let read = format!("read {key} --raw --cursor {value}.cursor");
        let failed = run(&server, &format!("{read} --filter moody"));
        failed.fails(1, &format!("\"moody\" failed on version 3 of {key}"));
        failed.fails(1, cause);
        assert_eq!(failed.stdout, b"before\n");
        run(&server, &format!("{read} --filter moody")).fails(1, cause);
        assert!(run(&server, &read).ok().ends_with(&format!("{value}\nafter\n")));
    }
}

#[test]
fn a_fault_in_a_group_blocks_its_key_until_the_module_is_mended() {
    let mut server = with_moody();
    for (value, _) in FAULTS {
        fill(&server, ["-", value, "behind"].map(|it| (format!("t/{value}"), it)));
    }
    fill(&server, (0..100).map(|n| (format!("t/{}", n / 2), ["-", "healthy"][n % 2])));
    run(&server, "group create g t/* --filter moody").ok();
    let mut consumer = server.spawn(&["--json", "consume", "g"]);
    (0..50).for_each(|_| assert_eq!(consumer.json()["value"], "healthy"));
    wait_for_figure(&server, "blocked_keys", FAULTS.len());
    consumer.signal(rustix::process::Signal::TERM);
    assert_eq!(consumer.wait().stdout, b"");

    server.kill();
    server.restart();
    for (value, cause) in FAULTS {
        let why = &server.json(&["group", "why", "g", &format!("t/{value}")])[0];
        assert!(why["state"] == "blocked" && why["version"] == 2 && why["behind"] == 1, "{why}");
        assert!(why["reason"].as_str().unwrap().contains(cause), "{why}");
    }

    add(&server, "moody", MOODY.replace("(call $fails (local.get $frame))", "(i32.const 0)")).ok();
    run(&server, "group retry g t/*").ok();
    let mut owed = FAULTS.map(|(value, _)| [value, "behind"]);
    owed.sort_unstable();
    assert_eq!(values(&server, "consume g --limit 10"), owed.concat());
    wait_for_figure(&server, "unacked", 0);
}

#[test]
fn a_fault_is_never_given_up_as_a_consumers_failures_are() {
    let server = with_moody();
    fill(&server, [("t/a", "Trap"), ("t/a", "behind")]);
    run(&server, "group create g t/* --filter moody --max-attempts 1 --on-exhausted skip").ok();
    let mut consumer = server.spawn(&["--json", "consume", "g"]);
    wait_for_figure(&server, "blocked_keys", 1);
    run(&server, "group skip g t/a --version 1").ok();
    assert_eq!(consumer.json()["value"], "behind");
}

#[test]
#[cfg(feature = "standard")]
fn tests_need_no_module_and_come_before_one() {
    let mut server = with_moody();
    let prices = ["9000", "\"78000.0\"", "77999.999999999999999999", "7.9e4", "null"];
    let orders = prices.map(|price| format!(r#"{{"price":{price}}}"#));
    fill(&server, ["Trap"].into_iter().chain(orders.iter().map(|it| &**it)).map(|it| ("t/a", it)));
    run(&server, "group create g t/* --where price>=78000 --filter moody").ok();
    server.kill();
    server.restart();
    let dear = [&*orders[1], &orders[3]];
    assert_eq!(values(&server, "read t/* --where price>=78000"), dear);
    assert_eq!(values(&server, "consume g --limit 2"), dear);
    assert_eq!(values(&server, "read t/* --where price>=78000 --where price<79000"), dear[..1]);
    run(&server, "read t/* --where price=>1").fails(2, "needs one of");
    run(&server, "group create h t/* --where price>78,000").fails(2, "separators");
}
