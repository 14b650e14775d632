//! A tenant's commits, in a topic of that tenant which keeps each key's last record.
//!
//! Nothing is cached: every question is put to the shards, so any node gives the same answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use strandlog_client::{Client, Event, NewRecord, Reader, Record, Ticket};
use strandlog_gateway::Lease;
use strandlog_model::{
    Durability, Error, ErrorKind, GapReason, Result, TopicChange, TopicInfo, Version,
};

use super::commit::{Commit, Slot};
use super::reach::Topics;
use crate::topics::COMMITS;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long a commit that nobody renews stays, unless the topic is given another limit.
const RETENTION: Duration = DAY.saturating_mul(30);
/// How often the commits of a group with members are looked over.
pub const RENEWAL: Duration = Duration::from_secs(3600);
/// How often a scan starts over because commits were replaced under it.
const PASSES: u32 = 4;

/// Acts with the tenant's own rights, so its user has to check the caller's.
pub struct Ledger(pub Lease);

/// A stored commit of a topic that still exists.
pub struct Kept {
    pub slot: Slot,
    pub commit: Commit,
    pub topic: Arc<TopicInfo>,
    record: Record,
}

/// Gives each commit, and now and then one again.
pub struct Scan<'a> {
    client: &'a Client,
    pattern: String,
    reader: Reader,
    has_missed: bool,
    passes: u32,
    topics: HashMap<String, Option<Arc<TopicInfo>>>,
}

impl Ledger {
    /// Makes the topic, or mends its settings, so that it is at least as durable as `least`.
    pub async fn prepare(&self, least: Durability) -> Result<()> {
        let fresh = TopicChange::new().keep_last(Some(1)).retain_for(Some(RETENTION));
        let settings = match find(&self.0, COMMITS).await? {
            Some(topic) => topic.settings,
            None => self.0.use_topic(COMMITS).await?.settings,
        };
        let mut change = if settings.has_retention() { TopicChange::new() } else { fresh };
        change.durability = match (settings.durability, least) {
            (Durability::Store, _) => None,
            (_, Durability::Store) => Some(Durability::Store),
            (Durability::Buffered, _) => Some(Durability::Disk),
            _ => None,
        };
        if change != TopicChange::new() {
            self.0.set_topic(COMMITS, change).await?;
        }
        Ok(())
    }

    /// Gives each value its place behind all that came before. The tickets tell when it is durable.
    /// One that has a version is stored only over that.
    pub async fn enqueue(
        &self,
        values: Vec<(&Slot, Option<&Commit>, Option<Version>)>,
    ) -> Result<Vec<Ticket>> {
        let (mut producer, mut tickets) = (self.0.producer(), Vec::new());
        for (slot, commit, version) in values {
            let record = NewRecord::new(slot.key()).no_wait();
            let record = version.into_iter().fold(record, |record, it| record.expect_version(it));
            let record = commit.into_iter().fold(record, |record, it| record.value(it.encode()));
            tickets.push(producer.push(record).await?);
        }
        Ok(tickets)
    }

    /// Removes commits, durably. One that has a version goes only if it is still at that.
    pub async fn erase(&self, slots: &[(Slot, Option<Version>)]) -> Result<()> {
        // A null value is far cheaper than a delete, which has the key's segments rewritten.
        let nulls: Vec<_> = slots.iter().map(|(slot, version)| (slot, None, *version)).collect();
        let outcome = match self.enqueue(nulls).await {
            Ok(tickets) => join_all(tickets).await.into_iter().try_for_each(|it| it.map(drop)),
            Err(error) => Err(error),
        };
        match outcome.as_ref().map_err(Error::kind) {
            Ok(())
            | Err(ErrorKind::Conflict | ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) => {
                return outcome;
            }
            Err(_) => {}
        }
        // Deletes go on at the tenant's quota, and on a full disk.
        for (slot, _) in slots {
            self.0.delete(slot.key()).await?;
        }
        Ok(())
    }

