//! A program that embeds the server, with a sink of its own that fails in every way that it may.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::sink::{Row, Sink, Writer};
use strandlog_model::{Error, ErrorKind, Pattern, Result, TableSettings};
use strandlog_node::{Config, Node};

use crate::harness::wait_until;

#[derive(Default)]
struct Shelf {
    rows: Vec<(String, u64)>,
    mark: Option<String>,
    /// While it is there, calls fail at random.
    faults: Option<fastrand::Rng>,
    failures: usize,
}

#[derive(Clone, Default)]
struct Flaky(Arc<Mutex<Shelf>>);

struct Pen {
    shelf: Flaky,
    rows: Vec<(String, u64)>,
}

impl Flaky {
    fn may_fail(&self, one_in: u32) -> Result<()> {
        let mut shelf = self.0.lock().unwrap();
        if shelf.faults.as_mut().is_none_or(|random| random.u32(..one_in) > 0) {
            return Ok(());
        }
        shelf.failures += 1;
        Err(Error::new(ErrorKind::Failed, "the shelf wobbles"))
    }
}

impl Sink for Flaky {
    fn check(&self, _: &str, _: &TableSettings) -> Result<Option<String>> {
        Ok(None)
    }

    fn open(&self, _: &str, _: &TableSettings) -> Result<Box<dyn Writer>> {
        self.may_fail(8)?;
        Ok(Box::new(Pen { shelf: self.clone(), rows: Vec::new() }))
    }
}

impl Writer for Pen {
    fn mark(&self) -> Option<String> {
        self.shelf.0.lock().unwrap().mark.clone()
    }

    fn write(&mut self, Row { record, .. }: Row<'_>) -> Result<()> {
        self.rows.push((String::from_utf8_lossy(record.body.key).into(), record.stamp.version.0));
        self.shelf.may_fail(100)
    }

    fn commit(&mut self, mark: &str) -> Result<()> {
        self.shelf.may_fail(8)?;
        let mut shelf = self.shelf.0.lock().unwrap();
        shelf.rows.append(&mut self.rows);
        shelf.mark = Some(mark.to_owned());
        drop(shelf);
        // It has landed, and the answer is lost.
        self.shelf.may_fail(8)
    }

    fn is_full(&self) -> bool {
        self.rows.len() == 7
    }
}

#[tokio::test]
async fn each_record_reaches_a_failing_sink_once_and_in_its_order() {
    let (data, sink) =
        (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Flaky::default());
    let mut config = Config::default();
    (config.data, config.listen, config.shards) =
        (data.path().into(), "127.0.0.1:0".into(), Some(3));
    config.extensions.register_sink("shelf", sink.clone());
    let node = Node::start(config).unwrap();
    let client = Client::connect(node.address().to_string()).await.unwrap();
    let mut settings = TableSettings::new(Pattern::new("t/in/*").unwrap(), "shelf");
    settings.commit_after = Some(Duration::from_millis(10));
    client.create_table("t", None, settings).await.unwrap();
    sink.0.lock().unwrap().faults = Some(fastrand::Rng::with_seed(1));

    let (mut random, mut model) = (fastrand::Rng::with_seed(2), Vec::new());
    for _ in 0..30 {
        for _ in 0..random.usize(..40) {
            let key = format!("t/{}/{}", ["in", "in", "out"][random.usize(..3)], random.u8(..9));
            let version = client.append(&*key, "v").await.unwrap().version.0;
            model.extend(key.starts_with("t/in").then_some((key, version)));
        }
        let status = loop {
            match client.sync_table("t").await {
                Ok(status) => break status,
                Err(error) => assert_eq!(error.message(), "the shelf wobbles"),
            }
        };
        let mut rows = sink.0.lock().unwrap().rows.clone();
        // By key alone, so that each key's order counts.
        [&mut rows, &mut model].into_iter().for_each(|it| it.sort_by(|a, b| a.0.cmp(&b.0)));
        assert_eq!((rows, status.records, status.gaps), (model.clone(), model.len() as u64, 0));
    }
    assert!(sink.0.lock().unwrap().failures > 10);

    drop(node);
    // The test has one, and the server's settings may have another.
    wait_until("a dropped server drops its writer", || Arc::strong_count(&sink.0) <= 2);
}
