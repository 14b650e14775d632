//! The way to etcd, and the thread on which a node talks to it and to other nodes.

mod address;
mod gateway;
mod keys;

use std::sync::{Arc, mpsc};

use strandlog_model::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};

use self::address::Address;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::keys::{Entry, LeaseId, Revision, Write};

/// What TLS to etcd needs beyond the machine's own certificates, in PEM.
#[derive(Default)]
pub struct EtcdTls {
    /// The certificates that vouch for etcd.
    pub ca: Option<Vec<u8>>,
    /// This node's certificate with its chain, and its key.
    pub identity: Option<Vec<u8>>,
}

/// One cluster's part of an etcd.
pub struct Etcd {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) tasks: Handle,
    runtime: Option<Runtime>,
}

impl Etcd {
    /// Checks that one of `urls` answers. Each is like `http://[USER:PASSWORD@]HOST:PORT[/CLUSTER]`.
    pub fn connect(urls: &str, tls: &EtcdTls) -> Result<Self> {
        let gateway = Arc::new(Gateway::new(Address::parse(urls)?, tls)?);
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("cluster").enable_all().build();
        let runtime = runtime.map_err(|error| Error::io("start a thread", &error))?;
        let etcd = Self { gateway, tasks: runtime.handle().clone(), runtime: Some(runtime) };
        etcd.run(|gateway| async move { gateway.entries().await }).map(|_| etcd)
    }

    /// Has its thread do `work`, and waits for that. The caller may be in a runtime of its own.
    pub(crate) fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Gateway>) -> F,
    ) -> Result<T> {
        let (work, (done, outcome)) = (work(self.gateway.clone()), mpsc::channel());
        self.tasks.spawn(async move { done.send(work.await).ok() });
        outcome.recv().map_err(|_| stopping())?
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the node is stopping")
}
