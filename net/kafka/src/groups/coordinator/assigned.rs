//! Which topic a group's members mean by each name, since a name can be given to a new topic.

use std::collections::BTreeMap;

use strandlog_model::TopicId;

/// What a topic costs beside its name.
const TOPIC_OVERHEAD: usize = 64;

/// The topics of a subscription, each with its id if it exists now.
pub type Present = BTreeMap<String, Option<TopicId>>;

#[derive(Debug, Default)]
pub(super) struct Assigned {
    ids: BTreeMap<String, TopicId>,
    weight: usize,
}

impl Assigned {
    /// Whether the members mean an earlier topic by `name` than the one with `id`. Ids only rise.
    pub fn predates(&self, name: &str, id: TopicId) -> bool {
        self.ids.get(name).is_some_and(|&known| known < id)
    }

    /// What holds once `present` is assigned, or `None` if one of those has been made again. A
    /// deleted topic stays, since the leader may not have heard that it is gone.
    pub fn next(&self, present: Present) -> Option<Self> {
        let mut next = Self::default();
        for (name, id) in present {
            let Some(id) = id.or_else(|| self.ids.get(&name).copied()) else { continue };
            if self.predates(&name, id) {
                return None;
            }
            next.weight += TOPIC_OVERHEAD + name.len();
            next.ids.insert(name, id);
        }
        Some(next)
    }

    /// About how many bytes it keeps.
    pub fn weight(&self) -> usize {
        self.weight
    }
}
