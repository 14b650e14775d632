//! All that a shard of a cluster has set going, so that none of it outlasts the shard.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::{Priority, Runtime};
use strandlog_engine::uring::UringRuntime;
use strandlog_model::Timestamp;

use super::disk::Writes;
use crate::tasks::Tasks;

/// It is the shard's runtime. To the engine, the end of its tasks is a crash.
pub(crate) struct Tether {
    runtime: Rc<UringRuntime>,
    /// The engine's tasks, and all that call it. They end at one moment, so that none meets
    /// what another has left half done.
    pub work: Rc<Tasks>,
    /// Those that only write to a socket, and so can still say farewell.
    pub answers: Rc<Tasks>,
    pub(super) writes: Rc<Writes>,
}

impl Tether {
    pub fn new(runtime: Rc<UringRuntime>) -> Self {
        Self { runtime, work: Rc::default(), answers: Rc::default(), writes: Rc::default() }
    }

    /// Returns once no task is left, and nothing more can change the shard's directory.
    pub async fn clear(&self) {
        self.work.clear().await;
        self.answers.clear().await;
        self.writes.finish().await;
    }
}

impl Runtime for Tether {
    fn now(&self) -> Timestamp {
        self.runtime.now()
    }

    fn uptime(&self) -> Duration {
        self.runtime.uptime()
    }

    fn random(&self) -> u64 {
        self.runtime.random()
    }

    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()> {
        self.runtime.sleep(span)
    }

    fn pause(&self) -> LocalBoxFuture<'static, ()> {
        self.runtime.pause()
    }

    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.runtime.spawn(priority, Box::pin(self.work.adopt(task)));
    }
}
