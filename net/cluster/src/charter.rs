//! What ties the keys in etcd to one store, and how the first node writes that.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strandlog_model::{Error, ErrorKind, Result};

use crate::Etcd;
use crate::etcd::{Gateway, LeaseId, Revision, Write};
use crate::view::{Blank, CHARTER, FOUNDER, View, encode, revision_of};

/// How long a founder that has died keeps the others waiting.
const FOUNDER_LEASE: Duration = Duration::from_secs(6);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What is fixed when a cluster is founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// The name of its data.
    pub identity: String,
    /// How many shards that has.
    pub shards: u16,
    /// The claim by which it has taken the store over.
    pub era: u64,
}

async fn view(gateway: Arc<Gateway>) -> Result<View> {
    View::of(&gateway.entries().await?)
}

impl Etcd {
    /// The charter in etcd, if the store says that it `is_current`.
    ///
    /// Otherwise one node at a time gets to `found` the cluster, and its charter is written.
    pub fn charter(
        &self,
        mut is_current: impl FnMut(&Charter) -> Result<bool>,
        found: impl FnOnce() -> Result<Charter>,
    ) -> Result<Charter> {
        let mut has_waited = false;
        loop {
            let seen = self.run(view)?;
            if seen.founder.is_some() {
                if !std::mem::replace(&mut has_waited, true) {
                    tracing::info!("waiting for another node to found the cluster");
                }
                std::thread::sleep(LOOK_AGAIN);
                continue;
            }
            if let Some(charter) = &seen.charter {
                if is_current(&charter.value)? {
                    return Ok(charter.value.clone());
                }
                if let Some(node) = seen.nodes.keys().next() {
                    let message = format!(
                        "another server has taken over this cluster's store, and the node {node} \
                         still has a lease; stop that server and all nodes, and then start the nodes"
                    );
                    return Err(Error::new(ErrorKind::Fenced, message));
                }
            }
            let charter = revision_of(seen.charter.as_ref());
            if let Some(lock) = self.run(|gateway| take_lock(gateway, charter))? {
                return self.found_under(lock, found);
            }
        }
    }

    fn found_under(
        &self,
        (lease, lock): (LeaseId, Revision),
        found: impl FnOnce() -> Result<Charter>,
    ) -> Result<Charter> {
        let gateway = self.gateway.clone();
        let renewing = self.tasks.spawn(async move {
            while gateway.renew(lease).await != Ok(false) {
                tokio::time::sleep(FOUNDER_LEASE / 6).await;
            }
        });
        let charter = found();
        renewing.abort();
        self.run(|gateway| async move {
            let written = async {
                let charter = charter?;
                let put = Write::Put(CHARTER, encode(&charter), LeaseId::default());
                gateway.write(&[(FOUNDER, lock)], &[put]).await?.then_some(charter).ok_or_else(
                    || {
                        let message =
                            "this node lost its lease while it founded the cluster; start it again";
                        Error::new(ErrorKind::Failed, message)
                    },
                )
            };
            let written = written.await;
            gateway.revoke(lease).await;
            written
        })
    }
}

/// Takes the founder's lock, unless another has it or the `charter` has changed.
async fn take_lock(
    gateway: Arc<Gateway>,
    charter: Revision,
) -> Result<Option<(LeaseId, Revision)>> {
    let lease = gateway.grant(FOUNDER_LEASE).await?;
    let expected = [(FOUNDER, Revision::default()), (CHARTER, charter)];
    gateway.write(&expected, &[Write::Put(FOUNDER, encode(&Blank {}), lease)]).await?;
    let own = view(gateway.clone()).await?.founder.filter(|it| it.lease == lease);
    if own.is_none() {
        gateway.revoke(lease).await;
    }
    Ok(own.map(|it| (lease, it.revision)))
}
