//! One upload: the files that the newest checkpoint needs and the store lacks, and then a manifest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use strandlog_index::TableId;
use strandlog_model::Result;
use strandlog_tier::{Body, Listing, Manifest, Replica};

use super::Tier;
use super::holdings::Local;
use super::send::Sender;
use crate::Shard;
use crate::checkpoint::Checkpoint;
use crate::files::Name;
use crate::log::{Place, SegmentId};

/// A manifest lists at least this many changes before all files are listed anew.
const LEAST_CHANGES: usize = 32;

/// What the newest manifest says, beside the replicas in the holdings.
#[derive(Default)]
pub(super) struct Published {
    /// Without its changes.
    pub manifest: Manifest,
    pub checkpoint: Checkpoint,
    /// The files that differ from the manifest's base.
    pub changed: BTreeSet<Name>,
    /// Runs of links with the log beyond the checkpoint: the first's number, and where the last ends.
    pub tails: VecDeque<(u64, Place)>,
}

/// What the next manifest has for some names: a local file and its replica, or nothing.
type Changes = BTreeMap<Name, Option<(Rc<Local>, Replica)>>;

impl Shard {
    /// Brings the store up to the newest checkpoint.
    pub(super) async fn upload(&self, tier: &Tier, sender: &mut Sender) -> Result<()> {
        let (checkpoint, tables) = tier.checkpoint.borrow().clone();
        self.upkeep.tables.pinned.replace(tables.iter().copied().collect());
        let uploaded = self.upload_pinned(tier, sender, checkpoint, &tables).await;
        self.upkeep.tables.pinned.take();
        let uploaded = uploaded.and(sender.finish(tier).await);
        sender.abandon(tier, false, |_| false);
        // Whoever next saves a checkpoint tries again, and reports a failure.
        self.remove_released(false).await.ok();
        tier.make_room(0).await.ok();
        uploaded
    }

    async fn upload_pinned(
        &self,
        tier: &Tier,
        sender: &mut Sender,
        mut checkpoint: Checkpoint,
        tables: &[TableId],
    ) -> Result<()> {
        let place = checkpoint.moment.place;
        let Some(tidied) = place.segment.0.checked_sub(1).map(SegmentId) else { return Ok(()) };
        checkpoint.tidied = tidied;
        let (mut manifest, before) = {
            let published = tier.published.borrow();
            (published.manifest.clone(), published.checkpoint.clone())
        };
        // First, since the next checkpoint lets this segment be packed.
        if place != before.moment.place {
            let name = Name::Segment(place.segment);
            let Some(local) = tier.holdings.borrow().local(&name.to_string()) else {
                return Ok(());
            };
            let sent = sender.send_file((&self.files, tier), (name, &local), Some(place.position));
            let Some(replica) = sent.await? else { return Ok(()) };
            manifest.open_segment = Some(replica);
        }
        self.upkeep.changed.until(|| self.upkeep.tidied.get() >= tidied).await;
        let mut changes = Changes::new();
        let (mut segments, mut rewrites, mut sent) = (BTreeSet::new(), None, SegmentId(0));
        loop {
            // A manifest may lack a segment only if it has the one that has absorbed it, as it is since.
            if rewrites.replace(self.log.rewrites()) != Some(self.log.rewrites()) {
                let holdings = tier.holdings.borrow();
                segments
                    .extend(holdings.changed().filter_map(Name::segment).filter(|&it| it > sent));
            }
            let Some(segment) = segments.pop_first().filter(|&it| it <= tidied) else { break };
            if !self.send_segment(tier, sender, segment, &mut changes).await? {
                tier.stir();
                return Ok(());
            }
            sent = segment;
        }
        self.send_tables(tier, sender, tables, &mut changes).await?;
        if changes.is_empty() && checkpoint == before {
            return Ok(());
        }
        let changed = tier.list(sender, &changes, &mut manifest).await?;
        sender.finish(tier).await?;
        // Or a loss of power could bring back an older file in front of its evicted successor.
        self.files.sync_directory().await?;
        manifest.checkpoint = checkpoint.file(&self.files);

        let _turn = tier.linking.enter().await;
        let number = tier.chain().head().number + 1;
        manifest.first_tail = {
            let tails = &tier.published.borrow().tails;
            tails.iter().find(|&&(_, end)| end > place).map_or(number, |&(first, _)| first)
        };
        self.link(tier, place, &Body::Manifest(manifest.encode())).await?;
        let named = changes.values().flatten().map(|(_, replica)| replica);
        let named = named.chain(&manifest.open_segment).chain(&manifest.base);
        let named: BTreeSet<_> = named.map(|replica| replica.id).collect();
        sender.abandon(tier, true, |id| named.contains(&id));
        tier.publish(manifest, checkpoint, changes, changed);
        Ok(())
    }

