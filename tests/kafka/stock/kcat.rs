//! kcat, on Debian's librdkafka.

use std::ops::Range;
use std::process::Command;

use rustix::process::Signal;

use super::proxy::Proxy;
use super::records::{PROBES, check_numbers, probing};
use super::refusals::{guarded, token_for};
use super::side_by_side;
use crate::harness::{Running, run};
use crate::numbers::stored;
use crate::scene::Scene;

/// `args` are split at spaces.
pub fn kcat(address: &str, args: &str) -> Command {
    let mut command = Command::new("kcat");
    // Otherwise it would take settings from the user's own file.
    command.env("KCAT_CONFIG", "/dev/null").args(["-b", address]).args(args.split(' '));
    command
}

fn lines(numbers: Range<u32>) -> Vec<u8> {
    numbers.flat_map(|number| format!("{}:{number}\n", number % 20).into_bytes()).collect()
}

fn numbers(output: &str) -> Vec<u32> {
    output.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs Kafka clients"]
fn with_default_settings_it_produces_consumes_in_a_group_and_goes_on_from_its_commits() {
    let scene = Scene::start(&[]);
    let produce = |numbers| run(kcat(&scene.kafka, "-P -t t -K:"), &lines(numbers)).ok();
    produce(0..100);
    let mut consumer = Running::start(kcat(&scene.kafka, r"-u -f %p:%s\n -G g t"));
    let mut next = || -> Vec<u32> { numbers(&consumer.line().replace(':', "\n")) };
    probing(&scene, "t", || {
        [0, 1].into_iter().for_each(|partition| while next()[0] != partition {})
    });
    produce(100..300);
    let values = std::iter::repeat_with(|| next()[1]).filter(|&it| it < PROBES);
    check_numbers(values.take(200).collect(), 100..300);
    consumer.signal(Signal::TERM);
    consumer.finish().ok();

    produce(300..500);
    check_numbers(numbers(&run(kcat(&scene.kafka, "-e -G g t"), b"").ok()), 300..500);
    assert!(run(kcat(&scene.kafka, "-L"), b"").ok().contains(r#"topic "t" with 2 partitions"#));
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_codec_arrives_compressed_and_headers_nulls_and_times_come_back() {
    let (proxy, scene) = Proxy::start();
    side_by_side(["gzip", "snappy", "lz4", "zstd"], |codec| {
        let terms = format!("-X enable.idempotence=true -H padding={}", "-".repeat(500));
        let produce = format!("-P -t {codec} -K: -X compression.codec={codec} {terms}");
        run(kcat(&proxy.address, &produce), &lines(0..400)).ok();
        assert_eq!(proxy.codecs(codec), [codec].into());
        assert!(proxy.batches(codec).iter().all(|it| it.identity.is_some()));
        assert_eq!(stored(&scene, codec), Vec::from_iter(0..400));
    });

    scene.run(&["topic", "create", "t", "--order", "total"]).ok();
    let call = |args: &str, input: &[u8]| run(kcat(&proxy.address, args), input);
    call("-P -t t -K: -Z -H a=1 -H a=2 -H b", b"\xff//*:\xfe\nk:\nkeyless\n").ok();
    let read = call(r"-C -t t -e -Z -f %o|%k|%s|%h\n", b"").stdout;
    let sent =
        b"0|\xff//*|\xfe|a=1,a=2,b=NULL\n1|k|NULL|a=1,a=2,b=NULL\n2|NULL|keyless|a=1,a=2,b=NULL\n";
    assert_eq!(read.escape_ascii().to_string(), sent.escape_ascii().to_string());
    call("-P -t t", b"later\n").ok();
    let time = call("-C -t t -e -o 3 -f %T", b"").ok();
    assert_eq!(call(&format!("-Q -t t:0:{time}"), b"").ok(), "t [0] offset 3\n");
    call("-P -t t -X transactional.id=t", b"never\n")
        .fails(1, "Transactional Id authorization failed");
}

#[test]
#[ignore = "needs Kafka clients"]
fn it_signs_in_over_tls() {
    let (scene, authority) = guarded();
    let call = |token: &str, args: &str, input: &[u8]| {
        let terms = "-X security.protocol=SASL_SSL -X sasl.mechanism=PLAIN -X sasl.username=token";
        let mut command = kcat(&scene.kafka, &format!("{terms} -X sasl.password={token}"));
        command.args(["-X", &format!("ssl.ca.location={authority}")]).args(args.split(' '));
        run(command, input)
    };
    let token = token_for(&scene, "t");
    call(&token, "-P -t t -K:", &lines(0..50)).ok();
    check_numbers(
        numbers(&call(&token, "-e -X auto.offset.reset=earliest -G g t", b"").ok()),
        0..50,
    );
    call("slt_wrong", "-P -t t", b"never\n").fails(1, "SASL authentication error");
}
