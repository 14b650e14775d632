//! Whether a start may take its store, and the restore of an empty directory's own files.
//!
//! All that can refuse a start comes before the claim, since that fences whoever has the store.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::future::block_on;
use strandlog_engine::catalog::Catalog;
use strandlog_model::codec::Scheme;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::{Bucket, Chain, Head, Store};

use super::keeper::Keeper;
use super::root::{Served, Stored};
use super::{Tenure, Tie, schemes};
use crate::directory::{self, Directory, Identity};
use crate::{Config, catalog};

/// The right to a store, and its chain, claimed.
pub(crate) struct Claim {
    bucket: Bucket,
    tie: Tie,
    keeper: Keeper,
    /// As in the store's manifest, but never of another owner.
    served: Served,
    schemes: BTreeSet<Scheme>,
}

/// The highest id in the local catalog. If that cannot be read, opening it will say why.
fn last_id(directory: &Directory) -> u32 {
    let bytes = std::fs::read(directory.file(catalog::NAME)).unwrap_or_default();
    catalog::decode(&bytes, &directory.coding).map_or(u32::MAX, |(_, catalog, _)| catalog.last_id())
}

/// The schemes that the store's objects may need from now on. It fails if one of them is in use
/// and its key is missing, which no shard would notice before its claim.
fn schemes(
    directory: &Directory,
    bucket: &Bucket,
    stored: Option<&Stored>,
) -> Result<BTreeSet<Scheme>> {
    let coding = &directory.coding;
    let mut schemes = stored.map(|stored| stored.schemes.clone()).unwrap_or_default();
    if schemes.extract_if(.., |&scheme| coding.check(scheme).is_err()).count() > 0 {
        block_on(schemes::check_objects(bucket, coding))?;
    }
    let local = directory.schemes.iter().map(|&(_, scheme)| scheme).chain([coding.scheme()]);
    schemes.extend(local.filter(|scheme| !scheme.is_plain()));
    Ok(schemes)
}

impl Claim {
    /// Takes the store of `config`, if it has one. For a restore it makes the directory too.
    pub fn make(config: &Config, directory: &Directory) -> Result<Option<Self>> {
        let mut tie = Tie::read(directory)?;
        let Some(url) = &config.store else {
            return tie.map_or(Ok(None), |tie| {
                let data = config.data.display();
                Err(Error::bad_input(format!(
                    "{data} keeps its files in a store; start it with --store {}",
                    tie.url
                )))
            });
        };
        let bucket = Bucket::open(url)?.with_coding(directory.coding.clone());
        let (head, stored) = block_on(Stored::newest(&bucket))?;
        let (data, store) = (config.data.display(), bucket.describe(""));
        let restores = directory.is_empty() && stored.is_some();
        let resumes = tie.as_ref().is_some_and(|tie| tie.is_restoring);
        if let Some(stored) = &stored {
            let may_take = (restores && config.restore) || resumes;
            if stored.cluster.is_some() && !may_take {
                return Err(Error::bad_input(format!(
                    "{store} belongs to a cluster; join that with --etcd, or stop it and take its \
                     data over with --restore, either way with an empty --data"
                )));
            }
            config.check_fits(stored.identity.shards)?;
        }
        let schemes = schemes(directory, &bucket, stored.as_ref())?;
        let served = stored.as_ref().map(|stored| stored.served).unwrap_or_default();
        if let Some(tie) = &mut tie
            && served.owner == tie.owner
            && tie.starts.contains(&served.start)
            && !tie.starts.contains(&head.owner)
        {
            // A copy of this directory has claimed the store, and its shards have refused to open.
            tie.starts.push(head.owner);
        }
        let start = directory::random()?;
        match (tie, stored) {
            (_, Some(_)) if restores && (config.restore || resumes) => {
                Self::restore(directory, bucket, url, start)
            }
            (_, Some(_)) if restores => Err(Error::bad_input(format!(
                "{store} has the data of a server, and {data} is empty; add --restore to take \
                 that data over, or give a store of its own"
            ))),
            (Some(tie), Some(stored))
                if tie.admit(&bucket, head).is_ok()
                    && stored.catalog.last_id() > last_id(directory) =>
            {
                let message = format!(
                    "{store} has topics or groups that {data} lacks, so that is an old copy; \
                     use --restore with an empty --data"
                );
                Err(Error::new(ErrorKind::Failed, message))
            }
            (Some(tie), _) => Self::renew(
                directory,
                bucket,
                (Tie { url: url.clone(), ..tie }, head, served.start),
                start,
            ),
            (None, Some(_)) => Err(Error::bad_input(format!(
                "{store} has the data of another server than {data}; give a store of its own, \
                 or use --restore with an empty --data"
            ))),
            (None, None) if config.restore => {
                Err(Error::bad_input(format!("{store} has nothing to restore; check --store")))
            }
            (None, None) => {
                let store = bucket.clone();
                let admit = move |head: Head| match head.manifest {
                    0 => Ok(()),
                    _ => Err(Chain::fenced(&store)),
                };
                Self::begin(directory, bucket, (url, start, false), admit).map(|it| it.0)
            }
        }
        .map(|claim| {
            let owner = claim.tie.owner;
            Some(Self {
                served: Served {
                    owner,
                    start: if served.owner == owner { served.start } else { 0 },
                    is_leaving: config.cluster.etcd.is_some(),
                },
                schemes: &schemes | &claim.schemes,
                ..claim
            })
        })
    }

