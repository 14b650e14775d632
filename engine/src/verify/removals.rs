//! Which records have left a shard on purpose, so that the census does not take them for lost.

use std::collections::BTreeMap;
use std::rc::Rc;

use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result, TopicId};

use super::inventory::{Inventory, unless_damaged};
use crate::Options;
use crate::files::Files;
use crate::log::{EntryKind, Piece};
use crate::retention::{Offsets, Register, Removal};
use crate::tables::Tables;

#[derive(Default)]
pub(crate) struct Removals {
    /// What the checkpoint and the statements in the log say that each topic keeps.
    kept: BTreeMap<TopicId, Offsets>,
    /// The keys that were deleted after the checkpoint, each with its last record then.
    deleted: BTreeMap<TopicId, BTreeMap<Vec<u8>, Offset>>,
    /// All that the checkpoint has of the topics' remains, if that can be read.
    pub saved: Option<Rc<Register>>,
}

impl Removals {
    /// It reads the log from the checkpoint on, or all of it if the index cannot say what came before.
    pub(super) async fn find(
        options: Options,
        files: &Rc<Files>,
        inventory: &Inventory,
    ) -> Result<Self> {
        let (mut removals, mut first) = (Self::default(), Default::default());
        if let Some(checkpoint) = &inventory.checkpoint {
            let tables = Rc::new(Tables::new(files.clone()));
            let loaded = async {
                let index = tables.clone().index(options.budget, Some(checkpoint))?;
                tables.remains.load(&index, |_| true, |_, _| Ok(())).await
            };
            if unless_damaged(loaded.await)?.is_some() {
                let all = tables.remains.all().into_iter();
                removals.kept = all.map(|(topic, remains)| (topic, remains.kept.get())).collect();
                (removals.saved, first) =
                    (Some(tables.remains.clone()), checkpoint.moment.place.segment);
            }
        }
        for segment in inventory.segments.iter().filter(|segment| segment.id >= first) {
            let mut walk = segment.walk(files).await?;
            while let Some(piece) = walk.next().await? {
                let Piece::Block(block, _) = piece else { continue };
                let notes = block.each().filter(|(entry, _)| entry.kind == EntryKind::Removal);
                for (topic, removal) in
                    notes.filter_map(|(it, _)| Removal::decode(it.contents).ok())
                {
                    removals.note(topic, removal);
                }
            }
        }
        Ok(removals)
    }

    fn note(&mut self, topic: TopicId, removal: Removal<'_>) {
        match removal {
            Removal::Kept(part) | Removal::Remembered(part) => {
                let set = Offsets::decode(part).unwrap_or_default();
                self.kept.entry(topic).or_default().intersect(&set);
            }
            Removal::Deleted(step) => {
                self.deleted.entry(topic).or_default().insert(step.key.to_vec(), step.through);
            }
            // Groups are still owed those.
            Removal::Doomed(_) | Removal::Erased(_) => {}
        }
    }

    pub fn kept(&self, topic: TopicId) -> Offsets {
        self.kept.get(&topic).cloned().unwrap_or_default()
    }

    /// Whether a deletion has taken `record`, which no statement need say yet.
    pub fn is_deleted(&self, Stored { stamp, body, .. }: &Stored<'_>) -> bool {
        let through = self.deleted.get(&stamp.topic).and_then(|keys| keys.get(body.key));
        through.is_some_and(|&through| stamp.offset <= through)
    }
}
