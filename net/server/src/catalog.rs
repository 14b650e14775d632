//! The catalog's one writer, on a thread of its own.

use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::{Durability, Error, Result};

use crate::mail::{Mail, Post, Request};

/// Where the catalog is kept.
pub trait CatalogStore: Send {
    /// Makes `changes` durable, all or none. They lead on from `catalog`.
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()>;
}

pub(crate) struct Writer {
    catalog: Catalog,
    store: Box<dyn CatalogStore>,
    post: Arc<Post>,
}

impl Writer {
    pub fn new(catalog: Catalog, store: Box<dyn CatalogStore>, post: Arc<Post>) -> Self {
        Self { catalog, store, post }
    }

    pub fn run(mut self, requests: &mpsc::Receiver<Option<Request>>) {
        while let Ok(Some(request)) = requests.recv() {
            let outcome = self.grant(&request);
            request.done.send(outcome).ok();
        }
    }

    fn grant(&mut self, Request { tenant, name, wish, .. }: &Request) -> Result<()> {
        let changes = self.catalog.decide(
            *tenant,
            name,
            wish,
            self.post.shards(),
            SystemTime::now().into(),
        )?;
        let reordered = match (&changes[..], self.catalog.topics.find(*tenant, name)) {
            ([], _) => return Ok(()),
            ([Change::PutTopic { topic, .. }], _)
                if topic.settings.durability == Durability::Store
                    && self.post.settings.remote.is_none() =>
            {
                let message = "the durability store needs a server that was started with --store";
                return Err(Error::bad_input(message));
            }
            ([Change::PutTopic { topic, .. }], Some(old))
                if topic.settings.order != old.settings.order =>
            {
                topic.id
            }
            _ => return self.commit(changes),
        };
        // Its order says which shard owns each key, so no record may slip in meanwhile.
        let outcome = match self.ask_all(|count| Mail::Hold(reordered, true, count)) {
            0 => self.commit(changes),
            _ => Err(Error::bad_input(format!(
                "the order of {name:?} cannot change, because it has records; make another topic"
            ))),
        };
        self.ask_all(|count| Mail::Hold(reordered, false, count));
        outcome
    }

    fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        self.store.commit(&self.catalog, &changes)?;
        changes.iter().for_each(|change| self.catalog.apply(change));
        let changes: Arc<[Change]> = changes.into();
        self.ask_all(|applied| Mail::Changes(changes.clone(), applied));
        Ok(())
    }

    /// Waits until every core has dealt with `mail`, and adds up what they send back.
    fn ask_all(&self, mail: impl Fn(mpsc::Sender<u64>) -> Mail) -> u64 {
        let (sender, answers) = mpsc::channel();
        self.post.broadcast(|| mail(sender.clone()));
        drop(sender);
        answers.iter().sum()
    }
}
