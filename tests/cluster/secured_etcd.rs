//! An etcd of several members that wants TLS, a client's certificate and a password.

use std::path::Path;
use std::process::Command;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, IsCa, KeyPair,
};

use crate::fleet::Fleet;
use crate::harness::{Port, Running, wait_until};

/// The leaf has no common name, since etcd's gateway refuses one beside a password.
fn write_certificates(folder: &Path) {
    let mut params = CertificateParams::new([]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    let key = KeyPair::generate().unwrap();
    let leaf = params.signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca", authority.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())]
    {
        std::fs::write(folder.join(name), pem).unwrap();
    }
}

fn start_member(folder: &Path, index: usize, ports: &[[Port; 2]]) -> Running {
    let peer = |index: usize| format!("http://{}", ports[index][1].address());
    let all: Vec<_> = (0..ports.len()).map(|it| format!("m{it}={}", peer(it))).collect();
    let clients = format!("https://{}", ports[index][0].address());
    let mut serve = Command::new(std::env::var("ETCD_SERVER").unwrap());
    serve.env_clear().current_dir(folder).args(["--name", &format!("m{index}")]);
    serve.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    serve.args(["--listen-peer-urls", &peer(index), "--initial-advertise-peer-urls", &peer(index)]);
    serve.args(["--initial-cluster", &all.join(","), "--bcrypt-cost", "4"]);
    serve.args(["--cert-file", "cert", "--key-file", "key", "--trusted-ca-file", "ca"]);
    serve.arg("--client-cert-auth");
    Running::start(serve)
}

#[test]
#[ignore = "needs etcd"]
fn a_node_signs_in_over_tls_and_outlives_a_member() {
    let mut fleet = Fleet::plan().nodes(1).prepare();
    let folder = fleet.scratch().to_owned();
    write_certificates(&folder);
    let ports = [(); 3].map(|()| [Port::reserve(), Port::reserve()]);
    let mut members: Vec<_> = (0..3).map(|index| start_member(&folder, index, &ports)).collect();
    for (path, body) in [
        ("user/add", r#"{"name":"root","password":"s@cret"}"#),
        ("role/add", r#"{"name":"root"}"#),
        ("user/grant", r#"{"user":"root","role":"root"}"#),
        ("enable", "{}"),
    ] {
        wait_until("etcd takes the request", || {
            let mut curl = Command::new("curl");
            curl.current_dir(&folder).args(["--silent", "--fail", "--noproxy", "*", "-d", body]);
            curl.args(["--cacert", "ca", "--cert", "cert", "--key", "key"]);
            curl.arg(format!("https://{}/v3/auth/{path}", ports[0][0].address()));
            curl.output().unwrap().status.success()
        });
    }
    let urls = |login: &str| {
        ports.each_ref().map(|it| format!("https://{login}{}/prod", it[0].address())).join(",")
    };
    let node = &mut fleet.nodes[0];
    for name in ["ca", "cert", "key"] {
        node.set_flag(&format!("--etcd-{name}"), folder.join(name).to_str().unwrap());
    }
    for (login, cause) in [("", "it needs a user"), ("root:wrong@", "authentication failed")] {
        node.set_flag("--etcd", &urls(login));
        node.launch().wait().fails(1, cause);
    }
    node.set_flag("--etcd", &urls("root:s%40cret@"));
    node.restart();
    node.run(&["append", "t/a", "1"]).ok();

    drop(members.remove(0));
    wait_until("the others have a leader, and a change gets through", || {
        node.run(&["topic", "create", "u"]).code == Some(0)
    });
    assert_eq!(node.json(&["append", "t/a", "2"])[0]["version"], 2);
    assert!(!node.whole_log().contains("cret"));
}
