//! The catalog of a cluster, in the store's own chain. The lead adds links, and all nodes read on.
//!
//! A manifest comes once the links since the last weigh as much as that did. So a commit costs the
//! same however large the catalog is, and a start reads no more than twice the catalog's weight.
//!
//! A link that is not there may have been pruned. So only a listing says where the chain ends.

#[cfg(test)]
mod tests;

use futures_lite::future::block_on;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::{CatalogStore, SharedCatalog};
use strandlog_tier::{Body, Chain, Head, Store};

use super::pen::Pen;
use crate::directory::Identity;
use crate::store::root::{Contents, Founding, LINK_WEIGHT, Position, Stored};

/// A small catalog gets a manifest after this many links.
const LINKS: usize = 32;

pub(super) struct ChainCatalog<S> {
    store: S,
    identity: Identity,
    founding: Founding,
    /// That of the catalog which its user has.
    position: Position,
    /// There while it leads.
    pen: Option<Pen>,
    /// Each time that it takes the lead, it is to leave no link under a former key; and it has yet to.
    recodes: bool,
    must_recode: bool,
}

/// Whether the link at `head` is the founder's or a lead's of `era`. If so, all since the founding are.
pub(super) fn is_of_era(head: Head, era: u64) -> bool {
    head.claim == era || head.owner == era
}

fn check_era(store: &dyn Store, head: Head, era: u64) -> Result<()> {
    if is_of_era(head, era) {
        return Ok(());
    }
    let message = format!(
        "a restore or a cluster on another etcd has taken over {}; stop this node",
        store.describe("")
    );
    Err(Error::new(ErrorKind::Fenced, message))
}

/// A cluster's manifest.
pub(super) fn manifest(identity: &Identity, founding: &Founding, catalog: &Catalog) -> Body {
    let (identity, cluster) = (identity.clone(), Some(founding.clone()));
    let (changes, schemes) = (catalog.changes().collect(), Default::default());
    Contents { identity, served: None, cluster, changes, schemes }.encode()
}

fn deposed() -> Error {
    Error::new(ErrorKind::Fenced, "this node no longer writes the catalog")
}

impl<S: Store + Clone + Send + 'static> ChainCatalog<S> {
    /// For a user who has the catalog of `stored`.
    pub fn new(store: S, stored: &Stored, founding: Founding, recodes: bool) -> Self {
        let (identity, position) = (stored.identity.clone(), stored.position);
        Self { store, identity, founding, position, pen: None, recodes, must_recode: false }
    }

    /// The position at `head` or beyond, and the changes from `catalog` to there.
    async fn read_on(&self, catalog: &Catalog, head: Head) -> Result<(Position, Vec<Change>)> {
        let (store, era) = (&self.store, self.founding.era);
        let gone = || {
            let message = format!("{} has lost links of its catalog", store.describe(""));
            Error::new(ErrorKind::Failed, message)
        };
        if head.number < self.position.head.number {
            return Err(gone());
        }
        check_era(store, head, era)?;
        match self.position.read_to(store, head.number).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let (newest, stored) = Stored::newest(store).await?;
                let stored = stored.filter(|_| newest.number >= head.number).ok_or_else(gone)?;
                check_era(store, newest, era)?;
                Ok((stored.position, catalog.changes_to(&stored.catalog)))
            }
            read => read,
        }
    }

    /// Has its pen do `work`. If that is fenced, the lead has ended.
    fn write<T>(&mut self, work: impl FnOnce(&Pen) -> Result<T>) -> Result<T> {
        match work(self.pen.as_ref().ok_or_else(deposed)?) {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                self.resign();
                Err(deposed())
            }
            outcome => outcome,
        }
    }

    fn add(&mut self, body: Body) -> Result<()> {
        let (head, body) = self.write(|pen| pen.add(body))?;
        self.position = self.position.after(head, &body);
        Ok(())
    }

    fn needs_manifest(&self) -> bool {
        let Position { manifest_bytes, weight, .. } = self.position;
        self.must_recode || weight >= manifest_bytes.max(LINKS * LINK_WEIGHT)
    }

    fn add_manifest(&mut self, catalog: &Catalog) -> Result<()> {
        let former = self.position.head.manifest;
        self.add(manifest(&self.identity, &self.founding, catalog))?;
        // The links since the former stay, so that a node that is a little behind can read on.
        let first = if self.must_recode { self.position.head.manifest } else { former };
        // A failure leaves them to the next time.
        self.must_recode &= self.write(|pen| pen.prune(first)).is_err();
        Ok(())
    }
}

impl<S: Store + Clone + Send + 'static> CatalogStore for ChainCatalog<S> {
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        let head = self.write(Pen::settle)?;
        if head != self.position.head {
            let (position, missed) = block_on(self.read_on(catalog, head))?;
            if !missed.is_empty() {
                let message = "the catalog has changed meanwhile; try again";
                return Err(Error::unavailable(message));
            }
            self.position = position;
        }
        // First, so that its failure is no commit's of unknown fate.
        if self.needs_manifest() {
            self.add_manifest(catalog)?;
        }
        self.add(Body::Tail(serde_json::to_vec(changes).expect("changes hold only what JSON can")))
    }
}

impl<S: Store + Clone + Send + 'static> SharedCatalog for ChainCatalog<S> {
    fn lead(&mut self) -> Result<()> {
        self.resign();
        let (store, era) = (self.store.clone(), self.founding.era);
        let admit = move |head| check_era(&store, head, era);
        self.pen = Some(Pen::claim(self.store.clone(), era, admit)?);
        self.must_recode = self.recodes;
        Ok(())
    }

    fn resign(&mut self) {
        self.pen = None;
    }

    fn catch_up(&mut self, catalog: &Catalog) -> Result<Vec<Change>> {
        // A put that has failed could otherwise still take effect after this.
        match self.write(Pen::settle) {
            Err(error) if error.kind() != ErrorKind::Fenced => return Err(error),
            _ => {}
        }
        let newest = block_on(Chain::newest_from(&self.store, self.position.head.number))?;
        let (position, changes) = block_on(self.read_on(catalog, newest))?;
        self.position = position;
        self.pen.take_if(|pen| pen.claim != position.head.claim);
        // Claims are links too, and a cluster may change its lead often and its catalog never.
        if self.pen.is_some() && self.needs_manifest() {
            let mut newer = catalog.clone();
            changes.iter().for_each(|change| newer.apply(change));
            // The next commit tries again.
            self.add_manifest(&newer).ok();
        }
        Ok(changes)
    }

    fn revision(&self) -> u64 {
        self.position.head.number
    }
}
