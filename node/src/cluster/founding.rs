//! Finds the cluster that etcd and the store agree on, or founds one.
//!
//! A founder claims the store's own chain, as a restore does, and that claim's number is the
//! *era*. It fences whoever had the store: a single server, or a cluster whose etcd is lost.

use std::cell::Cell;
use std::fs;

use futures_lite::future::block_on;
use strandlog_cluster::{Charter, Etcd};
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::cluster::Peering;
use strandlog_model::{Error, ErrorKind, Result, Token};
use strandlog_tier::{Bucket, Head, Store};

use super::catalog::{is_of_era, manifest};
use super::pen::Pen;
use super::{conversion, keys, roll, room, store};
use crate::directory::{self, IDENTITY, Identity};
use crate::site::Site;
use crate::store::root::{Founding, Stored};
use crate::store::{Enrolment, Tie, schemes};

/// A node that has yet to learn whether its directory, its store and its etcd belong together.
pub(super) struct Applicant<'a> {
    site: &'a Site<'a>,
    url: &'a str,
    pub bucket: Bucket,
    /// Its own, and what vouches for other nodes.
    address: &'a str,
    tls_ca: Option<Vec<u8>>,
    /// How messages name the directory and the store.
    data: String,
    store: String,
}

impl<'a> Applicant<'a> {
    pub fn new(
        site: &'a Site,
        url: &'a str,
        address: &'a str,
        tls_ca: Option<Vec<u8>>,
    ) -> Result<Self> {
        let bucket = Bucket::open(url)?.with_coding(site.directory.coding.clone());
        let (data, store) = (site.config.data.display().to_string(), bucket.describe(""));
        Ok(Self { site, url, bucket, address, tls_ca, data, store })
    }

    /// The cluster's charter, and what its store has.
    pub fn find_or_found(&self, etcd: &Etcd) -> Result<(Charter, Founding, Stored)> {
        let (current, is_stale) = (Cell::new(None), Cell::new(false));
        let is_current = |charter: &Charter| {
            let stored = self.read_under(charter)?;
            is_stale.set(stored.is_none());
            current.set(stored);
            Ok(!is_stale.get())
        };
        let charter = etcd.charter(is_current, || self.found(is_stale.get()))?;
        let stored = match current.take().filter(|(founding, _)| founding.era == charter.era) {
            None => self.read_under(&charter)?,
            current => current,
        };
        let (founding, stored) = stored.ok_or_else(|| self.overtaken())?;
        Ok((charter, founding, stored))
    }

    /// Makes the directory a node's of that cluster, unless it is already.
    pub fn enrol(&self, identity: &Identity, era: u64) -> Result<()> {
        let new =
            Enrolment { identity: identity.clone(), url: self.url.to_owned(), era: Some(era) };
        if self.enrolment()?.is_none_or(|old| old != new) {
            new.write(self.site.directory)?;
        }
        conversion::clear(self.site.directory)
    }

    fn enrolment(&self) -> Result<Option<Enrolment>> {
        Enrolment::read_in(&self.site.config.data)
    }

    /// What the store has, if that is the cluster of `charter`. `None` if it has been taken from that.
    fn read_under(&self, charter: &Charter) -> Result<Option<(Founding, Stored)>> {
        let ((head, stored), store) = (self.read()?, &self.store);
        let Some(stored) = stored.filter(|it| it.identity.name == charter.identity) else {
            let has = if head.manifest == 0 { "is empty" } else { "has other data" };
            return Err(Error::bad_input(format!(
                "etcd has a cluster, and {store} {has}; give the --store of the other nodes, \
                 or for a new cluster add a /NAME of its own to --etcd"
            )));
        };
        let is_current = |it: &Founding| it.era == charter.era && is_of_era(head, it.era);
        let Some(founding) = stored.cluster.clone().filter(is_current) else { return Ok(None) };
        match conversion::is_single(self.site.directory) {
            true => Err(self.too_late(&stored)),
            false => Ok(Some((founding, stored))),
        }
    }

    /// What the store has, if this node could serve that.
    fn read(&self) -> Result<(Head, Option<Stored>)> {
        let (head, stored) = block_on(Stored::newest(&self.bucket))?;
        if let Some(Enrolment { identity, url, .. }) = self.enrolment()?
            && stored.as_ref().is_none_or(|stored| stored.identity != identity)
        {
            let (data, store) = (&self.data, &self.store);
            let has = if stored.is_none() { "is empty" } else { "has another's data" };
            return Err(Error::bad_input(format!(
                "{data} belongs to the cluster whose store was {url}, and {store} {has}; \
                 check --store, or give an empty --data"
            )));
        }
        stored.iter().try_for_each(|stored| self.check_fits(&stored.identity, &stored.catalog))?;
        Ok((head, stored))
    }

    fn check_fits(&self, &Identity { shards, .. }: &Identity, catalog: &Catalog) -> Result<()> {
        let config = self.site.config;
        if let Some(wanted) = config.shards.filter(|&wanted| wanted != shards) {
            return Err(Error::bad_input(format!(
                "{} was made with {shards} shards, and that cannot change to {wanted}; \
                 leave --shards out",
                self.store
            )));
        }
        room::max_shards(config, shards)?;
        config.extensions.check(catalog)
    }

