//! The Debian package.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::{Running, command, run};

/// The id of the user nobody.
const NOBODY: u32 = 65_534;

/// It is unpacked and not installed, so that the test leaves the machine as it was.
#[test]
#[ignore = "needs root and dpkg"]
fn the_package_serves_as_an_ordinary_user_with_its_own_unit_and_settings() {
    let scratch = tempfile::tempdir().unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, env!("CARGO_MANIFEST_DIR"), env!("CARGO_BIN_EXE_strandlog")]);
        shell.current_dir(scratch.path());
        run(shell, b"").ok()
    };
    shell(
        r#"dpkg-deb -x "$("$0/packaging/deb.sh" "$1" .)" root; chmod 755 .; install -d -o nobody data"#,
    );
    assert!(shell("zcat root/usr/share/man/man1/strandlog-serve.1.gz").contains(r"tls\-cert"));
    shell("test -s root/usr/share/bash-completion/completions/strandlog");
    assert!(shell("dpkg-deb -f ./*.deb Depends").contains("libc6"));

    let root = scratch.path().join("root").display().to_string();
    let unit =
        fs::read_to_string(format!("{root}/usr/lib/systemd/system/strandlog.service")).unwrap();
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let words: Vec<_> = format!(" {start}")
        .replace(" /", &format!(" {root}/"))
        .split_whitespace()
        .map(str::to_owned)
        .collect();
    let systemd = std::os::unix::net::UnixDatagram::bind(scratch.path().join("notify")).unwrap();
    shell("chmod 777 notify");
    let mut serve = Command::new(&words[0]);
    serve
        .args(&words[1..])
        .args(["--data", "data", "--listen", "127.0.0.1:0"])
        .current_dir(scratch.path());
    serve.env_clear().env("NOTIFY_SOCKET", scratch.path().join("notify")).uid(NOBODY).gid(NOBODY);
    let mut server = Running::start(serve);
    let address = server.line().replace("strandlog ready on ", "");
    let mut said = [0; 7];
    systemd.set_read_timeout(Some(crate::harness::PATIENCE)).unwrap();
    systemd.recv(&mut said).unwrap();
    assert_eq!(&said, b"READY=1");
    run(command(&["--server", &address, "append", "t/a", "v"]), b"").ok();
}
