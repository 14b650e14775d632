//! The server's object store: who owns it, and its copy of the catalog.
//!
//! The store's own chain has the identity and the catalog, and each shard has a folder with
//! another. A start [`claim`]s the first, and the [`keeper`] then adds to it. A cluster has the
//! same chains, so either can read the other's [`root`] and take over.

mod claim;
mod enrolment;
mod keeper;
pub(crate) mod root;
pub(crate) mod schemes;
mod tie;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;
use futures_util::future::LocalBoxFuture;
use strandlog_engine::Tiering;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::codec::Coding;
use strandlog_model::{Result, ShardId};
use strandlog_server::{CatalogStore, Remote};
use strandlog_tier::{Bucket, Chain};

pub(crate) use self::claim::Claim;
pub(crate) use self::enrolment::{ENROLMENT, Enrolment};
use self::keeper::Keeper;
use self::root::Served;
pub(crate) use self::tie::{TIE, Tie};
use crate::catalog::CatalogLog;
use crate::directory::{self, Directory};

/// The store of a running server.
pub(crate) struct Tenure {
    bucket: Bucket,
    tie: Tie,
    keeper: Keeper,
    /// Each shard's part of the local disk.
    local_bytes: Option<u64>,
    upload_after: Duration,
    /// See [`Served::is_leaving`].
    is_leaving: bool,
}

fn tiering(bucket: &Bucket, tie: &Tie, shard: ShardId, local_bytes: Option<u64>) -> Tiering {
    Tiering::new(Rc::new(bucket.folder(&directory::shard_name(shard.0))), tie.owner, local_bytes)
}

impl Tenure {
    /// Notes that every shard has opened, so that one without its files is damage from now on.
    pub fn finish_start(&self, directory: &Directory) -> Result<()> {
        self.note_served(self.is_leaving)?;
        match self.tie.is_restoring {
            true => Tie { is_restoring: false, ..self.tie.clone() }.write(directory),
            false => Ok(()),
        }
    }

    /// Tells the store of this start, and whether the server [is leaving](Served::is_leaving).
    pub fn note_served(&self, is_leaving: bool) -> Result<()> {
        let start = self.tie.starts.last().copied().unwrap_or(0);
        self.keeper.note_served(Served { owner: self.tie.owner, start, is_leaving });
        block_on(self.keeper.stored())
    }
}

impl fmt::Debug for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tie.fmt(f)
    }
}

impl Remote for Tenure {
    fn tiering(&self, shard: ShardId) -> Tiering {
        Tiering {
            is_restoring: self.tie.is_restoring,
            upload_after: self.upload_after,
            ..tiering(&self.bucket, &self.tie, shard, self.local_bytes)
        }
    }

    fn store_catalog(&self) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(self.keeper.stored())
    }

    fn figures(&self) -> Vec<(&'static str, u64)> {
        self.bucket.figures().to_vec()
    }
}

/// The local catalog, whose changes the store's copy follows.
pub(crate) struct Copied {
    pub log: CatalogLog,
    pub store: Option<Arc<Tenure>>,
}

impl CatalogStore for Copied {
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        self.log.commit(catalog, changes)?;
        self.store.iter().for_each(|store| store.keeper.follow(changes));
        Ok(())
    }

    fn note(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        self.log.commit(catalog, changes)?;
        self.store.iter().for_each(|store| store.keeper.follow_at_leisure(changes));
        Ok(())
    }
}

/// The store of a stopped server, to be read only.
pub(crate) struct Visit {
    bucket: Bucket,
    tie: Tie,
}

impl Visit {
    /// Opens the store that `tie` names, or the same one at `url`.
    pub fn open(tie: Tie, url: Option<&str>, coding: Coding) -> Result<Self> {
        let bucket = Bucket::open(url.unwrap_or(&tie.url))?.with_coding(coding);
        // In any other, the evicted files would pass for lost.
        tie.admit(&bucket, block_on(Chain::newest(&bucket))?)?;
        Ok(Self { bucket, tie })
    }

    pub fn tiering(&self, shard: ShardId) -> Tiering {
        tiering(&self.bucket, &self.tie, shard, None)
    }
}
