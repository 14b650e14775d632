//! The append path.
//!
//! A batch is first prepared: checked in place, with each key's head found and
//! room in the log made sure of. Only then is it applied, with no wait and no
//! way to fail, so it is stored whole or not at all.

mod apply;
mod check;
mod hooks;
mod waiting;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use strandlog_index::{BatchIds, BatchSlots, Tree};
use strandlog_model::batch::{Origin, Outcome};
use strandlog_model::bytes::{Put, VARINT_BYTES};
use strandlog_model::{Error, ErrorKind, KeyHash, Offset, Result, TenantId, Timestamp, TopicId};

use self::check::Checked;
use self::hooks::{AsTheyAre, Hooked};
use self::waiting::Vetted;
pub use self::waiting::{Pending, WaitFor};
use crate::log::{Claim, EntryKind};
use crate::producers::{self, Answer, Sender};
use crate::stages::Hooks;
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
    /// [`Item`](strandlog_model::batch::Item)s, end to end.
    pub records: &'a [u8],
}

impl Batch<'_> {
    fn origin(&self) -> Option<Origin> {
        self.sender?.origin
    }
}

/// The answer to a batch. Nobody may be told before its ticket is durable.
#[derive(Clone, Debug)]
pub struct Receipt {
    /// The broker time of the stored records.
    pub time: Timestamp,
    /// The offset of the first stored record.
    pub first_offset: Offset,
    /// An [`Outcome`](strandlog_model::batch::Outcome) for each record.
    pub outcomes: Vec<u8>,
    /// What to wait for; nothing, for a `buffered` topic.
    pub ticket: Ticket,
}

/// Why a batch cannot be applied yet.
enum Stall<'a> {
    Room(Claim),
    /// The memtables are full, or the topic is held.
    Busy,
    /// The local budget is full of what the store does not have yet.
    Crowded,
    Lookups(Lookups<'a>),
    /// These have yet to see it.
    Hooks(Rc<Hooks>),
}

/// A tree's number, and a key in it.
type EntryKey = (u8, TreeKey);

/// What must be read from the index for a batch.
#[derive(Default)]
struct Lookups<'a> {
    /// The keys whose heads are not in memory.
    heads: Vec<&'a [u8]>,
    entries: Vec<EntryKey>,
}

/// The work on a batch that need not be done again after a wait.
#[derive(Default)]
struct Prepared<'a> {
    checked: Option<Checked<'a>>,
    /// Nobody will wait for it, so it is not worth checking what would have to.
    is_only_tried: bool,
    hooked: Option<Hooked>,
    places: Places,
    /// `None` if its sender cannot wait.
    wait_for: Option<WaitFor<'a>>,
    /// How it waits, once it is stored.
    pending: Option<Pending>,
    /// Why it must not be stored, unless it has been.
    refusal: Option<Error>,
}

/// What has been found in the index for each record of a batch.
#[derive(Default)]
struct Places {
    slots: BatchSlots,
    /// Empty if none has an id.
    ids: BatchIds,
}

/// The entries that were read for a batch.
type Fetched = BTreeMap<EntryKey, Option<Vec<u8>>>;

/// The key of an append id in [`trees::IDS`].
pub(crate) fn id_key(topic: TopicId, key: &[u8], id: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_id_key(topic, key, id, &mut out);
    out
}

#[inline]
fn put_id_key(topic: TopicId, key: &[u8], id: &[u8], out: &mut Vec<u8>) {
    out.put(&topic.0.to_be_bytes());
    out.put(key);
    out.put_u8(0);
    out.put(id);
}

impl Shard {
    /// Appends `batch` if that takes no waiting; otherwise does nothing and gives `None`.
    pub fn try_append(&self, batch: &Batch<'_>) -> Option<Result<Receipt>> {
        self.try_prepared(batch, &mut Prepared::default())
    }

    /// Appends `batch`, which waits for no group. The future must run to its end.
    ///
    /// On a topic with a commit group, one with a sender needs [`Shard::append_waiting`].
    pub async fn append(&self, batch: &Batch<'_>) -> Result<Receipt> {
        self.append_prepared(batch, &mut Prepared::default()).await
    }