    /// Sends a segment's files as they were at one moment. Says whether they stayed so for long enough.
    async fn send_segment(
        &self,
        tier: &Tier,
        sender: &mut Sender,
        segment: SegmentId,
        changes: &mut Changes,
    ) -> Result<bool> {
        let mut unstored = Vec::new();
        {
            let is_repacked = || tier.holdings.borrow().local(&Name::Repacked(segment).to_string());
            let _still = self.log.hold_still(segment, self, || is_repacked().is_some()).await?;
            let entered = tier.enter().await;
            let _turn = entered.map_err(|it| self.files.failed("find", Name::Map(segment), &it))?;
            let holdings = tier.holdings.borrow();
            for name in [Name::Map(segment), Name::Segment(segment), Name::Packed(segment)] {
                match holdings.local(&name.to_string()) {
                    _ if holdings.replica(name).is_some() => {}
                    Some(local) => unstored.push((name, local)),
                    None if holdings.published().contains_key(&name) => {
                        changes.insert(name, None);
                    }
                    None => {}
                }
            }
        }
        for (name, local) in unstored {
            let sent = sender.send_file((&self.files, tier), (name, &local), None).await?;
            let Some(replica) = sent else { return Ok(false) };
            changes.insert(name, Some((local, replica)));
        }
        Ok(true)
    }

    /// Sends the `needed` tables and, if room is short or in a cluster, all others that are whole.
    async fn send_tables(
        &self,
        tier: &Tier,
        sender: &mut Sender,
        needed: &[TableId],
        changes: &mut Changes,
    ) -> Result<()> {
        let names: Vec<_> = tier.holdings.borrow().changed().collect();
        for name in names {
            let Name::Table(table) = name else { continue };
            let is_wanted = needed.binary_search(&table).is_ok()
                || tier.is_crowded()
                || tier.settings.is_shared;
            let local = tier.holdings.borrow().local(&name.to_string());
            if let Some(local) = local.filter(|local| is_wanted && local.is_whole.get())
                && let Some(replica) =
                    sender.send_file((&self.files, tier), (name, &local), None).await?
            {
                changes.insert(name, Some((local, replica)));
            } else if tier.holdings.borrow().published().contains_key(&name) {
                changes.insert(name, None);
            }
        }
        Ok(())
    }
}

impl Tier {
    /// Has `manifest` list the files as they are after `changes`. Gives those that differ from its base.
    async fn list(
        &self,
        sender: &mut Sender,
        changes: &Changes,
        manifest: &mut Manifest,
    ) -> Result<BTreeSet<Name>> {
        let entry = |&name: &Name| {
            let replica = match changes.get(&name) {
                Some(change) => change.as_ref().map(|&(_, replica)| replica),
                None => self.holdings.borrow().published().get(&name).copied(),
            };
            (name.to_string(), replica)
        };
        let mut changed = self.published.borrow().changed.clone();
        changed.extend(changes.keys());
        // One that a former life has put may be under a former key.
        let is_former = |base: Replica| base.id.claim < self.chain().head().claim;
        let is_outdated = self.local.coding().recodes() && manifest.base.is_some_and(is_former);
        // A new base for so many changes keeps the cost of a change at the root of the files' number.
        let most = LEAST_CHANGES.max(4 * self.holdings.borrow().published().len().isqrt());
        if changed.len() > most || is_outdated {
            changed.extend(self.holdings.borrow().published().keys());
            let all = std::mem::take(&mut changed);
            let base = Listing(all.iter().map(entry).filter(|(_, it)| it.is_some()).collect());
            manifest.base = Some(sender.send_bytes(self, &base.encode()).await?);
        }
        manifest.changes = Listing(changed.iter().map(entry).collect());
        Ok(changed)
    }

    /// Acts on a manifest that the store has.
    fn publish(
        &self,
        manifest: Manifest,
        checkpoint: Checkpoint,
        changes: Changes,
        changed: BTreeSet<Name>,
    ) {
        let mut unnamed = Vec::new();
        for (name, change) in changes {
            let mut holdings = self.holdings.borrow_mut();
            let is_current = change.as_ref().is_some_and(|(local, _)| holdings.is(name, local));
            if change.is_some() && !is_current {
                self.stir();
            }
            unnamed.extend(holdings.publish(name, change.map(|(_, it)| it), is_current));
        }
        let published = &mut *self.published.borrow_mut();
        let Manifest { open_segment, base, .. } = published.manifest;
        unnamed.extend(open_segment.filter(|_| open_segment != manifest.open_segment));
        unnamed.extend(base.filter(|_| base != manifest.base));
        unnamed.into_iter().for_each(|replica| self.discard(replica));
        self.discard_links(manifest.first_tail);
        published.tails.retain(|&(_, end)| end > checkpoint.moment.place);
        published.manifest = Manifest { changes: Listing::default(), ..manifest };
        (published.checkpoint, published.changed) = (checkpoint, changed);
        self.counters.manifests_uploaded.add(1);
        self.reliefs.set(self.reliefs.get() + u64::from(!self.is_crowded()));
        self.changed.notify();
    }
}
