//! Where a server cannot run it says why and what to do, and it needs no privileges.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Running, Server, command, run};
use crate::mount::Mount;
use crate::peer::Peer;

const BINARY: &str = env!("CARGO_BIN_EXE_strandlog");

/// The `wrapper` command, told to run a `serve` of `data`.
fn serve_under(wrapper: &[&str], binary: &Path, data: &Path) -> Command {
    let mut command = Command::new(wrapper[0]);
    command
        .args(&wrapper[1..])
        .arg(binary)
        .args(["serve", "--listen", "127.0.0.1:0", "--data"])
        .arg(data);
    command
}

/// Appends, kills the server, and appends again behind the first record. Gives the server's log.
fn survives_a_kill(serve: impl Fn() -> Command) -> String {
    let mut log = String::new();
    for version in 1..=2 {
        let mut server = Running::start(serve());
        let address = server.line().replace("strandlog ready on ", "");
        let appended =
            run(command(&["--server", &address, "--json", "append", "t/k", "v"]), b"").json();
        assert_eq!(appended[0]["version"], version);
        assert_eq!(
            run(command(&["--server", &address, "--json", "read", "t/k"]), b"").json().len(),
            version
        );
        server.signal(Signal::KILL);
        log = server.finish().stderr;
    }
    log
}

#[test]
fn a_second_server_on_the_directory_or_the_port_is_told_the_fix() {
    let server = Server::start();
    let data = server.data();
    let second = ["serve", "--listen", "127.0.0.1:0", "--data", data.to_str().unwrap()];
    run(command(&second), b"").fails(1, "another server is using");
    server
        .run(&["serve", "--listen", server.address(), "--data", "other"])
        .fails(1, "the port is in use");
    server.run(&["append", "t/k", "v"]).ok();
}

#[test]
fn one_core_runs_several_shards() {
    let core = first_core().to_string();
    let server = Server::start_with(&["--shards", "5", "--cores", &core]);
    let lines: String =
        (0..50).map(|key| format!("{{\"key\":\"t/{key}\",\"value\":\"v\"}}\n")).collect();
    server.pipe(&["import", "-"], lines.as_bytes()).ok();
    assert_eq!(server.json(&["read", "t/*"]).len(), 50);
}

fn first_core() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..).find(|&core| allowed.is_set(core)).unwrap()
}

#[test]
fn too_little_locked_memory_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    let wrapper = ["sh", "-c", "ulimit -l 64 && exec \"$@\"", "sh"];
    run(serve_under(&wrapper, Path::new(BINARY), scratch.path()), b"").fails(1, "ulimit -l");
}

#[test]
#[ignore = "needs strace"]
fn a_container_that_forbids_io_uring_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    let wrapper = ["strace", "-f", "-o", "/dev/null", "-e", "inject=io_uring_setup:error=EPERM"];
    run(serve_under(&wrapper, Path::new(BINARY), scratch.path()), b"").fails(1, "seccomp profile");
}

#[test]
#[ignore = "needs root, to become another user"]
fn it_runs_as_an_ordinary_user_with_8_mib_of_locked_memory() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::set_permissions(scratch.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let binary = scratch.path().join("strandlog");
    assert!(Command::new("cp").arg(BINARY).arg(&binary).status().unwrap().success());
    let wrapper = [
        "prlimit",
        "--memlock=8388608",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    survives_a_kill(|| serve_under(&wrapper, &binary, &scratch.path().join("data")));
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn it_runs_on_a_file_system_without_direct_io() {
    let mount = Mount::new("ramfs", 64 << 20);
    let log = survives_a_kill(|| serve_under(&["env"], Path::new(BINARY), &mount.path()));
    assert!(log.contains("no direct I/O"), "{log}");
}

#[test]
fn a_server_that_keeps_losing_its_processor_answers_every_request() {
    let server = Server::start();
    let pid = Pid::from_raw(server.pid() as i32).unwrap();
    let mut peer = Peer::greeted(&server);
    std::thread::scope(|scope| {
        // Each new topic crosses to the catalog's thread, to every core and back.
        let work = scope.spawn(move || (0..1500).map(|n| peer.topic(&format!("t{n}"))).last());
        while !work.is_finished() {
            for signal in [Signal::STOP, Signal::CONT] {
                kill_process(pid, signal).unwrap();
                std::thread::sleep(Duration::from_micros(400));
            }
        }
        assert_eq!(work.join().unwrap(), Some(1500));
    });
}