    /// Makes the directory a new owner of the store.
    fn begin(
        directory: &Directory,
        bucket: Bucket,
        (url, start, is_restoring): (&str, u64, bool),
        admit: impl Fn(Head) -> Result<()> + Send + 'static,
    ) -> Result<(Self, Head)> {
        let (keeper, head) = Self::claim(&bucket, start, admit)?;
        let tie = Tie { url: url.to_owned(), owner: head.claim, starts: vec![start], is_restoring };
        tie.write(directory)?;
        Ok((
            Self { bucket, tie, keeper, served: Served::default(), schemes: BTreeSet::new() },
            head,
        ))
    }

    fn restore(directory: &Directory, bucket: Bucket, url: &str, start: u64) -> Result<Self> {
        let (claim, head) = Self::begin(directory, bucket, (url, start, true), |_| Ok(()))?;
        // Only now is the former owner sure to add no topic or group.
        let stored = block_on(Stored::read(&claim.bucket, head))?;
        let mut stored = stored.ok_or_else(|| Chain::fenced(&claim.bucket))?;
        stored.release_holds();
        directory.make(&stored.identity, &stored.catalog)?;
        tracing::info!("restoring from {url}");
        let schemes = stored.schemes.into_iter().filter(|&it| directory.coding.check(it).is_ok());
        Ok(Self { schemes: schemes.collect(), ..claim })
    }

    /// Claims the store again for the owner of `tie`.
    fn renew(
        directory: &Directory,
        bucket: Bucket,
        (tie, head, served): (Tie, Head, u64),
        start: u64,
    ) -> Result<Self> {
        tie.admit(&bucket, head)?;
        let mut next = tie.clone();
        next.starts.retain(|&it| it == head.owner || it == served);
        next.starts.push(start);
        // On a full disk it must still start, and so goes on under its last name.
        let (tie, start) = match next.write(directory) {
            Ok(()) => (next, start),
            Err(_) => (Tie { starts: vec![head.owner], ..tie }, head.owner),
        };
        let (own, store) = (tie.clone(), bucket.clone());
        let (keeper, _) = Self::claim(&bucket, start, move |head| own.admit(&store, head))?;
        Ok(Self { bucket, tie, keeper, served: Served::default(), schemes: BTreeSet::new() })
    }

    fn claim(
        bucket: &Bucket,
        start: u64,
        admit: impl Fn(Head) -> Result<()> + Send + 'static,
    ) -> Result<(Keeper, Head)> {
        let (bucket, nonce) = (bucket.clone(), directory::random()?);
        Keeper::spawn(async move || {
            let chain = Chain::claim(Rc::new(bucket), (start, nonce), admit).await?;
            chain.probe().await.map(|()| chain)
        })
    }

    pub fn is_restoring(&self) -> bool {
        self.tie.is_restoring
    }

    /// Puts the catalog in the store, and keeps it there from now on.
    pub fn start(
        self,
        config: &Config,
        identity: &Identity,
        catalog: &Catalog,
    ) -> Result<Arc<Tenure>> {
        let Self { bucket, tie, keeper, served, schemes } = self;
        keeper.begin(identity.clone(), (served, schemes), catalog.clone(), config.upload_after);
        block_on(keeper.stored())?;
        let local_bytes = config.local_bytes(identity.shards);
        let (upload_after, is_leaving) = (config.upload_after, served.is_leaving);
        Ok(Arc::new(Tenure { bucket, tie, keeper, local_bytes, upload_after, is_leaving }))
    }
}