    /// Fails `batch` with `refusal`, and so its producer's later ones. If it is the resend of one
    /// that is stored, it gets its first answer. The future must run to its end.
    pub async fn refuse(
        &self,
        batch: &Batch<'_>,
        wait_for: Option<WaitFor<'_>>,
        refusal: Error,
    ) -> Result<(Receipt, Option<Pending>)> {
        let mut prepared = Prepared { wait_for, refusal: Some(refusal), ..Prepared::default() };
        Ok((self.append_prepared(batch, &mut prepared).await?, prepared.pending))
    }

    fn try_prepared<'a>(
        &self,
        batch: &Batch<'a>,
        prepared: &mut Prepared<'a>,
    ) -> Option<Result<Receipt>> {
        prepared.is_only_tried = true;
        let attempt = self.attempt(batch, prepared, None);
        attempt.inspect_err(|error| self.note_failure(batch, error)).map(Result::ok).transpose()
    }

    async fn append_prepared<'a>(
        &self,
        batch: &Batch<'a>,
        prepared: &mut Prepared<'a>,
    ) -> Result<Receipt> {
        self.persist(batch, prepared).await.inspect_err(|error| self.note_failure(batch, error))
    }

    async fn persist<'a>(&self, batch: &Batch<'a>, prepared: &mut Prepared<'a>) -> Result<Receipt> {
        let (mut pin, mut fetched) = (None, Fetched::new());
        loop {
            match self.attempt(batch, prepared, pin.is_some().then_some(&fetched))? {
                Ok(receipt) => return Ok(receipt),
                Err(Stall::Room(claim)) => self.log.make_room(claim).await?,
                Err(Stall::Busy) => {
                    (pin, fetched) = (None, Fetched::new());
                    let held =
                        || self.topics.borrow().get(&batch.topic).is_some_and(|t| t.held.get());
                    self.catalog_changed.until(|| !held() || self.stopping.get()).await;
                    self.memtable_room().await?;
                }
                Err(Stall::Crowded) => {
                    (pin, fetched) = (None, Fetched::new());
                    self.local_room().await?;
                }
                Err(Stall::Hooks(hooks)) => {
                    (pin, fetched, prepared.places) = (None, Fetched::new(), Places::default());
                    let records = prepared.checked.as_ref().expect("it is checked first");
                    prepared.hooked = Some(self.run_hooks(hooks, batch, records).await?);
                }
                // While the memtables are pinned, what is read stays true and stays at hand.
                Err(Stall::Lookups(lookups)) => {
                    if pin.is_none() {
                        pin = Some(self.upkeep.pin().await);
                    }
                    let is_for_sender = matches!(lookups.entries[..], [(tree, _)] if Tree(tree) == trees::PRODUCERS);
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
        Lookups { mut heads, mut entries }: Lookups<'_>,
        fetched: &mut Fetched,
    ) -> Result<()> {
        heads.sort_unstable();
        heads.dedup();
        entries.sort_unstable();
        entries.dedup();
        let heads = self.index.load_neighbours(topic, heads).await?;
        let heads =
            in_stretches(&heads, async |key| self.index.load(topic, key, KeyHash::of(key)).await);
        let values =
            in_stretches(&entries, async |(tree, key)| self.index.get(Tree(*tree), key).await);
        let (_, values) = try_join(heads, values).await?;
        fetched.extend(entries.into_iter().zip(values));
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
                    Err(key) => {
                        let lookups = Lookups { entries: vec![key], ..Lookups::default() };
                        return Ok(Err(Stall::Lookups(lookups)));
                    }
                }
            }
            if let Some(Origin { producer, .. }) = sender.origin
                && !producers.origins.is_loaded(tenant, producer)
            {
                let key = producers::origin_key(tenant, producer);
                match self.entry(trees::PRODUCERS, key, fetched) {
                    Ok(saved) => producers.origins.load(tenant, producer, saved.as_deref())?,
                    Err(key) => {
                        let lookups = Lookups { entries: vec![key], ..Lookups::default() };
                        return Ok(Err(Stall::Lookups(lookups)));
                    }
                }
            }
            if let Some(mut answer) = producers.admit(tenant, sender, now)? {
                if sender.origin.is_some() {
                    check::check_resend(batch.records, &answer.outcomes)?;
                }
                answer.outcomes = Outcome::spell_out(&answer.outcomes);
                self.files.counters.batches_resent.add(1);
                let topic = self.topics.borrow().get(&batch.topic).cloned();
                let ticket = self.at_least_on_disk(topic.as_deref(), self.log.ticket());
                prepared.pending = prepared.wait_for.and_then(|wait_for| {
                    self.pending_again(batch, (topic.as_deref(), wait_for), &answer.outcomes)
                });
                return Ok(Ok(receipt(answer, ticket)));
            }
        }
        if let Some(refusal) = &prepared.refusal {
            return Err(refusal.clone());
        }
        let topic = self.topics.borrow().get(&batch.topic).filter(|t| t.tenant == tenant).cloned();
        let topic = topic.ok_or_else(|| moved("the topic was deleted"))?;
        if topic.held.get() || (fetched.is_none() && self.index.is_full()) {
            return Ok(Err(Stall::Busy));
        }
        match &self.files.tier {
            Some(tier) if tier.is_crowded() => return Ok(Err(Stall::Crowded)),
            Some(tier) if topic.needs_store() => {
                tier.outage.borrow().clone().map_or(Ok(()), Err)?
            }
            None if topic.needs_store() => {
                return Err(Error::bad_input(
                    "the topic's durability is store, and there is no --store",
                ));
            }
            _ => {}
        }
        let Prepared { checked, hooked, places, wait_for, pending, .. } = prepared;
        let hooks = topic.hooks.borrow().clone();
        hooked.take_if(|it| hooks.as_ref().is_none_or(|hooks| !Rc::ptr_eq(hooks, &it.hooks)));
        let unseen_by = hooks.filter(|_| hooked.is_none());
        if let Some(hooks) = unseen_by.clone().filter(|_| prepared.is_only_tried) {
            return Ok(Err(Stall::Hooks(hooks)));
        }
        let records = match checked {
            Some(checked) if Arc::ptr_eq(&checked.info, &topic.info()) => checked,
            _ => checked.insert(Checked::new(&self.options, &topic, batch)?),
        };
        if let Some(hooks) = unseen_by {
            return Ok(Err(Stall::Hooks(hooks)));
        }
        let vetted = match *wait_for {
            Some(wait_for) => {
                // The catalog may have changed since the last attempt, and with it what is refused.
                *places = Places::default();
                self.vet(&topic, records, wait_for)?
            }
            // A dead letter has no sender. If it waited, two groups could wait for each other.
            None if batch.sender.is_some() && records.info.settings.commit_group.is_some() => {
                return Err(moved("the topic has a commit group, and this append does not wait"));
            }
            None => None,
        };
        let sifted = vetted.as_ref().and_then(|vetted| vetted.sift(records));
        let records = sifted.as_ref().unwrap_or(records);
        let lookups = self.find_places(topic.id, (records, places), fetched);
        if !(lookups.heads.is_empty() && lookups.entries.is_empty()) {
            return Ok(Err(Stall::Lookups(lookups)));
        }
        let left = vetted.as_ref().filter(|_| sifted.is_some()).zip(hooked.as_ref());
        let left = left.map(|(vetted, hooked)| hooked.without(vetted.refused()));
        let (count, hooked) = (records.each().len(), left.as_ref().or(hooked.as_ref()));
        let (growth, refusal_bytes) = hooked.map_or((0, 0), |it| (it.growth, it.refusal_bytes));
        let outcome_bytes = count * VARINT_BYTES
            + producers::ENTRY_BYTES
            + batch.origin().map_or(0, |_| producers::ORIGIN_BYTES)
            + refusal_bytes
            + vetted.as_ref().map_or(0, Vetted::refusal_bytes);
        let claim = Claim::append(count + 1, batch.records.len() + growth + outcome_bytes);
        if !self.log.has_room(claim) {
            return Ok(Err(Stall::Room(claim)));
        }

        let mut sender = batch.sender;
        let (mut answer, ticket) = self.log.write(claim, |pen| {
            let mut answer = match hooked {
                None => self.apply_batch(&topic, (records, places), &AsTheyAre, now, fetched, pen),
                Some(it) => self.apply_batch(&topic, (records, places), it, now, fetched, pen),
            };
            if records.info.settings.fold.is_some() {
                let keys = (0..count).map(|number| records.key(number));
                self.note_for_folding(&topic, keys, answer.first_offset, &answer.outcomes);
            }
            vetted.iter().for_each(|vetted| vetted.add_refusals(&mut answer.outcomes));
            if let Some(sender) = &mut sender {
                // Where all was refused, another try may fare better, and can store nothing twice.
                let is_stored = batch.records.is_empty() || topic.next.get() > answer.first_offset;
                sender.origin = sender.origin.filter(|_| is_stored);
                pen.entry(EntryKind::Batch, &answer.entry(tenant, sender));
            }
            if !topic.needs_store() {
                pen.reveal_later(&topic);
            }
            answer
        });
        if let Some(sender) = &sender {
            self.producers.borrow_mut().stored(tenant, sender, answer.clone());
        }
        *pending = vetted.and_then(|it| self.begin_wait(it, answer.first_offset..topic.next.get()));
        if refusal_bytes > 0 {
            answer.outcomes = Outcome::spell_out(&answer.outcomes);
        }
        if growth > 0 {
            self.neighbours.note_growth(tenant, growth);
        }
        self.files.counters.batches_appended.add(1);
        self.consider_checkpoint();
        let ticket = self.at_level(&topic, ticket);
        if topic.is_buffered() {
            topic.reveal(topic.next.get());
        } else if topic.needs_store() {
            self.log.reveal_once_stored(&topic);
        }
        Ok(Ok(receipt(answer, ticket)))
    }

    /// An entry of the index if it is at hand, and else how to get it.
    fn entry(
        &self,
        tree: Tree,
        key: TreeKey,
        fetched: Option<&Fetched>,
    ) -> Result<Option<Vec<u8>>, EntryKey> {
        // The index goes first: it has whatever was put since the entry was fetched.
        if let Some(value) = self.index.try_get(tree, &key) {
            return Ok(value);
        }
        let key = (tree.0, key);
        fetched.and_then(|fetched| fetched.get(&key)).cloned().ok_or(key)
    }

    /// Finds each record's place in the memtable, and gives all that must be read first.
    fn find_places<'a>(
        &self,
        topic: TopicId,
        (records, Places { slots, ids }): (&Checked<'a>, &mut Places),
        fetched: Option<&Fetched>,
    ) -> Lookups<'a> {
        self.index.slots(topic, records.each().map(|record| (record.key(), record.hash())), slots);
        let missing = slots.each().enumerate().filter(|(_, slot)| slot.is_none());
        let heads = missing.map(|(number, _)| records.key(number)).collect();
        if !records.has_ids {
            return Lookups { heads, entries: Vec::new() };
        }
        if ids.is_empty() {
            for record in records.each() {
                let id = record.conditional().and_then(|item| item.body.id);
                ids.push(|out| {
                    id.into_iter().for_each(|id| put_id_key(topic, record.key(), id, out))
                });
            }
        }
        self.index.sift_ids(ids);
        let doubtful = (0..records.each().len()).filter_map(|number| ids.doubtful(number));
        let entries = doubtful.filter_map(|key| self.entry(trees::IDS, key.into(), fetched).err());
        Lookups { heads, entries: entries.collect() }
    }

    /// The ticket for all that has been appended, whatever its topic's durability.
    pub fn ticket(&self) -> Ticket {
        self.log.ticket()
    }
}

/// Looks up each of the sorted `keys`, in stretches: neighbours share a block, and the
/// stretches wait for theirs at once.
async fn in_stretches<K, V>(keys: &[K], look_up: impl AsyncFn(&K) -> Result<V>) -> Result<Vec<V>> {
    let stretches = keys.chunks(keys.len().div_ceil(LOOKUPS).max(1)).map(async |stretch| {
        let mut values = Vec::with_capacity(stretch.len());
        for key in stretch {
            values.push(look_up(key).await?);
        }
        Ok::<_, Error>(values)
    });
    Ok(try_join_all(stretches).await?.into_iter().flatten().collect())
}

fn receipt(Answer { time, first_offset, outcomes }: Answer, ticket: Ticket) -> Receipt {
    Receipt { time, first_offset, outcomes, ticket }
}

fn moved(why: &str) -> Error {
    Error::new(ErrorKind::Moved, format!("{why}; look the topic up again"))
}
