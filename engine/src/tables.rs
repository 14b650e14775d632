//! The index's files, as the index asks for them.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use futures_util::future::LocalBoxFuture;
use strandlog_index::{Index, Io, Storage, TableId, TableSink};
use strandlog_model::codec::Coding;
use strandlog_model::{Offset, Result, TopicId};

use crate::Budget;
use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name, Sink};
use crate::retention::Register;

pub(crate) struct Tables {
    files: Rc<Files>,
    /// Says which keys the index is to pass over.
    pub remains: Rc<Register>,
    /// Tables that the index is done with.
    released: RefCell<Vec<TableId>>,
    /// Tables that the checkpoint on disk may name, and which must therefore stay.
    pub named: RefCell<BTreeSet<TableId>>,
    /// Tables that the next manifest is to name, and which must stay until the store has them.
    pub pinned: RefCell<BTreeSet<TableId>>,
}

impl Tables {
    pub fn new(files: Rc<Files>) -> Self {
        let (remains, released, named, pinned) = Default::default();
        Self { files, remains, released, named, pinned }
    }

    /// Opens the index that `checkpoint` names, or an empty one.
    pub fn index(
        self: Rc<Self>,
        budget: Budget,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Rc<Index>> {
        let budget = strandlog_index::Budget {
            memtable: budget.memtable,
            heads: budget.heads,
            cache: budget.blocks,
        };
        // A restore from a store that has had no checkpoint writes a blank one.
        let manifest =
            checkpoint.filter(|&it| *it != Checkpoint::default()).map(|it| &*it.manifest);
        let index = Index::open(self.clone(), budget, manifest);
        let index = index.map_err(|error| error.at(self.files.describe(Name::Checkpoint)))?;
        self.named.replace(index.tables().into_iter().collect());
        Ok(Rc::new(index))
    }

    /// The tables whose files may now be removed.
    pub fn take_unnamed(&self) -> Vec<TableId> {
        let (named, pinned) = (self.named.borrow(), self.pinned.borrow());
        let is_free = |table: &mut TableId| !named.contains(table) && !pinned.contains(table);
        self.released.borrow_mut().extract_if(.., is_free).collect()
    }
}

impl Storage for Tables {
    fn read(&self, table: TableId, position: u64, len: usize) -> Io<'_, Vec<u8>> {
        Box::pin(async move {
            let handle = self.files.reader(Name::Table(table)).await?;
            Ok(self.files.read(&handle, position, len).await?.to_vec())
        })
    }

    fn create(&self, table: TableId) -> Io<'_, Box<dyn TableSink>> {
        Box::pin(async move {
            if let Some(tier) = &self.files.tier {
                // A merge may write more than the local disk holds.
                tier.catch_up().await;
            }
            let sink = Sink::create(self.files.clone(), Name::Table(table)).await?;
            Ok(Box::new(sink) as Box<dyn TableSink>)
        })
    }

    fn describe(&self, table: TableId) -> String {
        self.files.describe(Name::Table(table))
    }

    fn table_bytes(&self) -> u64 {
        self.files.tier.iter().map(|tier| tier.settings.file_bytes()).fold(64 << 20, u64::min)
    }

    fn note_history(&self, table: TableId) {
        self.files.tier.iter().for_each(|tier| tier.note_history(table));
    }

    fn heal(&self, table: TableId) -> Io<'_, bool> {
        self.files.suspect(Name::Table(table));
        Box::pin(self.files.heal())
    }

    fn is_forgotten(&self, topic: TopicId, offset: Offset) -> bool {
        !self.remains.has(topic, |remains| &remains.remembered, offset)
    }

    fn coding(&self) -> Coding {
        self.files.coding.clone()
    }

    fn salt(&self) -> u64 {
        self.files.runtime.random()
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        self.files.runtime.pause()
    }

    fn release(&self, table: TableId) {
        self.released.borrow_mut().push(table);
    }
}

impl TableSink for Sink {
    fn write<'a>(&'a mut self, bytes: &'a [u8]) -> Io<'a, ()> {
        Box::pin(Sink::write(self, bytes))
    }

    fn finish(self: Box<Self>) -> Io<'static, ()> {
        Box::pin(Sink::finish(*self))
    }
}
