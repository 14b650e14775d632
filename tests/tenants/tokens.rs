//! Tokens from their making to their end.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::Holder;
use crate::harness::{Server, command, run, wait_until};

fn start() -> (Server, Holder) {
    let server = Server::start_with(&["--auth", "--log-level", "trace"]);
    let acme = Holder::of_new(&server, "acme", &[]);
    (server, acme)
}

#[test]
fn the_admin_token_is_private_lasts_and_is_replaced_once_it_is_gone() {
    let mut server = Server::start_with(&["--auth"]);
    let (path, first) = (server.data().join("admin.token"), server.admin_token());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    run(command(&["--server", server.address(), "topic", "list"]), b"").fails(1, "needs a token");
    server.kill();
    server.restart();
    assert_eq!(server.admin_token(), first);

    server.run(&["token", "revoke", &first.clone().unwrap()]).ok();
    server.run(&["topic", "list"]).fails(1, "may have been revoked");
    server.restart();
    assert_ne!(server.admin_token(), first);
    assert_eq!(server.json(&["token", "list"]).len(), 1);
    server.stop();
    server.run(&["verify", "--data", "data"]).ok();
}

#[test]
fn a_secret_is_in_no_file_no_log_and_no_error() {
    let (mut server, acme) = start();
    acme.run(&server, &["append", "t/a", "v"]).ok();
    let (secret, wrong) = (&acme.token[21..80], format!("{}zz", &acme.token[..83]));
    let mut shown = server.run(&["token", "list"]).ok();
    for args in [
        &["--token", &wrong, "stats"][..],
        &["--token", &wrong[..84], "stats"],
        &["token", "revoke", &wrong[1..]],
    ] {
        let ended = server.run(args);
        assert_ne!(ended.code, Some(0));
        shown += &ended.stderr;
    }
    let mut help = command(&["--help"]);
    help.env("STRANDLOG_TOKEN", &acme.token);
    shown += &(run(help, b"").ok() + &server.stop());
    assert!(
        shown.contains(&acme.id) && shown.contains("refused a client") && !shown.contains(secret),
        "{shown}"
    );
    let is_stored = |text: &str| {
        Command::new("grep").args(["-rqF", text]).arg(server.data()).status().unwrap().success()
    };
    assert!(is_stored(&acme.id) && !is_stored(secret));
}

#[test]
fn tenants_with_the_same_names_keep_apart_also_after_a_kill() {
    let (mut server, acme) = start();
    let holders = [(acme, "one"), (Holder::of_new(&server, "zeta", &[]), "two")];
    for (holder, value) in &holders {
        holder.run(&server, &["group", "create", "g", "t/**"]).ok();
        assert_eq!(
            holder.json(&server, &["append", "t/a", value, "--id", "same"])[0]["duplicate"],
            false
        );
    }
    server.kill();
    server.restart();
    for (holder, value) in &holders {
        assert_eq!(holder.run(&server, &["read", "t/**", "--raw"]).ok(), format!("{value}\n"));
        assert_eq!(holder.json(&server, &["consume", "g", "--limit", "1"])[0]["value"], *value);
        let stats = holder.json(&server, &["stats"]).remove(0);
        assert_eq!((&stats["records"], &stats["cpu_nanos"]), (&json!(1), &json!(null)));
    }
    assert!(server.json(&["topic", "list"]).is_empty());
}

#[test]
fn a_scope_allows_what_lies_within_it() {
    let (server, _) = start();
    let flags = ["--allow=append:t/eu/**", "--allow=read:t/eu/*", "--allow=consume:t/e*/**"];
    let scoped = Holder::with(&server, "acme", &flags);
    let run = |line: &str| scoped.run(&server, &Vec::from_iter(line.split(' ')));
    for line in [
        "append t/eu/a v",
        "snapshot t/eu/a --through 1 s",
        "keys t/eu/a*",
        "group create g t/eu/**",
    ] {
        run(line).ok();
    }
    assert_eq!(run("read t/eu/* --raw").ok(), "s\n");
    let consumer =
        scoped.spawn(&server, &["consume", "g", "--limit", "2", "--exec", "cat", "--reply"]);
    assert!(run("append t/eu/b echo --wait-for g --id x").ok().contains("echo"));
    consumer.finish().ok();
    run("append t/eu/b echo --wait-for g --id x").ok();
    for (line, cause) in [
        ("append t/us/a v", "may not append to t/us/a"),
        ("read t/eu/**", "may not read t/eu/**; it allows append:t/eu/**, read:t/eu/*"),
        ("group create wide t/**", "may not consume t/**"),
        (
            "group set g --max-attempts 1 --on-exhausted dead-letter:dead",
            "may not append to dead/t/eu/**",
        ),
        ("delete t/eu/a", "may not delete"),
        ("token create acme", "without --allow"),
    ] {
        run(line).fails(1, cause);
    }
    server.run(&["token", "create", "acme", "--allow", "write:t"]).fails(2, "read:orders/**");
    server.run(&["token", "create", "acme", "--admin"]).fails(2, "its tenant is default");
}

