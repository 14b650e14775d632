//! The meter on a stretch of work.

use std::time::{Duration, Instant};

use strandlog_client::Client;
use strandlog_model::Result;

use crate::machine::own_cpu_time;
use crate::report::Cost;

/// What some timed work took.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub elapsed: Duration,
    pub server: Cost,
    pub load_cpu: Duration,
}

impl Spent {
    /// Does `work` on the server of `client`.
    pub async fn on<T>(
        client: &Client,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(Self, T)> {
        let before = Cost::of(&client.stats().await?)?;
        let (spent, outcome) = Self::alone(work).await?;
        let server = Cost::of(&client.stats().await?)?.since(before);
        Ok((Self { server, ..spent }, outcome))
    }

    /// Does `work`, in which no server takes part.
    pub async fn alone<T>(work: impl Future<Output = Result<T>>) -> Result<(Self, T)> {
        let (start, cpu_before) = (Instant::now(), own_cpu_time());
        let outcome = work.await?;
        let (elapsed, load_cpu) = (start.elapsed(), own_cpu_time() - cpu_before);
        Ok((Self { elapsed, server: Cost::default(), load_cpu }, outcome))
    }

    pub fn add(&mut self, more: Self) {
        self.elapsed += more.elapsed;
        self.server = self.server.plus(more.server);
        self.load_cpu += more.load_cpu;
    }
}
