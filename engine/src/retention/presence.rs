//! A look from outside at which of a topic's records are left.

use strandlog_model::{Offset, TopicId};

use super::Offsets;
use crate::Shard;

/// How far a record has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Readers get it.
    #[default]
    Readable,
    /// Only a group that is owed it does.
    Hidden,
    /// Nobody does.
    Removed,
    /// If it was its key's last, the key starts again at version 1.
    Forgotten,
}

/// One topic's records on one shard, at some moment.
#[derive(Clone, Debug, Default)]
pub struct Presence {
    /// The offset after the last record that has become visible.
    pub end: Offset,
    /// What is readable, kept and remembered.
    sets: [Offsets; 3],
    /// A record that a snapshot hides can expire as well, and groups may then drop it.
    retained: Offsets,
}

impl Presence {
    /// How far the record at `offset` had gone.
    pub fn of(&self, offset: Offset) -> Standing {
        match self.sets.each_ref().map(|set| set.contains(offset)) {
            [_, _, false] => Standing::Forgotten,
            [_, false, _] => Standing::Removed,
            [false, _, _] => Standing::Hidden,
            _ => Standing::Readable,
        }
    }

    /// Whether it is sure that no record has moved on between `other` and this.
    pub fn is_as(&self, other: &Self) -> bool {
        self.sets.iter().zip(&other.sets).all(|(a, b)| a.is(b)) && self.retained.is(&other.retained)
    }
}

impl Shard {
    /// Which records of `topic` are left now.
    pub fn presence(&self, topic: TopicId) -> Presence {
        let end = self.topics.borrow().get(&topic).map(|it| it.visible()).unwrap_or_default();
        let remembered = self.remains.set(topic, |it| &it.remembered);
        let sets = [self.remains.readable(topic), self.remains.kept(topic), remembered];
        Presence { end, sets, retained: self.remains.set(topic, |it| &it.retained) }
    }
}
