//! The store's list of the nodes. By it, a node with the wrong `--etcd` sees that the cluster
//! lives, and does not found it anew. It only spares an outage: safety rests on the claims.

use std::time::Duration;

use futures_lite::future::block_on;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use strandlog_client::Client;
use strandlog_model::cluster::Peering;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::Cluster;
use strandlog_tier::Store;

const NAME: &str = "nodes";
/// The most addresses that it has.
const NODES: usize = 64;
/// How often it is written while other nodes come and go.
const WRITES: usize = 3;
/// How long those have to answer. One that is starting has its port open, and says nothing.
const PATIENCE: Duration = Duration::from_secs(5);

/// The addresses that it has. A list that is damaged, or under a retired key, has none.
fn read(store: &dyn Store) -> Result<Vec<String>> {
    match block_on(store.get(NAME)) {
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
            Ok(Vec::new())
        }
        list => Ok(serde_json::from_slice(&list?.unwrap_or_default()).unwrap_or_default()),
    }
}

/// Lists the nodes that are there now, for one that has just joined.
///
/// Former ones follow while there is room, since a node that has lost its lease joins again
/// without a start.
pub(super) fn write(store: &dyn Store, cluster: &dyn Cluster) -> Result<()> {
    let (former, mut written) = (read(store)?, Vec::new());
    // Its put may have replaced that of a node which has joined since it looked.
    for _ in 0..WRITES {
        let status = block_on(cluster.fresh_status())?;
        let present: Vec<_> = status.nodes.iter().map(|it| it.address.clone()).collect();
        let absent = former.iter().filter(|node| !present.contains(node));
        let nodes: Vec<_> = present.iter().chain(absent).take(NODES).cloned().collect();
        if nodes == written {
            break;
        }
        block_on(store.put(NAME, serde_json::to_vec(&nodes).expect("strings are JSON")))?;
        written = nodes;
    }
    Ok(())
}

/// A listed node other than `own` that knows the secret of `peering`.
///
/// It need have no lease: after etcd has lost its keys none has, while a founder holds the lock.
pub(super) fn find_living(
    store: &dyn Store,
    own: &str,
    peering: Peering,
) -> Result<Option<String>> {
    let nodes = read(store)?;
    let ask = async |node: String| {
        let mut builder = Client::builder().peer(peering.secret.clone(), None);
        if let Some(pem) = &peering.tls_ca {
            builder = builder.tls_ca(pem.clone());
        }
        let is_living = builder.lobby(&node).await.is_ok();
        is_living.then_some(node)
    };
    let search = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let found = runtime.block_on(async {
            let others = nodes.into_iter().take(NODES).filter(|node| node != own);
            let answers: FuturesUnordered<_> = others.map(ask).collect();
            let mut living = answers.filter_map(std::future::ready);
            tokio::time::timeout(PATIENCE, living.next()).await.ok().flatten()
        });
        // The look-up of a name may still hang.
        runtime.shutdown_background();
        Ok(found)
    };
    // The caller may be in a runtime of its own.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, search)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
    .map_err(|error| Error::io("start a thread", &error))
}

#[cfg(test)]
mod tests {
    use strandlog_tier::Bucket;

    use super::*;

    #[test]
    fn a_get_that_fails_is_not_taken_for_an_empty_list() {
        let scratch = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(&format!("file://{}", scratch.path().display())).unwrap();
        let file = scratch.path().join(NAME);
        assert_eq!(read(&bucket), Ok(Vec::new()));
        std::fs::write(&file, "damaged").unwrap();
        assert_eq!(read(&bucket), Ok(Vec::new()));
        std::fs::remove_file(&file).unwrap();
        std::os::unix::fs::symlink(&file, &file).unwrap();
        assert!(read(&bucket).unwrap_err().message().contains("cannot get"));
    }
}
