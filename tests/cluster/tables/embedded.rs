//! Nodes within the test's process, with a sink whose writer stalls while the table moves.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strandlog_client::{Client, NewRecord, ShardId};
use strandlog_model::sink::{Row, Sink, Writer};
use strandlog_model::{Error, ErrorKind, Pattern, Result, TableSettings};
use strandlog_node::{Config, Node};

use crate::fleet::{Fleet, block_on, runtime};
use crate::harness::wait_until;

const KEYS: u64 = 30;

#[derive(Default)]
struct Shelf {
    rows: Vec<(String, u64)>,
    mark: Option<String>,
    /// The node of each writer that was opened, and how many are open now.
    opened: Vec<usize>,
    open: usize,
    /// The nodes whose commits wait, and those that have one waiting.
    stalled: Vec<usize>,
    waiting: Vec<usize>,
}

/// One node's way to the shelf.
#[derive(Clone)]
struct Door(Arc<Mutex<Shelf>>, usize);

struct Pen {
    door: Door,
    rows: Vec<(String, u64)>,
    mark: Option<String>,
}

impl Door {
    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap()
    }
}

impl Sink for Door {
    fn check(&self, _: &str, _: &TableSettings) -> Result<Option<String>> {
        Ok(None)
    }

    fn open(&self, _: &str, _: &TableSettings) -> Result<Box<dyn Writer>> {
        let mut shelf = self.shelf();
        shelf.opened.push(self.1);
        shelf.open += 1;
        Ok(Box::new(Pen { door: self.clone(), rows: Vec::new(), mark: shelf.mark.clone() }))
    }
}

impl Writer for Pen {
    fn mark(&self) -> Option<String> {
        self.mark.clone()
    }

    fn write(&mut self, Row { record, .. }: Row<'_>) -> Result<()> {
        self.rows.push((String::from_utf8_lossy(record.body.key).into(), record.stamp.version.0));
        Ok(())
    }

    fn commit(&mut self, mark: &str) -> Result<()> {
        let (door, node) = (&self.door, self.door.1);
        door.shelf().waiting.push(node);
        wait_until("the commit may go on", || !door.shelf().stalled.contains(&node));
        let mut shelf = door.shelf();
        shelf.waiting.retain(|&other| other != node);
        if shelf.mark != self.mark {
            return Err(Error::new(ErrorKind::Failed, "another writer was first"));
        }
        shelf.rows.append(&mut self.rows);
        (shelf.mark, self.mark) = (Some(mark.to_owned()), Some(mark.to_owned()));
        Ok(())
    }
}

impl Drop for Pen {
    fn drop(&mut self) {
        self.door.shelf().open -= 1;
    }
}

fn start(fleet: &Fleet, door: Door) -> Node {
    let (mut config, file) = (Config::default(), |name: &str| fleet.scratch().join(name));
    (config.data, config.listen) = (file(&format!("node{}", door.1)), "127.0.0.1:0".into());
    (config.shards, config.memory, config.auth) = (Some(6), 192 << 20, true);
    (config.tls_cert, config.tls_key) = (Some(file("cert.pem")), Some(file("key.pem")));
    (config.store, config.cluster.etcd) = (Some(fleet.store_url().into()), Some(fleet.etcd.url()));
    (config.cluster.tls_ca, config.cluster.lease) =
        (Some(file("ca.pem")), Some(Duration::from_secs(30)));
    config.extensions.register_sink("shelf", door);
    Node::start(config).unwrap()
}

async fn append_to_each_key(client: &Client) {
    let mut producer = client.producer();
    for key in 0..KEYS {
        producer.push(NewRecord::new(format!("t/{key:02}"))).await.unwrap();
    }
    producer.flush().await.unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_table_moves_with_shard_0_and_a_sync_outlasts_that_whichever_writer_commits_first() {
    let (fleet, shelf) = (Fleet::plan().nodes(0).tls().prepare(), Arc::<Mutex<Shelf>>::default());
    let nodes: Vec<_> = (0..2).map(|node| start(&fleet, Door(shelf.clone(), node))).collect();
    let addresses: Vec<_> = nodes.iter().map(|node| node.address().to_string()).collect();
    let token = std::fs::read_to_string(fleet.scratch().join("node0/admin.token")).unwrap();
    let client = block_on(fleet.builder().token(token.trim()).connect(&addresses[1])).unwrap();
    let settled_lead = || {
        let status = || block_on(client.cluster_status()).unwrap();
        wait_until("both have shards", || status().nodes.iter().all(|it| it.shards.len() == 3));
        let owner = status().owner(ShardId(0)).unwrap().address.clone();
        addresses.iter().position(|it| *it == owner).unwrap()
    };
    let (shelf, mut versions) = (|| shelf.lock().unwrap(), 0);
    let check = |records: u64, versions: u64| {
        let mut rows = shelf().rows.clone();
        // By key alone, so that each key's order counts.
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        let of_key = |key| (1..=versions).map(move |version| (format!("t/{key:02}"), version));
        assert_eq!((rows, records), ((0..KEYS).flat_map(of_key).collect(), KEYS * versions));
    };
    let first = settled_lead();
    let mut settings = TableSettings::new(Pattern::new("t/**").unwrap(), "shelf");
    settings.commit_after = Some(Duration::from_secs(3600));
    block_on(client.create_table("t", None, settings)).unwrap();
    check(block_on(client.sync_table("t")).unwrap().records, 0);
    assert_eq!(shelf().opened, [first]);

    for is_old_first in [true, false] {
        let (old, syncing) = (settled_lead(), client.clone());
        block_on(client.sync_table("t")).unwrap();
        block_on(append_to_each_key(&client));
        versions += 1;
        shelf().stalled = vec![0, 1];
        let sync = runtime().spawn(async move { syncing.sync_table("t").await });
        wait_until("the old writer commits", || shelf().waiting == [old]);
        block_on(client.drain(&addresses[old])).unwrap();
        wait_until("the new one does too", || shelf().waiting == [old, 1 - old]);

        let loser = if is_old_first { 1 - old } else { old };
        shelf().stalled = vec![loser];
        wait_until("the other has committed", || shelf().waiting == [loser]);
        shelf().stalled.clear();
        check(block_on(sync).unwrap().unwrap().records, versions);
        wait_until("the old writer has gone", || shelf().open == 1);
        assert_eq!(shelf().opened.last(), Some(&(1 - old)));
        block_on(client.resume(&addresses[old])).unwrap();
    }
    block_on(append_to_each_key(&client));
    let status = block_on(client.sync_table("t")).unwrap();
    check(status.records, versions + 1);
    assert_eq!(status.gaps, 0);

    // Folds wait for the table. Shards that move have to hear of it again, with no further commit.
    #[cfg(feature = "standard")]
    {
        let other = &addresses[1 - settled_lead()];
        block_on(client.drain(other)).and_then(|()| block_on(client.resume(other))).unwrap();
        settled_lead();
        let fold =
            strandlog_model::TopicChange::new().fold(Some("last-value".into())).fold_after(2);
        block_on(client.set_topic("t", fold)).unwrap();
        wait_until("each key is folded", || {
            let records = match block_on(async { client.read("t/**").await?.collect().await }) {
                // A fold has overtaken the read.
                Err(error) if error.gap().is_some() => return false,
                read => read.unwrap(),
            };
            records.iter().filter(|record| record.is_snapshot()).count() as u64 == KEYS
        });
    }
}
