//! The append path.
//!
//! A batch is first prepared: checked in place, with each key's head found and
//! room in the log made sure of. Only then is it applied, with no wait and no
//! way to fail, so it is stored whole or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use strandlog_index::{BatchSlots, Slot, Tree};
use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::{Put, Reader, VARINT_BYTES};
use strandlog_model::record::Stamp;
use strandlog_model::{
    Error, ErrorKind, KeyHash, Offset, Result, TenantId, Timestamp, TopicId, TopicInfo, Version,
    limits,
};

use crate::log::{Claim, EntryKind, Pen};
use crate::producers::{self, Answer, Sender};
use crate::topic::Topic;
use crate::trees::{self, TreeKey};
use crate::{Shard, Ticket};

/// Index reads that one batch has under way at once.
const LOOKUPS: usize = 64;

/// Records to append to one topic.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// Whose they are.
    pub tenant: TenantId,
    /// Their topic.
    pub topic: TopicId,
    /// Who may send them again; `None` if nobody will.
    pub sender: Option<Sender>,
    /// [`Item`]s, end to end.
    pub records: &'a [u8],
}

/// The answer to a batch. Nobody may be told before its ticket is durable.
#[derive(Clone, Debug)]
pub struct Receipt {
    /// The broker time of the stored records.
    pub time: Timestamp,
    /// The offset of the first stored record.
    pub first_offset: Offset,
    /// An [`Outcome`] for each record.
    pub outcomes: Vec<u8>,
    /// What to wait for; nothing, for a `buffered` topic.
    pub ticket: Ticket,
}

