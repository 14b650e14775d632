//! A topic's hook has its say on what Kafka clients produce.

use kafka_protocol::ResponseError::{InvalidRecord, OutOfOrderSequenceNumber};
use strandlog_client::{Client, Result, TopicChange};
use strandlog_model::{Error, Order};
use strandlog_node::extension::{Accepted, AppendHook, Extension, Point};
use strandlog_node::record::Body;
use strandlog_node::{Config, Node};
use tempfile::TempDir;

use crate::harness::PATIENCE;
use crate::peer::Peer;
use crate::records::*;

/// Refuses `no`, and puts any other value in capitals.
struct Censor;

impl Extension for Censor {
    fn points(&self) -> &[Point] {
        &[Point::Hook]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(Self))
    }
}

impl AppendHook for Censor {
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted> {
        match record.value {
            Some(b"no") => Err(Error::bad_input("not today")),
            value => Ok(Accepted::with_value(value.map(<[u8]>::to_ascii_uppercase))),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_refusal_names_its_record_and_nothing_is_stored_twice_or_behind_it() {
    let (directory, mut config) = (TempDir::new().unwrap(), Config::default());
    (config.data, config.listen) = (directory.path().into(), "127.0.0.1:0".into());
    (config.shards, config.kafka) = (Some(1), Some("127.0.0.1:0".into()));
    _ = config.extensions.register("censor", Censor);
    let node = Node::start(config).unwrap();
    let builder = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    let client = builder.connect(&node.address().to_string()).await.unwrap();
    let mut peer = Peer::connect(&node.kafka_address().unwrap().to_string());

    for (name, order, left) in
        [("t", Order::Key, &["A", "C", "D"][..]), ("u", Order::Total, &["D"])]
    {
        let settings = TopicChange::new().order(order).on_append(Some("censor".into()));
        client.create_topic(name, settings).await.unwrap();
        for _ in 0..2 {
            peer.send(PRODUCE, &produce(name, 0, numbered((7, 0, 0), &records("0a 0no 0c"))));
            peer.send(PRODUCE, &produce(name, 0, numbered((7, 0, 3), &records("0d"))));
            let (first, second) = (peer.produced(), peer.produced());
            assert_eq!(
                [&first, &second].map(base),
                [InvalidRecord, OutOfOrderSequenceNumber].map(Err)
            );
            assert!(first.error_message.as_ref().unwrap().contains("not today"), "{first:?}");
            assert!(first.record_errors.iter().any(|it| it.batch_index == 1), "{first:?}");
        }
        let again = peer.produce(name, 0, numbered((7, 1, 0), &records("0d")));
        assert_eq!(base(&again), Ok(left.len() as i64 - 1));
        let values = peer.consume(name, 0, 0).into_iter().map(|it| it.1.value.unwrap());
        assert!(values.eq(left.iter().map(|value| value.as_bytes())), "{name}");
    }
}
