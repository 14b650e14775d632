//! Finding the state of each group before its records are gone through, and logging it after.

use strandlog_index::Index;
use strandlog_model::bytes::Reader;
use strandlog_model::{GroupId, Offset, Result};

use super::rebuild::Rebuild;
use crate::log::{EntryKind, Piece, Place, Rewriter};
use crate::trees::{self, TreeKey};
use crate::verify::inventory::{Inventory, unless_damaged};

impl Rebuild {
    /// Takes what the old index has of each group, where that can be read, and
    /// then the deltas after it. So a delta that was lost before it costs nothing.
    pub async fn recall_groups(
        &mut self,
        inventory: &Inventory,
        old: Option<&Index>,
    ) -> Result<()> {
        let place = inventory.checkpoint.as_ref().map(|it| it.moment.place).unwrap_or_default();
        for id in self.groups.keys().copied().collect::<Vec<_>>() {
            let Some(old) = old else { break };
            let is_whole = unless_damaged(self.inherit(id, old).await)?.is_some();
            self.groups.entry(id).and_modify(|group| match is_whole {
                true => group.since = place,
                false => group.wipe(),
            });
        }
        let Some(first) = self.groups.values().map(|group| group.since).min() else {
            return Ok(());
        };
        // The damaged bytes so far, and those of them that the checkpoint covers.
        let (mut risk, mut covered) = (0, 0);
        for segment in inventory.segments.iter().filter(|segment| segment.id >= first.segment) {
            let mut walk = segment.walk(&self.shard.files).await?;
            let at = |position| Place { segment: segment.id, position };
            while let Some(piece) = walk.next().await? {
                let block = match piece {
                    Piece::Block(block, _) => block,
                    Piece::Flaw(bytes, more) => {
                        risk += u64::from(more);
                        covered = if at(bytes.end) <= place { risk } else { covered };
                        continue;
                    }
                };
                for (entry, _) in block.each().filter(|(entry, _)| entry.kind == EntryKind::Delta) {
                    let mut delta = Reader::new(entry.contents);
                    let group = self.groups.get_mut(&GroupId(delta.varint32()?));
                    if let Some(group) = group.filter(|group| at(block.position) >= group.since) {
                        group.replay(
                            &mut delta,
                            risk - if group.since == place { covered } else { 0 },
                        )?;
                    }
                }
                self.make_room().await?;
            }
            risk += u64::from(segment.is_open_ended) << 30;
        }
        for group in self.groups.values_mut() {
            group.settle(risk - if group.since == place { covered } else { 0 });
        }
        Ok(())
    }

    async fn inherit(&self, id: GroupId, old: &Index) -> Result<()> {
        self.groups[&id].load(old).await?;
        let prefix = TreeKey::of(id.0);
        let mut retries = old.scan(trees::RETRIES, &prefix, &prefix);
        while let Some((key, value)) = retries.next().await? {
            self.shard.index.put(trees::RETRIES, key, value);
            self.make_room().await?;
        }
        Ok(())
    }

    /// Logs the whole state of each group, so that no later repair has to work it out again.
    pub async fn restate_groups(&self, notes: &mut Rewriter) -> Result<()> {
        for group in self.groups.values() {
            let (state, mut from) = (group.take_state(), Some(Offset(0)));
            while let Some(start) = from {
                let delta;
                (delta, from) = group.restate(&state, start).await?;
                notes.put(EntryKind::Delta, &delta).await?;
                self.make_room().await?;
            }
        }
        Ok(())
    }
}
