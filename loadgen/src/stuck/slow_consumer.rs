//! `slow-consumer`: eight consumers share a backlog of 5M, and one takes ten seconds a record.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::{select_all, try_join_all};
use strandlog_client::{Consumer, Delivery};
use strandlog_model::Result;

use super::Trial;
use crate::data::random_keys;
use crate::group::{Group, PREFETCH, flush};
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Verdict};
use crate::turns::{CONSUMERS_TURN, alternate};

const CONSUMERS: usize = 8;
const SLOW: Duration = Duration::from_secs(10);

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let keys = trial.records / 50;
    let backlog = random_keys(keys).take(trial.records as usize);
    let mut feed = trial.feed(keys);
    trial.fill(&mut feed, backlog.clone()).await?;

    trial.begin("with the slow consumer", trial.records);
    let (team, mut quick) = (Team::new(trial, keys, &feed.sent).await?, Vec::new());
    team.consume(trial, &mut quick, true).await?;
    team.finish(trial, quick).await?;
    trial.stop_meter().await?;
    if trial.is_largest {
        let twin = trial.twin_with(keys, backlog).await?;
        trial.begin("with it and without, in turns", 2 * trial.records);
        let (with, mut quick) = (Team::new(trial, keys, &feed.sent).await?, Vec::new());
        let (without, mut alone) = (Team::new(&twin, keys, &feed.sent).await?, Vec::new());
        let ours = (&trial.server, with.consume(trial, &mut quick, true));
        let usual = (&twin.server, without.consume(&twin, &mut alone, false));
        let times = alternate(CONSUMERS_TURN, ours, usual).await?;
        let speeds = (with.speed(times[0]), without.speed(times[1]));
        with.finish(trial, quick).await?;
        without.finish(&twin, alone).await?;
        let figure = "the others' speed over that without it";
        trial.also.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.9)));
    }
    Ok(())
}

/// What the consumers of one pass over the backlog share.
struct Team<'a> {
    name: String,
    group: RefCell<Group>,
    sent: &'a Ledger,
    /// The key that the slow consumer holds.
    slow_key: Cell<Option<u32>>,
}

impl<'a> Team<'a> {
    async fn new(trial: &Trial<'_>, keys: u32, sent: &'a Ledger) -> Result<Self> {
        let group = trial.group(keys).await?;
        Ok(Self { name: group.name.clone(), group: group.into(), sent, slow_key: Cell::new(None) })
    }

    /// Lets the `quick` consumers join, and work until only the slow one's key is left.
    async fn consume(
        &self,
        trial: &Trial<'_>,
        quick: &mut Vec<Consumer>,
        with_slow: bool,
    ) -> Result<()> {
        let mut slow = None;
        if with_slow {
            // It goes first, so that it holds a key however short the run is.
            let mut consumer = self.join(trial).await?;
            let delivery = self.take_slowly(&mut consumer).await?;
            slow = Some((consumer, delivery));
        }
        *quick = try_join_all((1..CONSUMERS).map(|_| self.join(trial))).await?;
        match slow {
            None => self.hurry(quick).await?,
            Some((consumer, delivery)) => tokio::select! {
                done = self.hurry(quick) => done?,
                done = self.dawdle(consumer, delivery) => done?,
            },
        }
        try_join_all(quick.iter().map(flush)).await.map(drop)
    }

    /// The records a second, if those acknowledged so far took `time`.
    fn speed(&self, time: Duration) -> f64 {
        self.group.borrow().acked.records() as f64 / time.as_secs_f64()
    }

    /// The slow consumer has left, and the others finish its key.
    async fn finish(self, trial: &Trial<'_>, mut quick: Vec<Consumer>) -> Result<()> {
        self.slow_key.set(None);
        self.hurry(&mut quick).await?;
        try_join_all(quick.iter().map(flush)).await?;
        self.group.into_inner().check(&trial.client, self.sent, |_| false).await.map(drop)
    }

    async fn join(&self, trial: &Trial<'_>) -> Result<Consumer> {
        trial.server.connect().await?.consumer(&self.name).prefetch(PREFETCH / CONSUMERS).await
    }

    /// Whether the quick consumers have nothing left to get.
    fn is_done(&self) -> bool {
        let acked = &self.group.borrow().acked;
        let behind_slow =
            self.slow_key.get().map_or(0, |key| self.sent.last(key) - acked.last(key));
        acked.records() + u64::from(behind_slow) == self.sent.records()
    }

    async fn hurry(&self, consumers: &mut [Consumer]) -> Result<()> {
        let work = async |consumer: &mut Consumer| {
            while !self.is_done() {
                let delivery = consumer.next().await?;
                let mut group = self.group.borrow_mut();
                if Some(group.acked.number(delivery.key())?) == self.slow_key.get() {
                    return Err(broken(format!("{} is out to two consumers", delivery.key())));
                }
                group.ack(delivery)?;
            }
            Ok(())
        };
        select_all(consumers.iter_mut().map(|consumer| Box::pin(work(consumer)))).await.0
    }

    async fn dawdle(&self, mut consumer: Consumer, mut delivery: Delivery) -> Result<()> {
        while !self.is_done() {
            for record in delivery.records() {
                tokio::time::sleep(SLOW).await;
                self.group.borrow_mut().acked.receive(record)?;
                delivery.ack_through(record);
            }
            self.slow_key.set(None);
            if !self.is_done() {
                delivery = self.take_slowly(&mut consumer).await?;
            }
        }
        Ok(())
    }

    async fn take_slowly(&self, consumer: &mut Consumer) -> Result<Delivery> {
        let delivery = consumer.next().await?;
        self.slow_key.set(Some(self.group.borrow_mut().expect(&delivery)?));
        Ok(delivery)
    }
}
