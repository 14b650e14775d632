//! Turns a single server's data directory into a node's. Nothing is removed before the store has all.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::{fs, io};

use strandlog_model::Result;

use crate::directory::{Directory, IDENTITY, failed};
use crate::site::Site;
use crate::store::{Enrolment, TIE};
use crate::{catalog, single, tables, twin};

/// Whether a single server has made `directory`, though that may have lost files since.
pub(super) fn is_single(directory: &Directory) -> bool {
    let has_files = |shard| fs::read_dir(directory.shard(shard)).is_ok_and(|it| it.count() > 0);
    !Enrolment::is_in(directory)
        && (!directory.is_empty() || directory.local_shards().any(has_files))
}

/// Runs the single server for as long as it takes to put all that it has in the store at `url`.
/// The directory is then a node's, and holds nothing.
pub(super) fn convert(site: &Site, url: &str) -> Result<()> {
    let (directory, data) = (site.directory, site.config.data.display());
    tracing::info!("{data} is a single server's; uploading all of it before it founds a cluster");
    // It is there for no client.
    let (listener, _) = crate::bind("--listen", SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    let tables = Arc::new(tables::Keeper::new(site.config.extensions.sinks.clone()));
    let closed = Site { auth: true, tables: tables.clone(), ..site.clone() };
    let (started, store) = single::start(&closed, listener)?;
    tables.stop();
    started.server.stop()?;
    store.iter().try_for_each(|store| store.note_served(false))?;
    let identity = directory.identity(started.shards)?;
    Enrolment { identity, url: url.to_owned(), era: None }.write(directory)?;
    clear(directory)
}

/// Removes what a single server has left in an enrolled directory.
/// The identity goes last, so after a crash it shows that the shards' directories are that server's.
pub(super) fn clear(directory: &Directory) -> Result<()> {
    if directory.file(IDENTITY).exists() {
        for path in directory.local_shards().map(|shard| directory.shard(shard)) {
            fs::remove_dir_all(&path).map_err(failed("remove", &path))?;
        }
    }
    let files = [catalog::NAME, TIE, IDENTITY].map(|name| directory.file(name));
    for path in files.into_iter().flat_map(|path| [twin::path_of(&path), path]) {
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.map_err(failed("remove", &path))?,
        }
    }
    Ok(())
}