    /// Takes the store for a new era. If it `replaces` a charter, etcd had an older one.
    fn found(&self, replaces: bool) -> Result<Charter> {
        let (Site { config, directory, cores, .. }, bucket) = (self.site, &self.bucket);
        if conversion::is_single(directory) {
            match self.read()?.1 {
                Some(stored) if stored.cluster.is_some() && !self.is_restoring()? => {
                    return Err(self.too_late(&stored));
                }
                _ => conversion::convert(self.site, self.url)?,
            }
        }
        let (before, former) = self.read()?;
        let identity = match &former {
            Some(former) => self.check_takes(former, replaces).map(|()| former.identity.clone())?,
            None => {
                let name = format!("{:016x}", directory::random()?);
                let identity = Identity { name, shards: room::new_shards(config, cores.len()) };
                self.check_fits(&identity, &Catalog::default()).map(|()| identity)?
            }
        };
        store::check_conditional_puts(bucket)?;

        // As an owner that is no era, so that no lead can follow it.
        let (owner, overtaken) = (directory::random()? | 1 << 63, self.overtaken());
        let admit = move |head: Head| match before.manifest == 0 && head.manifest > 0 {
            true => Err(overtaken.clone()),
            false => Ok(()),
        };
        let pen = Pen::claim(bucket.clone(), owner, admit)?;
        // Only now is the former owner sure to add nothing.
        let head = pen.settle()?;
        let (mut catalog, mut used) = (Catalog::default(), vec![directory.coding.scheme()]);
        if let Some(mut stored) = block_on(Stored::read(bucket, head))? {
            stored.release_holds();
            used.extend(stored.schemes.iter().filter(|&&it| directory.coding.check(it).is_ok()));
            catalog = stored.catalog;
        }
        keys::mark(bucket, used)?;
        let raised = catalog.changes_for_cluster();
        raised.iter().for_each(|change| catalog.apply(change));
        let (era, shards) = (pen.claim, identity.shards);
        pen.add(manifest(&identity, &Founding { era, secret: secret()? }, &catalog))?;
        // A failure leaves them to the lead.
        pen.prune(head.manifest).ok();

        tracing::info!(store = self.store, era, shards, "founded the cluster");
        match former.map(|former| former.cluster) {
            Some(Some(_)) => tracing::warn!("any nodes that still run on a former etcd are fenced"),
            Some(None) => tracing::info!("the single server that had the store is fenced"),
            None => {}
        }
        for change in &raised {
            if let Change::PutTopic { tenant, topic } = change {
                let tenant = catalog.tenants.by_id(*tenant).map(|it| it.name.as_str()).ok();
                tracing::info!(tenant, topic = topic.name, "raised a topic's durability to store");
            }
        }
        Ok(Charter { identity: identity.name, shards, era })
    }

    /// Checks that taking the store from its `former` owner is what its operator wants.
    fn check_takes(&self, former: &Stored, replaces: bool) -> Result<()> {
        let (data, store, coding) = (&self.data, &self.store, &self.site.directory.coding);
        if former.served.is_leaving {
            let message = format!(
                "{store} may have only a part of a single server's data, since its upload was cut \
                 short; start the node with that server's --data first, or accept the loss by \
                 running `serve --restore` once"
            );
            return Err(Error::new(ErrorKind::Failed, message));
        }
        // Or a forgotten node would take the store back whenever it is restarted.
        let era = former.cluster.as_ref().map(|founding| founding.era);
        let own = self.enrolment()?.and_then(|enrolment| enrolment.era);
        if own.is_some() && own != era && (replaces || era.is_none()) {
            let who = if era.is_none() { "a single server" } else { "a cluster on another etcd" };
            let message = format!(
                "{who} has taken over {store} since {data} was last used; to take it back, stop \
                 that, and start this node with an empty --data"
            );
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        if let Some(Founding { secret, .. }) = former.cluster.clone() {
            let peering = Peering { secret, tls_ca: self.tls_ca.clone() };
            if let Some(node) = roll::find_living(&self.bucket, self.address, peering)? {
                // No bad input, since it passes if the nodes are about to fill this etcd again.
                let message = format!(
                    "the cluster in {store} runs, and this etcd does not have it under this name; \
                     give the --etcd of its node {node}, or stop all nodes to move it to this one"
                );
                return Err(Error::new(ErrorKind::Failed, message));
            }
        }
        match keys::lacking(&former.schemes, coding).is_empty() {
            true => Ok(()),
            false => block_on(schemes::check_objects(&self.bucket, coding)),
        }
    }

    /// Whether the directory is a single server's that has yet to finish taking the store.
    fn is_restoring(&self) -> Result<bool> {
        Ok(Tie::read(self.site.directory)?.is_some_and(|tie| tie.is_restoring))
    }

    /// The error for a single server's directory, when a cluster has the store.
    fn too_late(&self, stored: &Stored) -> Error {
        let (data, store) = (&self.data, &self.store);
        let own = fs::read(self.site.directory.file(IDENTITY)).ok();
        Error::bad_input(match own.and_then(|file| Identity::decode(&file).ok()) {
            Some(own) if own == stored.identity => format!(
                "{data} is a single server's, and a cluster has taken over {store} without it. \
                 The cluster has all that this server had uploaded, which after a clean stop is \
                 everything; start this node with an empty --data"
            ),
            _ => format!(
                "{data} has other data than the cluster in {store}, and two cannot be merged; \
                 give an empty --data, or found a cluster with a store and an etcd path of its own"
            ),
        })
    }

    fn overtaken(&self) -> Error {
        let message = format!("another server has just taken over {}; check --store", self.store);
        Error::new(ErrorKind::Fenced, message)
    }
}

fn secret() -> Result<Token> {
    let parts = (0..4).map(|_| directory::random().map(|bits| format!("{bits:016x}")));
    Ok(Token::new(&parts.collect::<Result<String>>()?))
}
