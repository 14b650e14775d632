//! Adding, replacing and removing modules.

use serde_json::json;

use crate::harness::Server;
use crate::{MOODY, add, run, values, with_moody};

const NOT_EMPTY: &str = include_str!("../../examples/wasm/not-empty.wat");

#[test]
fn a_module_is_listed_until_it_is_removed_and_cannot_be_while_in_use() {
    let mut server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    run(&server, "group create g t/** --filter moody").ok();
    server.kill();
    server.restart();
    let listed = |server: &Server| {
        server.json(&["extension", "list"]).into_iter().find(|it| it["name"] == "moody")
    };
    let moody = listed(&server).unwrap();
    assert_eq!(moody["points"], json!(["hook", "filter", "fold"]));
    assert_eq!(moody["bytes"], MOODY.len());

    run(&server, "extension remove moody").fails(2, "topic");
    run(&server, "topic set t --on-append none").ok();
    run(&server, "extension remove moody").fails(2, "group");
    run(&server, "group set g --filter none").ok();
    run(&server, "extension remove moody").ok();
    server.restart();
    assert_eq!(listed(&server), None);
    run(&server, "read t/** --filter moody").fails(1, "no extension \"moody\"");
}

#[test]
fn a_replacement_takes_over_wherever_the_module_is_used() {
    let server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    run(&server, "append t/a +one").ok();
    add(&server, "moody", NOT_EMPTY).ok();
    run(&server, "append t/a +two").ok();
    server.run(&["append", "t/a", ""]).fails(2, "it has no value");
    assert_eq!(values(&server, "read t/a"), ["one", "+two"]);
}

#[test]
fn a_module_serves_only_at_its_points() {
    let server = with_moody();
    add(&server, "not-empty", NOT_EMPTY).ok();
    run(&server, "topic create t --fold not-empty").fails(2, "is no fold");
    run(&server, "group create g t/** --filter not-empty").fails(2, "is no filter");
    run(&server, "read t/** --filter not-empty").fails(2, "is no filter");
    run(&server, "topic create t --fold moody").ok();
    add(&server, "moody", NOT_EMPTY).fails(2, "fold");
}

#[test]
fn a_bad_module_is_refused_and_leaves_the_one_before() {
    let server = with_moody();
    run(&server, "topic create t --on-append moody").ok();
    let with = |fields: &str| MOODY.replace("(module", &format!("(module {fields}"));
    for (module, cause) in [
        (with(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "imports wasi_snap"),
        (with("(func $start (loop (br 0))) (start $start)"), "ran out of fuel"),
        (with(&"(func)".repeat(9000)), "too large to compile"),
        ("fn main() {}".to_owned(), "line 1, column 1"),
        (" ".repeat(3 << 20), "limit"),
    ] {
        add(&server, "moody", module).fails(2, cause);
    }
    run(&server, "append t/a +kept").ok();
    assert_eq!(values(&server, "read t/a"), ["kept"]);
}

#[test]
fn a_tenant_has_only_its_own_modules() {
    let server = Server::start_with(&["--auth"]);
    add(&server, "moody", MOODY).ok();
    run(&server, "tenant create other").ok();
    let token = &server.json(&["token", "create", "other"])[0]["token"];
    let other = |line: &str| run(&server, &format!("--token {} {line}", token.as_str().unwrap()));
    assert!(!other("extension list").ok().contains("moody"));
    other("topic create t --on-append moody").fails(1, "no extension");
    other("read t/** --filter moody").fails(1, "no extension");
}

#[test]
fn compiling_is_the_work_of_a_thread_of_its_own() {
    let mut server = Server::start();
    let function = format!("(func (param i32) {})", "local.get 0 call 0 ".repeat(50));
    add(&server, "large", MOODY.replace("(module", &format!("(module {}", function.repeat(200))))
        .ok();
    run(&server, "topic create t --on-append large").ok();
    // After a restart it is a shard that asks for the module.
    for _ in 0..2 {
        run(&server, "append t/a +one").ok();
        let (mut compiler, mut others) = (0, 0);
        for thread in std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap() {
            let stat = std::fs::read_to_string(thread.unwrap().path().join("stat"));
            let Some((name, rest)) = stat.as_deref().unwrap_or("").rsplit_once(") ") else {
                continue;
            };
            let user_ticks: u64 = rest.split(' ').nth(11).unwrap().parse().unwrap();
            *if name.contains("compil") { &mut compiler } else { &mut others } += user_ticks;
        }
        assert!(compiler > others, "{compiler} ticks against {others}");
        server.restart();
    }
}
