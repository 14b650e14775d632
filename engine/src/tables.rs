//! The index's files, as the index asks for them.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use futures_util::future::LocalBoxFuture;
use strandlog_index::{Index, Io, Storage, TableId, TableSink};
use strandlog_model::Result;

use crate::Budget;
use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name, Sink};

pub(crate) struct Tables {
    files: Rc<Files>,
    /// Tables that the index is done with.
    released: RefCell<Vec<TableId>>,
    /// Tables that the checkpoint on disk may name, and which must therefore stay.
    pub named: RefCell<BTreeSet<TableId>>,
}

impl Tables {
    pub fn new(files: Rc<Files>) -> Self {
        Self { files, released: RefCell::default(), named: RefCell::default() }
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
        let index = Index::open(self.clone(), budget, checkpoint.map(|it| it.manifest.as_slice()));
        let index = index.map_err(|error| error.at(self.files.describe(Name::Checkpoint)))?;
        self.named.replace(index.tables().into_iter().collect());
        Ok(Rc::new(index))
    }

    /// The tables whose files may now be removed.
    pub fn take_unnamed(&self) -> Vec<TableId> {
        let named = self.named.borrow();
        self.released.borrow_mut().extract_if(.., |table| !named.contains(table)).collect()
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
            let sink = Sink::create(self.files.clone(), Name::Table(table)).await?;
            Ok(Box::new(sink) as Box<dyn TableSink>)
        })
    }

    fn describe(&self, table: TableId) -> String {
        self.files.describe(Name::Table(table))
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
