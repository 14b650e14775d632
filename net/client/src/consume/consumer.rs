//! The pulling side of a consumer.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Gap, GroupInfo, Result};
use strandlog_wire::call::Request;
use tokio::time::{Instant, sleep};

use super::Delivery;
use super::membership::Membership;
use crate::Client;

/// How long answers may gather while the user never has to wait, and so never yields.
const GATHER: Duration = Duration::from_micros(500);
/// About how long it takes to join a shard that answers.
const REJOIN: Duration = Duration::from_millis(50);

/// The settings of a consumer. Await it to get the [`Consumer`].
#[derive(Clone, Debug)]
#[must_use = "a consumer joins when it is awaited"]
pub struct ConsumerBuilder {
    client: Client,
    group: String,
    prefetch: usize,
    on_gap: Option<OnGap>,
}

#[derive(Clone)]
struct OnGap(Arc<dyn Fn(Gap) + Send + Sync>);

impl fmt::Debug for OnGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnGap")
    }
}

impl Client {
    /// Joins `group`, which must exist. In an exclusive group it may be a standby at first.
    ///
    /// ```no_run
    /// # async fn demo(client: strandlog_client::Client) -> strandlog_client::Result<()> {
    /// let mut consumer = client.consumer("billing").await?;
    /// loop {
    ///     let delivery = consumer.next().await?;
    ///     println!("{:?}", delivery.records());
    ///     delivery.ack();
    /// }
    /// # }
    /// ```
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder { client: self.clone(), group: group.into(), prefetch: 256, on_gap: None }
    }
}

impl ConsumerBuilder {
    /// How many keys' deliveries to fetch ahead of the user. The default is 256.
    ///
    /// It is shared out among the shards, at least one each. Deliveries that
    /// were taken do not count, however long they are held.
    pub fn prefetch(mut self, keys: usize) -> Self {
        self.prefetch = keys;
        self
    }

    /// Has `tell` hear of each gap that the group comes to, before the records that follow it.
    ///
    /// Without this a gap is an error of the kind `Gap`, after which the consumer can go on.
    pub fn on_gap(mut self, tell: impl Fn(Gap) + Send + Sync + 'static) -> Self {
        self.on_gap = Some(OnGap(Arc::new(tell)));
        self
    }

    async fn join(self) -> Result<Consumer> {
        let hub = self.client.hub();
        let group = self.client.group(&self.group).await?;
        hub.check_shard(group.home)?;
        let membership = Membership::new(hub, group, self.prefetch);
        hub.runtime.spawn(membership.clone().run());
        let consumer = Consumer { membership, on_gap: self.on_gap, _client: self.client };
        loop {
            {
                let state = lock(&consumer.membership.state);
                if let Some(error) = &state.ended {
                    return Err(error.clone());
                }
                if state.group.settings.exclusive || state.has_joined() {
                    break;
                }
            }
            consumer.membership.arrived.notified().await;
        }
        Ok(consumer)
    }
}

impl IntoFuture for ConsumerBuilder {
    type Output = Result<Consumer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.join())
    }
}

/// The acks and nacks since the last flush that may not have counted.
/// Their records can come again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// Those that came too late, when the delivery was no longer this consumer's, or its shard
    /// was moving to another node.
    pub stale: u64,
    /// Those whose connection was lost before the server confirmed them.
    pub unconfirmed: u64,
    /// Those of the unconfirmed after which the consumer has joined all shards again, so that
    /// what was undone is being delivered anew.
    pub rejoined: u64,
}

impl Flushed {
    /// Whether every one counted.
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

/// A member of a group. It reconnects and joins again for as long as it lives.
///
/// Dropping it hands back what it holds, but only [`close`](Self::close) waits for that.
pub struct Consumer {
    membership: Arc<Membership>,
    on_gap: Option<OnGap>,
    /// Keeps the connections open.
    _client: Client,
}

impl Consumer {
    /// Changes its [`prefetch`](ConsumerBuilder::prefetch). What it has asked for still comes.
    pub fn set_prefetch(&mut self, keys: usize) {
        let mut state = lock(&self.membership.state);
        state.window.deliveries = super::state::share(keys, state.seats.len());
        state.dirty = true;
        self.membership.work.notify_one();
    }

    /// Waits for the next delivery. It is cancel-safe.
    ///
    /// It fails only for good, as when the group is deleted, or to tell of a gap
    /// that no [`on_gap`](ConsumerBuilder::on_gap) has taken.
    pub async fn next(&mut self) -> Result<Delivery> {
        let mut waiting = None;
        let mut may_yield = true;
        loop {
            match self.pull(may_yield, true)? {
                Pull::Delivery(delivery) => return Ok(delivery),
                Pull::Yield => tokio::task::yield_now().await,
                Pull::Nothing => {
                    waiting.get_or_insert_with(|| Waiting(&self.membership));
                    self.membership.arrived.notified().await;
                }
            }
            may_yield = false;
        }
    }

