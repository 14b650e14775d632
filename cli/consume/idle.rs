//! `--idle-exit`. A consumer that waits for a failover is not idle.

use std::pin::Pin;
use std::time::Duration;

use strandlog_client::Consumer;
use strandlog_model::{Result, limits};
use tokio::time::{Instant, sleep_until};

/// Times how long there has been nothing to do.
pub struct Idle {
    span: Option<Duration>,
    /// Kept between calls, since it may have asked the shards and be waiting for them.
    end: Option<Pin<Box<dyn Future<Output = Result<()>>>>>,
}

impl Idle {
    /// Without a `span` it never ends.
    pub fn new(span: Option<Duration>) -> Self {
        Self { span: span.map(|span| span.min(limits::DURATION)), end: None }
    }

    /// Notes that there was something to do. The time runs from the next [`Idle::end`].
    pub fn interrupt(&mut self) {
        self.end = None;
    }

    /// Completes when it is time to exit. It is cancel-safe.
    pub fn end<'a>(
        &'a mut self,
        consumer: &Consumer,
    ) -> impl Future<Output = Result<()>> + use<'a> {
        if let Some(span) = self.span.filter(|_| self.end.is_none()) {
            let (due, steady) = (Instant::now() + span, consumer.steady_for(span));
            self.end = Some(Box::pin(async move {
                sleep_until(due).await;
                steady.await
            }));
        }
        async {
            match &mut self.end {
                Some(end) => end.await,
                None => std::future::pending().await,
            }
        }
    }
}