    /// Reads the commits of `group`, or of all groups.
    pub async fn scan(&self, group: Option<&str>) -> Result<Scan<'_>> {
        let (client, pattern) = (&*self.0, Slot::pattern(group));
        let reader = client.read(&pattern).last().await?;
        Ok(Scan { client, pattern, reader, has_missed: false, passes: 1, topics: HashMap::new() })
    }

    /// Says whether `group` has commits. It fails with `Denied` if one is beyond `reach`.
    pub async fn check(&self, group: &str, reach: &Topics) -> Result<bool> {
        let (mut scan, mut has_any) = (self.scan(Some(group)).await?, false);
        while let Some(kept) = scan.next().await? {
            has_any = kept.check(reach).map(|()| true)?;
        }
        Ok(has_any)
    }

    /// Writes the older commits of `group` again, since consumers repeat none while a partition is
    /// quiet. It says how soon to do that next.
    pub async fn renew(&self, group: &str) -> Result<Duration> {
        let topic = find(&self.0, COMMITS).await?;
        let Some(retention) = topic.and_then(|it| it.settings.retain_for) else {
            return Ok(RENEWAL);
        };
        let (now, age) =
            (strandlog_model::Timestamp::from(SystemTime::now()), DAY.min(retention / 4));
        let (mut scan, mut producer) = (self.scan(Some(group)).await?, self.0.producer());
        while let Some(Kept { record, .. }) = scan.next().await? {
            if now.since(record.time()) >= age {
                let again = NewRecord::new(record.key()).value(record.value().unwrap_or_default());
                producer.push(again.expect_version(record.version()).no_wait()).await?;
            }
        }
        match producer.flush().await {
            Err(error) if error.kind() != ErrorKind::Conflict => Err(error),
            _ => Ok(RENEWAL.min(age)),
        }
    }
}

impl Kept {
    pub fn version(&self) -> Version {
        self.record.version()
    }

    pub fn check(&self, reach: &Topics) -> Result<()> {
        let refusal =
            || Error::new(ErrorKind::Denied, "the group has topics that this token may not read");
        reach.has(&self.topic.name).then_some(()).ok_or_else(refusal)
    }
}

impl Scan<'_> {
    pub async fn next(&mut self) -> Result<Option<Kept>> {
        loop {
            match self.reader.next_event().await? {
                Some(Event::Record(record)) => {
                    if let Some(kept) = self.examine(record).await? {
                        return Ok(Some(kept));
                    }
                }
                Some(Event::Gap(gap)) => match gap.reason {
                    // Whoever repaired the shard was told, and nothing brings those commits back.
                    GapReason::Lost => {}
                    GapReason::Removed => self.has_missed = true,
                    // Saying that there is no commit could make a consumer jump to the end.
                    _ => return Err(gap.into()),
                },
                Some(_) => {}
                None if !self.has_missed => return Ok(None),
                None if self.passes == PASSES => {
                    return Err(Error::unavailable("commits change faster than they are read"));
                }
                None => {
                    self.reader = self.client.read(&self.pattern).last().await?;
                    (self.has_missed, self.passes) = (false, self.passes + 1);
                }
            }
        }
    }

    async fn examine(&mut self, record: Record) -> Result<Option<Kept>> {
        let Some((slot, value)) = Slot::parse(record.key()).zip(record.value()) else {
            return Ok(None);
        };
        let commit = Commit::decode(value).map_err(|error| error.at(record.key()))?;
        if !self.topics.contains_key(&commit.topic) {
            let topic = find(self.client, &commit.topic).await?;
            self.topics.insert(commit.topic.clone(), topic.map(Arc::new));
        }
        let topic = self.topics[&commit.topic].clone().filter(|topic| topic.id == slot.topic);
        Ok(topic.map(|topic| Kept { slot, commit, topic, record }))
    }
}

async fn find(client: &Client, topic: &str) -> Result<Option<TopicInfo>> {
    match client.topic(topic).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
