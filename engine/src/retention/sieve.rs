//! What stays of a segment that is thinned: the records that are needed, and what a repair
//! would need beside them if the index were lost.

use std::borrow::Cow;
use std::collections::BTreeMap;

use strandlog_model::batch::Origin;
use strandlog_model::bytes::Reader;
use strandlog_model::{GroupId, Offset, ProducerId, Result, TenantId, TopicId, limits};

use super::{Offsets, Removal};
use crate::Shard;
use crate::cache::{Cache, Map};
use crate::group::{Thinned, thin_delta};
use crate::log::{Entry, EntryKind, SegmentId, Sieve};
use crate::producers::{self, Answer, Origins, Producers};
use crate::trees;

/// The producers whose answers are known at once.
const PRODUCERS: usize = 4096;

pub(super) struct Sifting<'a> {
    shard: &'a Shard,
    /// `None` for a topic that was deleted.
    needed: Map<TopicId, Option<Offsets>>,
    /// The number of each producer's oldest batch that it may ask about again.
    answers: Cache<(TenantId, ProducerId), u64>,
    /// The deltas that are wanted only because they are their groups' last so far.
    last_deltas: BTreeMap<GroupId, Vec<u8>>,
}

impl<'a> Sifting<'a> {
    pub fn new(shard: &'a Shard) -> Self {
        let (needed, last_deltas) = Default::default();
        Self { shard, needed, answers: Cache::new(PRODUCERS), last_deltas }
    }

    fn needed(&mut self, topic: TopicId) -> Option<&Offsets> {
        self.needed.entry(topic).or_insert_with(|| self.shard.needed(topic)).as_ref()
    }

    async fn is_answer_wanted(&mut self, entry: &[u8]) -> Result<bool> {
        let (tenant, sender, answer) = Answer::from_entry(entry)?;
        let (shard, id) = (self.shard, (tenant, sender.producer));
        if shard.now().since(answer.time) > limits::PRODUCER_MEMORY {
            return Ok(false);
        }
        if let Some(origin) = &sender.origin
            && self.is_origin_kept(tenant, origin).await?
        {
            return Ok(true);
        }
        if let Some(oldest) = self.answers.get(id) {
            return Ok(sender.number >= oldest);
        }
        let mut oldest = shard.producers.borrow().oldest_answer(tenant, sender.producer);
        if oldest.is_none() {
            let key = producers::tree_key(tenant, sender.producer);
            let (saved, mut own) =
                (shard.index.get(trees::PRODUCERS, &key).await?, Producers::default());
            own.load(tenant, sender.producer, saved.as_deref())?;
            oldest = own.oldest_answer(tenant, sender.producer);
        }
        self.answers.insert(id, oldest.unwrap_or(0), 1);
        Ok(Some(sender.number) >= oldest)
    }

    async fn is_origin_kept(&self, tenant: TenantId, origin: &Origin) -> Result<bool> {
        let (shard, producer) = (self.shard, origin.producer);
        if shard.producers.borrow().origins.is_loaded(tenant, producer) {
            return Ok(shard.producers.borrow().origins.answer(tenant, origin).is_some());
        }
        let key = producers::origin_key(tenant, producer);
        let (saved, mut own) = (shard.index.get(trees::PRODUCERS, &key).await?, Origins::default());
        own.load(tenant, producer, saved.as_deref())?;
        Ok(own.answer(tenant, origin).is_some())
    }

    fn delta<'e>(&mut self, delta: &'e [u8]) -> Result<Option<Cow<'e, [u8]>>> {
        let id = GroupId(Reader::new(delta).varint32()?);
        let Some(group) = self.shard.groups.borrow().get(&id).cloned() else { return Ok(None) };
        let needed = group.topic_id().and_then(|topic| self.needed(topic).cloned());
        self.last_deltas.remove(&id);
        let Some(needed) = needed.filter(|it| !it.is_whole()) else {
            return Ok(Some(delta.into()));
        };
        Ok(match thin_delta(delta, &needed)? {
            Thinned::Wanted(delta) => Some(delta.into()),
            Thinned::Idle(delta) => self.last_deltas.insert(id, delta).and(None),
        })
    }
}

impl Shard {
    /// The records of `topic` that must stay in the log; `None` if it has been deleted.
    pub(super) fn needed(&self, topic: TopicId) -> Option<Offsets> {
        self.topics.borrow().contains_key(&topic).then(|| self.remains.set(topic, |it| &it.needed))
    }
}

impl Sieve for Sifting<'_> {
    async fn sift<'e>(
        &mut self,
        segment: SegmentId,
        entry: Entry<'e>,
    ) -> Result<Option<Cow<'e, [u8]>>> {
        let is_wanted = match entry.kind {
            EntryKind::Record => {
                let mut stamp = Reader::new(entry.contents);
                let (topic, offset) = (TopicId(stamp.varint32()?), Offset(stamp.varint()?));
                self.needed(topic).is_some_and(|needed| needed.contains(offset))
            }
            EntryKind::Batch => self.is_answer_wanted(entry.contents).await?,
            EntryKind::Delta => return self.delta(entry.contents),
            EntryKind::Removal => {
                let topic = Removal::decode(entry.contents)?.0;
                let remains = self.shard.remains.find(topic);
                self.needed(topic).is_some()
                    && remains.is_none_or(|it| segment.0 >= it.facts.borrow().stated_in)
            }
            EntryKind::Opening | EntryKind::Repair => true,
        };
        Ok(is_wanted.then_some(entry.contents.into()))
    }

    fn rest(&mut self) -> Vec<(EntryKind, Vec<u8>)> {
        std::mem::take(&mut self.last_deltas)
            .into_values()
            .map(|it| (EntryKind::Delta, it))
            .collect()
    }
}
