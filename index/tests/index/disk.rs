//! A storage in memory that counts, delays, fails, and checks how it is used.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_lite::future::yield_now;
use futures_util::future::LocalBoxFuture;
use strandlog_index::{Io, Storage, TableId, TableSink};
use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind, Offset, Result, TopicId};

#[derive(Default)]
pub struct Files {
    pub finished: RefCell<BTreeMap<TableId, Vec<u8>>>,
    /// Created and not released.
    pub held: RefCell<BTreeSet<TableId>>,
    pub reads: Cell<u64>,
    pub pauses: Cell<u64>,
    /// Whether every operation yields once.
    pub is_slow: Cell<bool>,
    /// How many operations succeed before one fails.
    pub fails_after: Cell<Option<u32>>,
    /// The records below this offset are forgotten.
    pub remembered_from: Cell<Offset>,
    /// `None` for plain tables.
    pub coding: RefCell<Option<Coding>>,
    salts: Cell<u64>,
}

impl Files {
    async fn operate(&self) -> Result<()> {
        if self.is_slow.get() {
            yield_now().await;
        }
        match self.fails_after.replace(self.fails_after.get().and_then(|n| n.checked_sub(1))) {
            Some(0) => Err(Error::new(ErrorKind::DiskFull, "injected")),
            _ => Ok(()),
        }
    }
}

pub struct Disk(pub Rc<Files>);

impl Storage for Disk {
    fn read(&self, table: TableId, position: u64, len: usize) -> Io<'_, Vec<u8>> {
        Box::pin(async move {
            self.0.reads.update(|reads| reads + 1);
            self.0.operate().await?;
            assert!(self.0.held.borrow().contains(&table), "{table} is read after its release");
            let files = self.0.finished.borrow();
            let bytes = files[&table].get(position as usize..position as usize + len);
            bytes.map(<[u8]>::to_vec).ok_or_else(|| Error::damaged("the file is too short"))
        })
    }

    fn create(&self, table: TableId) -> Io<'_, Box<dyn TableSink>> {
        assert!(self.0.held.borrow_mut().insert(table), "{table} is created twice");
        Box::pin(async move {
            self.0.operate().await?;
            Ok(Box::new(Sink { files: self.0.clone(), table, bytes: Vec::new() }) as _)
        })
    }

    fn is_forgotten(&self, _: TopicId, offset: Offset) -> bool {
        offset < self.0.remembered_from.get()
    }

    fn coding(&self) -> Coding {
        self.0.coding.borrow().clone().unwrap_or(Coding::PLAIN)
    }

    fn salt(&self) -> u64 {
        self.0.salts.replace(self.0.salts.get() + 1)
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        self.0.pauses.update(|pauses| pauses + 1);
        if self.0.is_slow.get() { Box::pin(yield_now()) } else { Box::pin(async {}) }
    }

    fn release(&self, table: TableId) {
        assert!(self.0.held.borrow_mut().remove(&table), "{table} is released twice");
        self.0.finished.borrow_mut().remove(&table);
    }
}

struct Sink {
    files: Rc<Files>,
    table: TableId,
    bytes: Vec<u8>,
}

impl TableSink for Sink {
    fn write<'a>(&'a mut self, bytes: &'a [u8]) -> Io<'a, ()> {
        Box::pin(async move {
            self.files.operate().await?;
            self.bytes.extend_from_slice(bytes);
            Ok(())
        })
    }

    fn finish(mut self: Box<Self>) -> Io<'static, ()> {
        Box::pin(async move {
            self.files.operate().await?;
            self.bytes.resize(self.bytes.len().next_multiple_of(512), 0xa5);
            self.files.finished.borrow_mut().insert(self.table, self.bytes);
            Ok(())
        })
    }
}