/// Why a batch cannot be applied yet.
enum Stall<'a> {
    Room(Claim),
    /// The memtables are full, or the topic is held.
    Busy,
    Lookups(Vec<Lookup<'a>>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Lookup<'a> {
    Head(&'a [u8]),
    Entry(u8, TreeKey),
}

/// The work on a batch that need not be done again after a wait.
#[derive(Default)]
struct Prepared<'a> {
    /// The topic as it was when `items` were checked.
    checked_for: Option<Arc<TopicInfo>>,
    items: Vec<(Item<'a>, KeyHash)>,
    slots: BatchSlots,
}

/// The entries that were read for a batch.
type Fetched = BTreeMap<(u8, TreeKey), Option<Vec<u8>>>;

pub(crate) fn id_key(topic: TopicId, key: &[u8], id: &[u8]) -> TreeKey {
    TreeKey::of(topic.0).bytes(key).bytes(&[0]).bytes(id)
}

impl Shard {
    /// Appends `batch` if that takes no waiting; otherwise does nothing and gives `None`.
    pub fn try_append(&self, batch: &Batch<'_>) -> Option<Result<Receipt>> {
        let attempt = self.attempt(batch, &mut Prepared::default(), None);
        attempt.inspect_err(|error| self.note_failure(batch, error)).map(Result::ok).transpose()
    }

    /// Appends `batch`. The future must run to its end.
    pub async fn append(&self, batch: &Batch<'_>) -> Result<Receipt> {
        self.persist(batch).await.inspect_err(|error| self.note_failure(batch, error))
    }

    async fn persist(&self, batch: &Batch<'_>) -> Result<Receipt> {
        let (mut pin, mut prepared, mut fetched) = (None, Prepared::default(), Fetched::new());
        loop {
            match self.attempt(batch, &mut prepared, pin.is_some().then_some(&fetched))? {
                Ok(receipt) => return Ok(receipt),
                Err(Stall::Room(claim)) => self.log.make_room(claim).await?,
                Err(Stall::Busy) => {
                    (pin, fetched) = (None, Fetched::new());
                    let held =
                        || self.topics.borrow().get(&batch.topic).is_some_and(|t| t.held.get());
                    self.catalog_changed.until(|| !held() || self.stopping.get()).await;
                    self.memtable_room().await?;
                }
                // While the memtables are pinned, what is read stays true and stays at hand.
                Err(Stall::Lookups(lookups)) => {
                    if pin.is_none() {
                        pin = Some(self.upkeep.pin().await);
                    }
                    let is_for_sender = matches!(lookups[..], [Lookup::Entry(tree, _)] if Tree(tree) == trees::PRODUCERS);
                    match self.look_up(batch.topic, lookups, &mut fetched).await {
                        Err(error) if is_for_sender => return Err(self.doubt(batch, &error)),
                        found => found?,
                    }
                }
            }
        }
    }

    /// The answer to a batch whose producer's past cannot be read. It may be the resend of a
    /// stored one, and a producer that was told otherwise would store its records again.
    fn doubt(&self, batch: &Batch<'_>, error: &Error) -> Error {
        self.note_failure(batch, error);
        let message = format!("{error}; if this append was sent before, it may be stored");
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    async fn look_up(
        &self,
        topic: TopicId,
        mut lookups: Vec<Lookup<'_>>,
        fetched: &mut Fetched,
    ) -> Result<()> {
        // In sorted stretches: neighbours share a block, and the stretches wait for theirs at once.
        lookups.sort_unstable();
        lookups.dedup();
        let heads = lookups.iter().map_while(|lookup| match lookup {
            Lookup::Head(key) => Some(*key),
            Lookup::Entry(..) => None,
        });
        self.index.load_neighbours(topic, &heads.collect::<Vec<_>>()).await?;
        let stretches =
            lookups.chunks(lookups.len().div_ceil(LOOKUPS).max(1)).map(async |stretch| {
                let mut entries = Vec::new();
                for lookup in stretch {
                    match lookup {
                        Lookup::Head(key) => self.index.load(topic, key, KeyHash::of(key)).await?,
                        Lookup::Entry(tree, key) => {
                            entries.push((
                                (*tree, key.clone()),
                                self.index.get(Tree(*tree), key).await?,
                            ));
                        }
                    }
                }
                Ok::<_, Error>(entries)
            });
        fetched.extend(try_join_all(stretches).await?.into_iter().flatten());
        Ok(())
    }

    fn note_failure(&self, batch: &Batch<'_>, error: &Error) {
        let is_new =
            !matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::EarlierBatchFailed);
        if let Some(sender) = batch.sender.filter(|_| is_new) {
            self.producers.borrow_mut().failed(batch.tenant, &sender);
            self.consider_checkpoint();
        }
    }

    /// `fetched` is there once the memtables are pinned.
    fn attempt<'a>(
        &self,
        batch: &Batch<'a>,
        prepared: &mut Prepared<'a>,
        fetched: Option<&Fetched>,
    ) -> Result<Result<Receipt, Stall<'a>>> {
        self.check_running()?;
        let (tenant, now) = (batch.tenant, self.now());
        if let Some(sender) = &batch.sender {
            let mut producers = self.producers.borrow_mut();
            if !producers.is_loaded(tenant, sender.producer) {
                match self.entry(
                    trees::PRODUCERS,
                    producers::tree_key(tenant, sender.producer),
                    fetched,
                ) {
                    Ok(saved) => producers.load(tenant, sender.producer, saved.as_deref())?,
                    Err(lookup) => return Ok(Err(Stall::Lookups(vec![lookup]))),
                }
            }
            if let Some(answer) = producers.admit(tenant, sender, now)? {
                self.files.counters.batches_resent.add(1);
                return Ok(Ok(receipt(answer, self.log.ticket())));
            }
        }
        let topic = self.topics.borrow().get(&batch.topic).filter(|t| t.tenant == tenant).cloned();
        let topic = topic.ok_or_else(|| moved("the topic was deleted"))?;
        if topic.held.get() || (fetched.is_none() && self.index.is_full()) {
            return Ok(Err(Stall::Busy));
        }
        if !prepared.checked_for.as_ref().is_some_and(|info| Arc::ptr_eq(info, &topic.info())) {
            prepared.items = self.check(&topic, batch.records)?;
            prepared.checked_for = Some(topic.info().clone());
        }
        let lookups = self.find_slots(topic.id, prepared, fetched);
        if !lookups.is_empty() {
            return Ok(Err(Stall::Lookups(lookups)));
        }
        let Prepared { items, slots, .. } = prepared;
        let outcome_bytes = items.len() * VARINT_BYTES + producers::ENTRY_BYTES;
        let claim = Claim::append(items.len() + 1, batch.records.len() + outcome_bytes);
        if !self.log.has_room(claim) {
            return Ok(Err(Stall::Room(claim)));
        }

        let (answer, ticket) = self.log.write(claim, |pen| {
            let slots = slots.each().map(|slot| slot.expect("no lookup is left"));
            let placed = items.iter().map(|(item, _)| item).zip(slots);
            let answer = self.apply_batch(&topic, placed, now, fetched, pen);
            if let Some(sender) = &batch.sender {
                pen.entry(EntryKind::Batch, &answer.entry(tenant, sender));
            }
            pen.reveal_later(&topic);
            answer
        });
        if let Some(sender) = &batch.sender {
            self.producers.borrow_mut().stored(tenant, sender, answer.clone());
        }
        self.files.counters.batches_appended.add(1);
        self.consider_checkpoint();
        if topic.is_buffered() {
            topic.reveal(topic.next.get());
            return Ok(Ok(receipt(answer, Ticket::default())));
        }
        Ok(Ok(receipt(answer, ticket)))
    }

    /// An entry of the index if it is at hand, and else how to get it.
    fn entry(
        &self,
        tree: Tree,
        key: TreeKey,
        fetched: Option<&Fetched>,
    ) -> Result<Option<Vec<u8>>, Lookup<'static>> {
        // The index goes first: it has whatever was put since the entry was fetched.
        if let Some(value) = self.index.try_get(tree, &key) {
            return Ok(value);
        }
        let key = (tree.0, key);
        fetched.and_then(|fetched| fetched.get(&key)).cloned().ok_or(Lookup::Entry(key.0, key.1))
    }

    /// Checks every record of a batch in place.
    fn check<'a>(&self, topic: &Topic, records: &'a [u8]) -> Result<Vec<(Item<'a>, KeyHash)>> {
        if records.is_empty() || records.len() > limits::BATCH_BYTES {
            let (len, limit) = (records.len(), limits::BATCH_BYTES);
            return Err(Error::bad_input(format!(
                "a batch has {len} bytes; it must have 1 to {limit}"
            )));
        }
        let (info, mut input) = (topic.info(), Reader::new(records));
        let mut items: Vec<(Item<'_>, _)> = Vec::with_capacity((records.len() / 96).min(4096) + 1);
        while !input.is_empty() {
            let item = Item::decode(&mut input)
                .map_err(|error| Error::bad_input(format!("a batch is malformed: {error}")))?;
            let key = item.body.key;
            item.body.check()?;
            if items.len() == limits::BATCH_RECORDS {
                let limit = limits::BATCH_RECORDS;
                return Err(Error::bad_input(format!("a batch has over {limit} records")));
            }
            if !matches!(key.strip_prefix(info.name.as_bytes()), Some([] | [b'/', ..])) {
                let (key, topic) = (String::from_utf8_lossy(key), &info.name);
                return Err(Error::bad_input(format!("{key} is in a batch for the topic {topic}")));
            }
            if item.terms.joined {
                check_joined(&item, items.last().map(|(last, _)| last.body.key), topic.is_total())?;
            }
            let hash = KeyHash::of(key);
            if info.shard_of(hash, self.options.shards) != self.options.id {
                return Err(moved("a key of the batch belongs to another shard"));
            }
            items.push((item, hash));
        }
        Ok(items)
    }

    /// Finds each record's place in the memtable, and gives all that must be read first.
    fn find_slots<'a>(
        &self,
        topic: TopicId,
        Prepared { items, slots, .. }: &mut Prepared<'a>,
        fetched: Option<&Fetched>,
    ) -> Vec<Lookup<'a>> {
        self.index.slots(topic, items.iter().map(|(item, hash)| (item.body.key, *hash)), slots);
        let mut lookups = Vec::new();
        for ((Item { body, .. }, _), slot) in items.iter().zip(slots.each()) {
            if slot.is_none() {
                lookups.push(Lookup::Head(body.key));
            }
            if let Some(id) = body.id {
                lookups.extend(self.entry(trees::IDS, id_key(topic, body.key, id), fetched).err());
            }
        }
        lookups
    }

    fn apply_batch<'a>(
        &self,
        topic: &Topic,
        placed: impl ExactSizeIterator<Item = (&'a Item<'a>, Slot)>,
        time: Timestamp,
        fetched: Option<&Fetched>,
        pen: &mut Pen<'_>,
    ) -> Answer {
        let first_offset = topic.next.get();
        let (mut offset, mut bytes) = (first_offset, 0);
        let mut outcomes = Vec::with_capacity(2 * placed.len());
        let followers = topic.followers.borrow();
        let mut refusal = None;
        for (item, slot) in placed {
            refusal = match refusal {
                _ if !item.terms.joined => self.refusal(topic, item, slot, time, fetched),
                Some(Outcome::Duplicate(version)) => Some(Outcome::Duplicate(version.next())),
                same => same,
            };
            if let Some(outcome) = &refusal {
                outcome.encode(&mut outcomes);
                continue;
            }
            let before = self.index.push(slot, offset, time);
            let version = before.map_or(Version(1), |head| head.version.next());
            let previous = before.map(|head| head.offset);
            let stamp = Stamp { topic: topic.id, offset, version, time, previous, schema: 0 };
            pen.record(&stamp, item.encoded);
            if let Some(id) = item.body.id {
                self.remember_id(&stamp, item.body.key, id);
            }
            followers.publish(item.body.key, offset);
            Outcome::Stored(version).encode(&mut outcomes);
            (offset, bytes) = (offset.next(), bytes + item.encoded.len() as u64);
        }
        topic.next.set(offset);
        topic.bytes.set(topic.bytes.get() + bytes);
        self.files.counters.records_appended.add((offset.0 - first_offset.0) as usize);
        Answer { time, first_offset, outcomes }
    }

    /// Why the run that starts with `item` is not to be stored, if it is not.
    #[inline]
    fn refusal(
        &self,
        topic: &Topic,
        item: &Item<'_>,
        slot: Slot,
        now: Timestamp,
        fetched: Option<&Fetched>,
    ) -> Option<Outcome> {
        // The id goes first, so that the retry of a conditional append reports its success.
        if let Some(id) = item.body.id
            && let Ok(Some(first)) =
                self.entry(trees::IDS, id_key(topic.id, item.body.key, id), fetched)
            && let mut first = Reader::new(&first)
            && let (Ok(time), Ok(version)) = (first.i64(), first.varint())
            && now.since(Timestamp(time)) <= topic.info().settings.dedupe_window
        {
            return Some(Outcome::Duplicate(Version(version)));
        }
        let expected = item.terms.expect?;
        let current = self.index.head_at(slot).map_or(Version(0), |head| head.version);
        (current != expected).then_some(Outcome::Conflict(current))
    }

    pub(crate) fn remember_id(&self, stamp: &Stamp, key: &[u8], id: &[u8]) {
        let mut value = Vec::with_capacity(8 + VARINT_BYTES);
        value.put_i64(stamp.time.0);
        value.put_varint(stamp.version.0);
        self.index.put(trees::IDS, &id_key(stamp.topic, key, id), &value);
    }

    /// The ticket for all that has been appended, whatever its topic's durability.
    pub fn ticket(&self) -> Ticket {
        self.log.ticket()
    }
}

fn check_joined(item: &Item<'_>, last_key: Option<&[u8]>, total: bool) -> Result<()> {
    let fault = match last_key {
        None => "starts in the middle of an atomic append",
        Some(key) if key != item.body.key && !total => {
            "has an atomic append to several keys, which needs a topic with total order"
        }
        Some(_) if item.terms.expect.is_some() || item.body.id.is_some() => {
            "has an expected version or an id past the first record of an atomic append"
        }
        Some(_) => return Ok(()),
    };
    Err(Error::bad_input(format!("a batch {fault}")))
}

fn receipt(Answer { time, first_offset, outcomes }: Answer, ticket: Ticket) -> Receipt {
    Receipt { time, first_offset, outcomes, ticket }
}

fn moved(why: &str) -> Error {
    Error::new(ErrorKind::Moved, format!("{why}; look the topic up again"))
}
