//! Where a running workload stands, for whoever wants to show it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};

use crate::ledger::broken;

/// The seconds that a workload may stand still before it fails.
const PATIENCE_SECS: u32 = 60;

/// A gauge that one workload sets and any thread may read.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Gauge>);

#[derive(Debug, Default)]
struct Gauge {
    stage: Mutex<(String, u64)>,
    done: AtomicU64,
}

impl Progress {
    /// What the workload is doing, the steps of that which are done, and how many there are.
    pub fn read(&self) -> (String, u64, u64) {
        let (stage, steps) = lock(&self.0.stage).clone();
        (stage, self.0.done.load(Relaxed).min(steps), steps)
    }

    pub(crate) fn begin(&self, stage: &str, steps: u64) {
        *lock(&self.0.stage) = (stage.to_owned(), steps);
        self.0.done.store(0, Relaxed);
    }

    #[inline]
    pub(crate) fn advance(&self, steps: u64) {
        // There is one writer, so this need not pay for a locked instruction.
        self.0.done.store(self.0.done.load(Relaxed) + steps, Relaxed);
    }

    /// Runs `work`, and fails it if the gauge stands still for too long. A record that never
    /// comes shows only so, and watching from here spares each wait a timer of its own.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            error = self.stalled() => Err(error),
        }
    }

    async fn stalled(&self) -> Error {
        let (mut last, mut still) = (self.read(), 0);
        while still < PATIENCE_SECS {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = self.read();
            still = if now == last { still + 1 } else { 0 };
            last = now;
        }
        let (stage, done, steps) = last;
        broken(format!(
            "{stage} stood at {done} of {steps} for {PATIENCE_SECS} s: \
             a record was lost, or the server has stalled"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_work_goes_on_and_stalled_work_fails() {
        let progress = Progress::default();
        progress.begin("consuming", 4);
        let work = async {
            for _ in 0..3 {
                tokio::time::sleep(Duration::from_secs(50)).await;
                progress.advance(1);
            }
            std::future::pending::<Result<()>>().await
        };
        let error = progress.watch(work).await.unwrap_err();
        assert!(error.message().contains("consuming stood at 3 of 4"), "{error}");
    }
}
