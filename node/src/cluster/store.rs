//! The object store as a node's shards use it, and the checks on it.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;
use futures_util::future::LocalBoxFuture;
use strandlog_engine::Tiering;
use strandlog_model::{Error, ErrorKind, Result, ShardId};
use strandlog_server::Remote;
use strandlog_tier::{Bucket, Chain, Store};

use crate::{Config, directory};

/// An empty object that every node tries to make again.
const PROBE: &str = "probe";

pub(super) struct SharedStore {
    bucket: Bucket,
    era: u64,
    /// Each shard's part of the local disk.
    local_bytes: Option<u64>,
    upload_after: Duration,
}

impl SharedStore {
    pub fn new(config: &Config, bucket: Bucket, era: u64, max_shards: u16) -> Self {
        let (local_bytes, upload_after) = (config.local_bytes(max_shards), config.upload_after);
        Self { bucket, era, local_bytes, upload_after }
    }
}

impl fmt::Debug for SharedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in era {}", self.bucket.describe(""), self.era)
    }
}

impl Remote for SharedStore {
    fn tiering(&self, shard: ShardId) -> Tiering {
        let folder = Rc::new(self.bucket.folder(&directory::shard_name(shard.0)));
        let tiering = Tiering::new(folder, self.era, self.local_bytes);
        Tiering { upload_after: self.upload_after, ..tiering }.for_cluster()
    }

    /// A change is in the store before any shard hears of it.
    fn store_catalog(&self) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn figures(&self) -> Vec<(&'static str, u64)> {
        self.bucket.figures().to_vec()
    }
}

/// Checks that the store refuses to create an object that is there, as all fencing needs.
/// Each node does, since each may reach it by another way.
pub(super) fn check_conditional_puts(store: &dyn Store) -> Result<()> {
    let create = || block_on(store.create_plain(PROBE, Vec::new()));
    if !(create()? && create()?) {
        return Ok(());
    }
    let message = format!(
        "{} ignores conditional puts, so two nodes could overwrite each other's data; \
         use a store that honours If-None-Match",
        store.describe("")
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Tells whether the store answers gets and puts, since it may refuse only one kind.
///
/// It gets the era's claim, which is small and never deleted. Its put finds the object there, and
/// so adds no version to a bucket that keeps them.
pub(super) fn probe(bucket: Bucket, era: u64) -> Arc<dyn Fn() -> Result<()> + Send + Sync> {
    Arc::new(move || {
        block_on(Chain::read(&bucket, era))?;
        block_on(bucket.create_plain(PROBE, Vec::new())).map(drop)
    })
}

#[cfg(test)]
mod tests {
    use strandlog_tier::{Names, Request};

    use super::*;

    /// A store that takes every put, whatever its condition.
    struct Careless(Bucket);

    impl Store for Careless {
        fn put(&self, name: &str, contents: Vec<u8>) -> Request<()> {
            self.0.put(name, contents)
        }

        fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
            let put = self.put(name, contents);
            Box::pin(async { put.await.map(|()| true) })
        }

        fn get(&self, name: &str) -> Request<Option<Vec<u8>>> {
            self.0.get(name)
        }

        fn list(&self, folder: &str) -> Names {
            self.0.list(folder)
        }

        fn delete(&self, names: Vec<String>) -> Request<()> {
            self.0.delete(names)
        }

        fn describe(&self, name: &str) -> String {
            self.0.describe(name)
        }
    }

    #[test]
    fn a_way_to_the_store_that_drops_conditions_is_found_also_by_a_later_node() {
        let scratch = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(&format!("file://{}", scratch.path().display())).unwrap();
        (0..2).for_each(|_| check_conditional_puts(&bucket).unwrap());
        let error = check_conditional_puts(&Careless(bucket)).unwrap_err();
        assert!(error.message().contains("ignores conditional puts"), "{error}");
    }
}
