//! A program's own extensions, in a server that it has started.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use strandlog_client::{Client, ErrorKind, Result, TenantChange, TopicChange};
use strandlog_node::extension::{Accepted, AppendHook, Extension, Point};
use strandlog_node::record::Body;
use strandlog_node::{Config, Node};
use tempfile::TempDir;

use crate::harness::PATIENCE;

/// Holds batches back while it is shut, and pads each value to 100 kB.
#[derive(Clone, Default)]
struct Gate {
    is_shut: Arc<AtomicBool>,
    asked: Arc<AtomicUsize>,
}

impl Extension for Gate {
    fn points(&self) -> &[Point] {
        &[Point::Hook]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(self.clone()))
    }
}

impl AppendHook for Gate {
    fn check(&mut self, _: &Body<'_>) -> Result<Accepted> {
        Ok(Accepted::with_value(Some(vec![0; 100_000])))
    }

    fn delay(&mut self) -> Duration {
        self.asked.fetch_add(1, SeqCst);
        if self.is_shut.load(SeqCst) { Duration::MAX } else { Duration::ZERO }
    }
}

async fn start(directory: &TempDir, gate: Option<&Gate>) -> (Node, Client) {
    let mut config = Config::default();
    (config.data, config.listen) = (directory.path().into(), "127.0.0.1:0".into());
    config.shards = Some(1);
    gate.into_iter().for_each(|gate| _ = config.extensions.register("gate", gate.clone()));
    let node = Node::start(config).unwrap();
    let client = connect(&node).await;
    if gate.is_some() {
        client.create_topic("t", TopicChange::new().on_append(Some("gate".into()))).await.unwrap();
    }
    (node, client)
}

async fn connect(node: &Node) -> Client {
    let client = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    client.connect(&node.address().to_string()).await.unwrap()
}

#[tokio::test]
async fn a_hook_that_throttles_holds_up_no_other_client() {
    let (directory, gate) = (TempDir::new().unwrap(), Gate::default());
    let (node, client) = start(&directory, Some(&gate)).await;
    gate.is_shut.store(true, SeqCst);
    let held = tokio::spawn(async move { client.append("t/a", "").await });
    while gate.asked.load(SeqCst) < 2 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    connect(&node).await.append("other/a", "").await.unwrap();
    assert!(!held.is_finished());
    gate.is_shut.store(false, SeqCst);
    assert_eq!(held.await.unwrap().unwrap().version.0, 1);
}

#[tokio::test]
async fn what_a_hook_adds_counts_against_the_quota() {
    let directory = TempDir::new().unwrap();
    let (_node, client) = start(&directory, Some(&Gate::default())).await;
    client.set_tenant("default", TenantChange::new().max_bytes(Some(250_000))).await.unwrap();
    for _ in 0..3 {
        client.append("t/a", "").await.unwrap();
    }
    assert_eq!(client.append("t/a", "").await.unwrap_err().kind(), ErrorKind::Limit);
}

#[tokio::test]
async fn a_topic_whose_hook_is_missing_takes_nothing_until_that_is_lifted() {
    let directory = TempDir::new().unwrap();
    start(&directory, Some(&Gate::default())).await.0.stop().unwrap();
    let (_node, client) = start(&directory, None).await;
    let refusal = client.append("t/a", "").await.unwrap_err();
    assert!(refusal.message().contains("no extension \"gate\""), "{refusal}");
    client.set_topic("t", TopicChange::new().on_append(None)).await.unwrap();
    assert_eq!(client.append("t/a", "").await.unwrap().version.0, 1);
}