#[test]
fn a_record_outside_the_scope_leaves_no_hole_in_the_keys_behind_it() {
    let (server, acme) = start();
    acme.run(&server, &["topic", "create", "t", "--order", "total"]).ok();
    let scoped = Holder::with(&server, "acme", &["--allow=append:t/in"]);
    let line = |n: usize| {
        format!(
            "{{\"key\":\"t/{}\",\"value\":\"{n:0999}\"}}\n",
            if n == 700 { "out" } else { "in" }
        )
    };
    let lines: String = (0..3000).map(line).collect();
    server
        .pipe(&scoped.args(&["import", "-"]), lines.as_bytes())
        .fails(1, "may not append to t/out");
    let stored = acme.run(&server, &["read", "t/**", "--raw"]).ok();
    assert!(
        stored
            .lines()
            .map(|it| it.parse::<usize>().unwrap())
            .eq(0..stored.lines().count().min(700))
    );
}

#[test]
fn revoking_a_token_ends_its_followers_and_consumers_and_no_others() {
    let (server, acme) = start();
    acme.run(&server, &["group", "create", "g", "t/**"]).ok();
    acme.run(&server, &["append", "t/a", "first"]).ok();
    let doomed = Holder::with(&server, "acme", &[]);
    let mut ended = [
        doomed.spawn(&server, &["read", "t/**", "--follow"]),
        doomed.spawn(&server, &["consume", "g", "--manual"]),
    ];
    let mut kept = acme.spawn(&server, &["read", "t/**", "--follow", "--raw"]);
    ended.iter_mut().chain([&mut kept]).for_each(|it| assert!(it.line().contains("first")));

    acme.run(&server, &["token", "revoke", &doomed.id]).ok();
    acme.run(&server, &["append", "t/b", "second"]).ok();
    for mut process in ended {
        let ended = process.wait();
        ended.fails(1, "revoked");
        assert!(ended.stdout.is_empty());
    }
    assert_eq!(kept.line(), "second");
    let again = acme.json(&server, &["consume", "g", "--limit", "2"]);
    assert!(again.iter().all(|record| record["attempt"] == 1), "{again:?}");
}

#[test]
fn a_whole_token_of_the_default_tenant_is_no_admin() {
    let (server, _) = start();
    let whole = Holder::with(&server, "default", &[]);
    assert_eq!(whole.json(&server, &["token", "list"]).len(), 1);
    whole.run(&server, &["token", "revoke", &server.admin_token().unwrap()]).fails(1, "no token");
    whole.run(&server, &["token", "create", "default", "--monitor"]).fails(1, "admin token");
    whole
        .run(&server, &["tenant", "set", "default", "--max-bytes", "none"])
        .fails(1, "admin token");
}

#[test]
fn without_auth_a_known_token_keeps_to_its_tenant_and_an_unknown_one_is_refused() {
    let server = Server::start();
    let acme = Holder::of_new(&server, "acme", &[]);
    acme.run(&server, &["append", "t/a", "v"]).ok();
    assert!(server.json(&["read", "t/a"]).is_empty());
    server.run(&["token", "revoke", &acme.id]).ok();
    acme.run(&server, &["append", "t/a", "v"]).fails(1, "needs none");
}

#[test]
fn deleting_a_tenant_ends_its_clients_and_frees_its_space() {
    let (mut server, acme) = start();
    let noise: Vec<u8> = (0..4 << 20).map(|_| fastrand::u8(..)).collect();
    for _ in 0..3 {
        server.pipe(&acme.args(&["append", "t/a"]), &noise).ok();
    }
    acme.run(&server, &["append", "u/a", "first"]).ok();
    let mut follower = acme.spawn(&server, &["read", "u/**", "--follow"]);
    follower.line();
    let logged = |server: &Server| {
        let shards =
            server.data().read_dir().unwrap().flatten().filter_map(|it| it.path().read_dir().ok());
        let files =
            shards.flatten().flatten().map(|file| fs::read(file.path()).unwrap_or_default());
        files.filter(|bytes| memchr::memmem::find(bytes, &noise[1000..1032]).is_some()).count()
    };
    assert!(logged(&server) > 0);

    server.run(&["tenant", "delete", "acme"]).fails(2, "2 topics and 4 records");
    assert_eq!(server.json(&["tenant", "delete", "acme", "--yes"])[0]["records_in"], 4);
    follower.wait().fails(1, "revoked");
    wait_until("its records have left the disk", || logged(&server) == 0);
    server.restart();
    assert!(Holder::of_new(&server, "acme", &[]).json(&server, &["topic", "list"]).is_empty());
    acme.run(&server, &["topic", "list"]).fails(1, "does not know the token");
    server.run(&["tenant", "delete", "default", "--yes"]).fails(2, "stays");
}
