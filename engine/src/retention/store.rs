//! How the remains reach the index at a checkpoint, and come back from it and from the log.

use strandlog_index::Index;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result, Timestamp, TopicId};

use super::{Facts, Offsets, Register, Remains, Removal, Stage};
use crate::Shard;
use crate::trees::{self, TreeKey};

/// What follows the topic in a key: one of these, or the number of a stage.
const FACTS: u64 = 8;
const SIZES: u64 = 9;

/// What the index has of a topic: each stage with the number of its parts, and the facts.
#[derive(Default)]
pub(super) struct Saved([(Offsets, u64); 5], Facts);

fn key(topic: TopicId, what: u64, part: u64) -> TreeKey {
    TreeKey::of(topic.0).number(what).number(part)
}

impl Facts {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let Self {
            counted_to, counted_for, faded_to, stated_in, history_swept, keys_swept, ..
        } = *self;
        [counted_to.0, counted_for, faded_to.0, stated_in.into(), history_swept, keys_swept]
            .into_iter()
            .for_each(|number| out.put_varint(number));
        out.put_u8(self.has_missed.into());
        out.put_u8(self.deleted.is_some().into());
        self.deleted.into_iter().for_each(|time| out.put_i64(time.0));
        out
    }

    fn decode(input: &mut Reader<'_>) -> Result<Self> {
        Ok(Self {
            counted_to: Offset(input.varint()?),
            counted_for: input.varint()?,
            faded_to: Offset(input.varint()?),
            stated_in: input.varint32()?,
            history_swept: input.varint()?,
            keys_swept: input.varint()?,
            has_missed: input.u8()? == 1,
            deleted: if input.u8()? == 1 { Some(Timestamp(input.i64()?)) } else { None },
        })
    }
}

impl Remains {
    /// The stages that are saved, by their number. The others are worked out anew.
    fn stages(&self) -> [&Stage; 5] {
        [&self.retained, &self.readable, &self.kept, &self.stated, &self.remembered]
    }

    fn save(&self, topic: TopicId, index: &Index) {
        let Saved(sets, facts) = &mut *self.saved.borrow_mut();
        for (number, (stage, (saved, parts))) in (0..).zip(self.stages().into_iter().zip(sets)) {
            if saved.is(&stage.get()) {
                continue;
            }
            let before = std::mem::take(parts);
            *saved = stage.get();
            for part in saved.encode() {
                index.put(trees::REMAINS, &key(topic, number, *parts), &part);
                *parts += 1;
            }
            (*parts..before).for_each(|it| index.delete(trees::REMAINS, &key(topic, number, it)));
        }
        if *facts != *self.facts.borrow() {
            *facts = *self.facts.borrow();
            index.put(trees::REMAINS, &key(topic, FACTS, 0), &facts.encode());
        }
    }

    /// Starts as `other` is, for an index that has none of it.
    pub fn inherit(&self, other: &Self) {
        self.stages().iter().zip(other.stages()).for_each(|(own, it)| own.intersect(&it.get()));
        self.facts.replace(*other.facts.borrow());
    }
}

impl Register {
    /// Takes in what `index` has of the topics that `exist`, and hands on the sizes of each.
    pub async fn load(
        &self,
        index: &Index,
        exists: impl Fn(TopicId) -> bool,
        sizes: impl Fn(TopicId, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut entries = index.scan(trees::REMAINS, &[], &[]);
        while let Some((key, value)) = entries.next().await? {
            let [what, _] = trees::numbers(key)?;
            let topic = TopicId(u32::from_be_bytes(Reader::new(key).array()?));
            match what {
                _ if !exists(topic) => {}
                SIZES => sizes(topic, value)?,
                FACTS => {
                    let remains = self.of(topic);
                    remains.facts.replace(Facts::decode(&mut Reader::new(value))?);
                    remains.saved.borrow_mut().1 = *remains.facts.borrow();
                }
                _ => {
                    let remains = self.of(topic);
                    let stage = remains.stages().into_iter().nth(what as usize);
                    let stage = stage.ok_or_else(|| Error::damaged("a set has no such stage"))?;
                    stage.intersect(&Offsets::decode(value)?);
                    remains.saved.borrow_mut().0[what as usize].1 += 1;
                }
            }
        }
        for (_, remains) in self.all() {
            // The stages mostly agree, and then share their memory.
            remains.kept.intersect(&remains.stated.get());
            remains.readable.intersect(&remains.kept.get());
            let saved = &mut remains.saved.borrow_mut().0;
            saved.iter_mut().zip(remains.stages()).for_each(|(it, stage)| it.0 = stage.get());
        }
        Ok(())
    }
}

impl Shard {
    /// Puts what has changed since the last checkpoint in the index.
    pub(crate) fn save_remains(&self) {
        self.remains.all().iter().for_each(|(topic, remains)| remains.save(*topic, &self.index));
        for topic in self.topics.borrow().values().filter(|it| it.sizes.is_unsaved.take()) {
            self.index.put(trees::REMAINS, &key(topic.id, SIZES, 0), &topic.sizes.encode());
        }
    }

    /// Takes in what the last checkpoint saved, once the topics are known.
    pub(crate) async fn load_remains(&self) -> Result<()> {
        let topic = |id| self.topics.borrow().get(&id).cloned();
        let sizes = |id, saved: &[u8]| topic(id).map_or(Ok(()), |topic| topic.sizes.load(saved));
        self.remains.load(&self.index, |id| topic(id).is_some(), sizes).await?;
        for (id, remains) in self.remains.all() {
            remains.stages().iter().try_for_each(|stage| self.check_reach(id, &stage.get()))?;
        }
        Ok(())
    }

    /// The records that are still to come would be gone at once.
    fn check_reach(&self, topic: TopicId, set: &Offsets) -> Result<()> {
        match self.topics.borrow().get(&topic) {
            Some(topic) if set.reach() > topic.next.get() => {
                Err(Error::damaged("records are noted as removed that the topic never had"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn replay_removal(&self, entry: &[u8]) -> Result<()> {
        let (id, removal) = Removal::decode(entry)?;
        let Some(topic) = self.topic_or_shadow(id) else { return self.check_catalog(id.0) };
        let remains = self.remains.of(id);
        match removal {
            Removal::Kept(part) | Removal::Remembered(part) => {
                let set = Offsets::decode(part)?;
                self.check_reach(id, &set)?;
                remains.remove(&set);
                let is_kept = matches!(removal, Removal::Kept(_));
                if is_kept { &remains.stated } else { &remains.remembered }.intersect(&set);
                Ok(())
            }
            Removal::Deleted(step) => self.replay_deletion(&topic, step).await,
            Removal::Doomed(step) => self.replay_doom(&topic, step).await,
            Removal::Erased(time) => {
                remains.note_deletion(time);
                Ok(())
            }
        }
    }
}
