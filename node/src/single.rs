//! Starts a server that has all its shards, and its catalog on its own disk.

use std::net::TcpListener;
use std::sync::Arc;

use strandlog_model::{Error, Result};
use strandlog_server::Server;

use crate::catalog::CatalogLog;
use crate::site::{Site, Started};
use crate::store::{Claim, Copied, Enrolment, Tenure};
use crate::{admin_token, directory};

/// Recovers the directory and serves `listener`. It gives the server's store too, if it has one.
pub(crate) fn start(site: &Site, listener: TcpListener) -> Result<(Started, Option<Arc<Tenure>>)> {
    let Site { config, directory, .. } = *site;
    if Enrolment::is_in(directory) {
        return Err(Error::bad_input(format!(
            "{} belongs to a node of a cluster; start it with --etcd, or take the cluster's data \
             over with --restore and an empty --data",
            config.data.display()
        )));
    }
    // Before the directory is made, so that a store that refuses this start leaves it empty.
    let claim = Claim::make(config, directory)?;
    let identity = directory.identity(config.new_shards(site.cores.len())?)?;
    config.check_fits(identity.shards)?;
    let (shards, (log, catalog)) =
        (directory.shards(identity.shards)?, CatalogLog::open(directory)?);
    if catalog.last_id() > 0 && !claim.as_ref().is_some_and(Claim::is_restoring) {
        directory::check_in_use(&shards)?;
    }
    config.extensions.check(&catalog)?;
    let store = claim.map(|claim| claim.start(config, &identity, &catalog)).transpose()?;
    let settings = site.settings(&identity, identity.shards, store.clone().map(|it| it as _))?;
    site.warn_of_idle_tokens(&catalog);
    let (cores, log) = (settings.cores.clone(), Box::new(Copied { log, store: store.clone() }));
    let server = Server::start(settings, listener, catalog, log)?;
    if config.auth {
        admin_token::ensure(directory, &server.handle())?;
    }
    store.iter().try_for_each(|store| store.finish_start(directory))?;
    Ok((Started { server, shards: identity.shards, cores }, store))
}
