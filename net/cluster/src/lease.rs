//! A node's lease, and its record under that.
//!
//! A lease counts from when its renewal was sent, so it ends here before it does in etcd.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, sleep_until};

use crate::etcd::{LeaseId, Revision, Write};
use crate::presence::{Presence, RETRY};
use crate::view::{
    Blank, CHARTER, FOUNDER, Record, View, drain_key, encode, node_key, revision_of,
};

pub(crate) struct Lease {
    span: Duration,
    origin: Instant,
    /// When it ends, in microseconds from `origin`.
    end: AtomicU64,
    /// Why it was last not renewed.
    trouble: Mutex<Option<String>>,
    /// etcd no longer has it, so only a new one will do.
    is_gone: AtomicBool,
}

impl Lease {
    pub fn new(span: Duration) -> Self {
        let (end, trouble, is_gone) = Default::default();
        Self { span, origin: Instant::now(), end, trouble, is_gone }
    }

    pub fn is_held(&self) -> bool {
        (self.origin.elapsed().as_micros() as u64) < self.end.load(Relaxed) && !self.is_gone()
    }

    /// Whether less than half of it is left, and so a renewal is overdue.
    pub fn is_running_out(&self) -> bool {
        (self.origin.elapsed() + self.span / 2).as_micros() as u64 >= self.end.load(Relaxed)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    pub fn give_up(&self) {
        self.is_gone.store(true, Relaxed);
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    /// Says whether that is news.
    pub fn note_trouble(&self, error: &Error) -> bool {
        lock(&self.trouble).replace(error.to_string()).is_none()
    }

    fn extend(&self, sent: Instant) {
        self.end.store((sent - self.origin + self.span).as_micros() as u64, Relaxed);
        lock(&self.trouble).take();
    }
}

impl Presence {
    /// Renews `lease` until etcd no longer has it.
    pub async fn renew(self: Arc<Self>, lease: LeaseId) {
        while !self.lease.is_gone() {
            let sent = Instant::now();
            match self.gateway.renew(lease).await {
                Ok(true) => {
                    self.lease.extend(sent);
                    sleep_until(sent + self.lease.span / 3).await;
                }
                Ok(false) => self.lease.give_up(),
                Err(error) => {
                    self.lease.note_trouble(&error);
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Enters `record` under a new lease. No shard may be open.
    ///
    /// It replaces one of the same address only `at_start`. That is then of a process that has
    /// died, or of one with a wrong `--advertise`, which must not take it back.
    pub async fn register(
        &self,
        record: &Record,
        at_start: bool,
        is_drained: bool,
    ) -> Result<LeaseId> {
        let view = self.look().await?;
        self.check_fit(&view, record, at_start)?;
        let address = &self.settings.address;
        let (sent, lease) = (Instant::now(), self.gateway.grant(self.lease.span).await?);
        let (node, drain) = (node_key(address), drain_key(address));
        let mut expected = vec![
            (CHARTER, revision_of(view.charter.as_ref())),
            (&node, revision_of(view.nodes.get(address))),
        ];
        let mut writes = vec![Write::Put(&node, encode(record), lease)];
        writes.extend(is_drained.then(|| Write::Put(&drain, encode(&Blank {}), lease)));
        if view.charter.is_none() {
            // etcd has lost its keys, and the store has all that matters.
            expected.push((FOUNDER, Revision::default()));
            writes.push(Write::Put(CHARTER, encode(&self.charter), LeaseId::default()));
        }
        self.gateway.write(&expected, &writes).await?;
        if self.look().await?.nodes.get(address).is_none_or(|it| it.lease != lease) {
            self.gateway.revoke(lease).await;
            return Err(Error::unavailable("the cluster changed as it joined"));
        }
        self.lease.extend(sent);
        self.lease.is_gone.store(false, Relaxed);
        Ok(lease)
    }

    fn check_fit(&self, view: &View, own: &Record, at_start: bool) -> Result<()> {
        let (etcd, address) = (self.gateway.describe(), &self.settings.address);
        if view.charter.as_ref().is_some_and(|it| it.value != self.charter) {
            let message = format!("the cluster in {etcd} was founded anew; restart this node");
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        if !at_start && view.nodes.contains_key(address) {
            let message = format!("{etcd} has another node as {address}; check --advertise");
            return Err(Error::unavailable(message));
        }
        for (node, other) in view.nodes.iter().filter(|(node, _)| *node != address) {
            let flags = [("--auth", other.value.auth, own.auth), ("TLS", other.value.tls, own.tls)];
            if let Some((flag, has, _)) = flags.into_iter().find(|it| it.1 != it.2) {
                let with = if has { "with" } else { "without" };
                return Err(Error::bad_input(format!(
                    "the node {node} runs {with} {flag}, and all nodes must agree on that"
                )));
            }
        }
        Ok(())
    }
}
