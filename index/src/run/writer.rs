//! Writes a run, cutting it into tables of bounded size.

use std::rc::Rc;

use strandlog_model::Result;

use super::{Run, Sieve};
use crate::Tree;
use crate::entry::Digest;
use crate::store::{Pace, Store};
use crate::table::{Table, TableBuilder};

/// Dropping it releases every table that it has started.
pub(crate) struct RunWriter {
    store: Rc<Store>,
    tree: Tree,
    building: Option<TableBuilder>,
    finished: Vec<Rc<Table>>,
    pace: Pace,
    is_due: bool,
    /// The sieve that is to know the run, and the keys that it does not know yet.
    sieve: Option<(Rc<Sieve>, Vec<Digest>)>,
}

impl RunWriter {
    pub fn new(store: &Rc<Store>, tree: Tree) -> Self {
        let (store, pace) = (store.clone(), Pace::default());
        Self { store, tree, building: None, finished: Vec::new(), pace, is_due: false, sieve: None }
    }

    /// Enters the run's keys in `sieve`.
    pub fn sieved_by(self, sieve: Option<Rc<Sieve>>) -> Self {
        Self { sieve: sieve.map(|sieve| (sieve, Vec::new())), ..self }
    }

    /// Adds an entry, whose key must be above all before.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>, digest: Digest) {
        let table = self.building.get_or_insert_with(|| TableBuilder::new(&self.store, self.tree));
        table.add(key, value, digest);
        self.sieve.iter_mut().for_each(|(_, unknown)| unknown.push(digest));
        self.is_due |= self.pace.entry(key.len() + value.map_or(0, <[u8]>::len));
    }

    /// Counts about `nanos` of the caller's own work towards the next pause.
    #[inline]
    pub fn spend(&mut self, nanos: usize) {
        self.is_due |= self.pace.work(nanos);
    }

    /// Whether it is time to [`RunWriter::drain`].
    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Writes what has gathered, and lets other work run.
    pub async fn drain(&mut self) -> Result<()> {
        self.is_due = false;
        self.fill_sieve();
        match &mut self.building {
            Some(table) if table.is_full() => self.cut().await?,
            Some(table) => table.drain().await?,
            None => {}
        }
        self.store.storage.pause().await;
        Ok(())
    }

    /// The durable run, or `None` if nothing was added.
    pub async fn finish(mut self) -> Result<Option<Run>> {
        self.cut().await?;
        self.fill_sieve();
        let sieve = self.sieve.map(|(sieve, _)| sieve);
        Ok(Run::new(self.finished).map(|run| Run { sieve, ..run }))
    }

    fn fill_sieve(&mut self) {
        if let Some((sieve, unknown)) = &mut self.sieve {
            sieve.add(unknown);
            unknown.clear();
        }
    }

    async fn cut(&mut self) -> Result<()> {
        if let Some(table) = self.building.take() {
            self.finished.push(Rc::new(Box::pin(table.finish()).await?));
        }
        Ok(())
    }
}