    /// Waits for the next delivery as [`next`](Self::next) does, and adds it to `deliveries` with
    /// those that are at hand, `most` in all and at least one. That costs less than taking each.
    ///
    /// They count as taken, so ask for no more than can be settled soon.
    pub async fn next_many(&mut self, deliveries: &mut Vec<Delivery>, most: usize) -> Result<()> {
        let first = self.next().await?;
        deliveries.push(first);
        let now = Instant::now();
        let mut state = lock(&self.membership.state);
        // The next call tells of those.
        if !state.gaps.is_empty() || state.ended.is_some() {
            return Ok(());
        }
        let (epoch, ack_wait, was_dirty) =
            (state.epoch, state.group.settings.ack_wait, state.dirty);
        let runs = state.pull_many(now, most.saturating_sub(1));
        deliveries
            .extend(runs.map(|run| Delivery::new(self.membership.clone(), run, epoch, ack_wait)));
        let is_news = state.dirty && !was_dirty;
        drop(state);
        if is_news {
            self.membership.work.notify_one();
        }
        Ok(())
    }

    /// The next delivery if it is at hand. On `None`, flush your output and await `next`.
    pub fn try_next(&mut self) -> Result<Option<Delivery>> {
        Ok(match self.pull(false, false)? {
            Pull::Delivery(delivery) => Some(delivery),
            Pull::Yield | Pull::Nothing => None,
        })
    }

    #[inline]
    fn pull(&self, may_yield: bool, will_wait: bool) -> Result<Pull> {
        let now = Instant::now();
        let mut state = lock(&self.membership.state);
        while let Some(gap) = state.gaps.pop_front() {
            drop(state);
            let Some(OnGap(tell)) = &self.on_gap else { return Err(gap.into()) };
            tell(gap);
            state = lock(&self.membership.state);
        }
        if let Some(error) = &state.ended {
            return Err(error.clone());
        }
        let was_dirty = state.dirty;
        if may_yield && was_dirty && now >= state.last_sent + GATHER {
            (state.last_sent, state.last_pull) = (now, Some(now));
            return Ok(Pull::Yield);
        }
        let run = state.pull(now);
        state.waiting = will_wait && run.is_none();
        let (epoch, ack_wait, dirty) = (state.epoch, state.group.settings.ack_wait, state.dirty);
        drop(state);
        if dirty && !was_dirty {
            self.membership.work.notify_one();
        }
        Ok(run.map_or(Pull::Nothing, |run| {
            Pull::Delivery(Delivery::new(self.membership.clone(), run, epoch, ack_wait))
        }))
    }

    /// Waits until the acks and nacks so far are durable, or known not to be.
    ///
    /// It fails if the server refused some, as on a full disk.
    pub async fn flush(&self) -> Result<Flushed> {
        self.membership.send(true, false);
        let last = lock(&self.membership.state).serial;
        loop {
            let settled = self.membership.settled.notified();
            {
                let mut state = lock(&self.membership.state);
                if state.unanswered.first().is_none_or(|&serial| serial > last) {
                    let flushed = std::mem::take(&mut state.flushed);
                    return state.refusal.take().map_or(Ok(flushed), Err);
                }
            }
            settled.await;
        }
    }

    /// Flushes, and then hands back every unsettled delivery at no cost in attempts.
    pub async fn close(self) -> Result<Flushed> {
        // It asks for nothing more, while it waits.
        lock(&self.membership.state).last_pull = None;
        let flushed = self.flush().await;
        let seated = lock(&self.membership.state).joined_shards();
        self.membership.end(closed());
        // Leaving has no answer. A round trip behind it shows that it arrived, so
        // that the process may exit without its deliveries counting as failed.
        let hub = &self.membership.hub;
        let ping = |shard| hub.link(shard).call_once(Request::Ping {}, Instant::now());
        join_all(seated.into_iter().map(ping)).await;
        // The shards count these as told.
        let gaps = std::mem::take(&mut lock(&self.membership.state).gaps);
        self.on_gap.iter().for_each(|OnGap(tell)| gaps.iter().cloned().for_each(&**tell));
        flushed
    }

    /// Completes once it has had its place on every shard of a cluster for `span`, and each has
    /// answered since. Until then, a lack of deliveries may be only a failover.
    ///
    /// It fails if a shard stays out of reach. With a lone server it completes at once.
    pub fn steady_for(&self, span: Duration) -> impl Future<Output = Result<()>> + Send + use<> {
        let membership = self.membership.clone();
        async move {
            while membership.hub.dialer.is_cluster() {
                membership.hub.call_each::<()>(Request::Ping {}).await?;
                let left = {
                    let state = lock(&membership.state);
                    let left = span.saturating_sub(state.reseated.elapsed());
                    if state.ended.is_some() || (left.is_zero() && state.is_seated()) {
                        break;
                    }
                    left
                };
                sleep(left.max(REJOIN)).await;
            }
            Ok(())
        }
    }

    /// The group as it was last looked up.
    pub fn group(&self) -> GroupInfo {
        lock(&self.membership.state).group.clone()
    }

    /// In an exclusive group, the number of this consumer's takeover; `None` for a standby.
    pub fn epoch(&self) -> Option<u64> {
        lock(&self.membership.state).epoch
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.membership.end(closed());
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("group", &self.group().name).finish_non_exhaustive()
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Fenced, "the consumer was closed")
}

enum Pull {
    Delivery(Delivery),
    /// The task that sends answers may be waiting for this thread.
    Yield,
    Nothing,
}

/// Ends the user's wait, also if `next` is cancelled.
struct Waiting<'a>(&'a Membership);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.waiting, state.last_pull) = (false, Some(Instant::now()));
    }
}
