//! Programs that embed servers, each with a codec of its own.

use std::io::{Read, Write};
use std::num::NonZeroU16;

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use strandlog_model::codec::{Codec, Coding, Place};
use strandlog_model::{Error, Result};
use strandlog_node::{Config, Node, coding};

use crate::harness::{command, run};
use crate::*;

struct Deflate;

impl Codec for Deflate {
    fn id(&self) -> NonZeroU16 {
        NonZeroU16::new(256).unwrap()
    }

    fn encode(&self, _: &Place<'_>, contents: &[u8], out: &mut Vec<u8>) {
        let mut packer = DeflateEncoder::new(vec![1], Compression::fast());
        packer.write_all(contents).unwrap();
        let packed = packer.finish().unwrap();
        out.extend(if packed.len() <= contents.len() { packed } else { [&[0], contents].concat() });
    }

    fn decode(&self, _: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>> {
        let mut contents = Vec::new();
        match stored {
            [0, plain @ ..] => Ok(plain.to_vec()),
            [1, packed @ ..] if DeflateDecoder::new(packed).read_to_end(&mut contents).is_ok() => {
                Ok(contents)
            }
            _ => Err(Error::damaged("a block cannot be inflated")),
        }
    }
}

#[test]
fn servers_in_one_process_each_keep_to_their_own_codec() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let encryption = |name: &str| {
        coding::add_key(&scratch.path().join(name)).unwrap();
        coding::from_key_file(&scratch.path().join(name)).unwrap()
    };
    let codings = [encryption("a"), encryption("b"), Coding::new(Deflate)];
    let start = |directory: usize, codec: usize| {
        let mut config = Config::default();
        (config.data, config.codec) =
            (scratch.path().join(directory.to_string()), codings[codec].clone());
        (config.listen, config.shards) = ("127.0.0.1:0".to_owned(), Some(1));
        Node::start(config)
    };
    let ask = |node: &Node, args: &[&str], input: &str| {
        let address = node.address().to_string();
        run(command(&[&["--server", &address], args].concat()), input.as_bytes()).ok()
    };
    let (nodes, value) = ([0, 1, 2].map(|it| start(it, it).unwrap()), MARKER.repeat(50_000));
    nodes.iter().for_each(|node| _ = ask(node, &["append", "t/k"], &value));
    let logged = nodes.each_ref().map(|node| {
        let stats: Value = serde_json::from_str(&ask(node, &["--json", "stats"], "")).unwrap();
        stats["bytes_logged"].as_u64().unwrap() as usize
    });
    assert!(logged[0] > value.len() && logged[2] < value.len() / 10, "{logged:?}");
    nodes.into_iter().for_each(|node| node.stop().unwrap());

    for (directory, codec, cause) in
        [(0, 1, "wrong key"), (2, 0, "uses codec 256"), (1, 2, "uses codec 1")]
    {
        let error = start(directory, codec).err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    }
    for own in 0..3 {
        assert!(ask(&start(own, own).unwrap(), &["read", "t/k", "--raw"], "").trim_end() == value);
    }
}
