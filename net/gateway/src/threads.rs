//! The threads that a gateway runs on.

use std::net::TcpListener;
use std::num::NonZero;
use std::thread;
use std::time::Duration;

use strandlog_model::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};

const MOST_WORKERS: usize = 8;
/// How long blocking work may hold up a drop. It is left to end by itself after that.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// A tokio runtime that may be made, waited on and dropped anywhere, also inside another.
///
/// Once it is dropped, its tasks are gone and their sockets are closed.
pub struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    /// Starts a thread called `name` for every two cores that the process may use, and up to 8.
    pub fn start(name: &str) -> Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers = cores.div_ceil(2).min(MOST_WORKERS);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(workers).max_blocking_threads(workers).thread_name(name);
        let runtime = builder.enable_all().build();
        let runtime = runtime.map_err(|error| Error::io("start a gateway's threads", &error))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Spawns tasks on them.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Makes `listener` one that their tasks can accept from.
    pub fn adopt(&self, listener: TcpListener) -> Result<tokio::net::TcpListener> {
        let _inside = self.handle.enter();
        let adopted = listener.set_nonblocking(true).map(|()| listener);
        adopted.and_then(tokio::net::TcpListener::from_std).map_err(|it| Error::io("listen", &it))
    }

    /// Runs `work` on them and blocks until it ends. It gives `None` if that has panicked.
    pub fn wait_for<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (done, outcome) = std::sync::mpsc::channel();
        self.handle.spawn(async move { done.send(work.await).is_ok() });
        outcome.recv().ok()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // tokio refuses to wait on a thread that drives a runtime, as the caller's may.
        thread::scope(|scope| {
            let end = || self.runtime.take().map(|runtime| runtime.shutdown_timeout(LAST_WAIT));
            thread::Builder::new().spawn_scoped(scope, end).ok();
        });
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_drop_inside_another_runtime_closes_its_port() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, threads) = (listener.local_addr().unwrap(), Threads::start("test").unwrap());
        let listener = threads.adopt(listener).unwrap();
        threads.handle().spawn(async move { while listener.accept().await.is_ok() {} });
        assert_eq!(threads.wait_for(async { 7 }), Some(7));
        assert!(TcpListener::bind(address).is_err());

        drop(threads);
        TcpListener::bind(address).unwrap();
    }
}
