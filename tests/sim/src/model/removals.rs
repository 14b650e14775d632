//! What may leave a topic, and what must.
//!
//! When a record goes is up to the shard. So the model asks it how far each has gone, holds
//! every step against the limits, deletions, snapshots and groups, and holds reads against that.

use std::time::Duration;

use strandlog_engine::host::Runtime;
use strandlog_engine::{Shard, Standing};
use strandlog_model::record::Stored;
use strandlog_model::{Durability, Offset, TopicId, TopicSettings, Version};

use super::{Fate, Model, Record, Topic};
use crate::say;
use crate::world::TENANT;

/// How far somebody has been told that an operation has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Told {
    #[default]
    Nothing,
    OnDisk,
    InStore,
}

/// One record's way out.
#[derive(Clone, Debug, Default)]
pub(super) struct Exit {
    pub standing: Standing,
    /// The model's count of looks when it was first seen hidden, since it last was not.
    pub hidden_at: u64,
    /// It has been beyond a limit of its topic while it was hidden.
    pub has_expired: bool,
    /// Somebody has asked for its deletion, and what they were told.
    pub deletion: Option<Told>,
    /// The same for a snapshot through a later version.
    pub replacement: Option<Told>,
    /// The values of the snapshots through it that were asked for, with the look at which each was confirmed.
    pub snapshots: Vec<(Vec<u8>, Told, u64)>,
}

impl Exit {
    pub fn may_go(&self) -> bool {
        self.has_expired || self.deletion.is_some() || self.replacement.is_some()
    }

    pub fn is_readable(&self) -> bool {
        self.standing == Standing::Readable
    }

    pub fn is_removed(&self) -> bool {
        self.standing >= Standing::Removed
    }

    /// Whether it was hidden by the look `look`.
    pub fn was_hidden(&self, look: u64) -> bool {
        !self.is_readable() && self.hidden_at <= look
    }

    /// Has nobody rely on what is not known to be at `level`.
    pub fn doubt_below(&mut self, level: Option<Told>) {
        let told = self.deletion.iter_mut().chain(&mut self.replacement);
        for told in told.chain(self.snapshots.iter_mut().map(|it| &mut it.1)) {
            *told = if level.is_some_and(|level| *told >= level) { *told } else { Told::Nothing };
        }
    }
}

/// The tightest limits that a topic has ever had.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    age: Option<Duration>,
    bytes: Option<u64>,
    versions: Option<u64>,
    pub drops: bool,
    forgets: Option<Duration>,
}

impl Limits {
    pub fn tighten(&mut self, settings: &TopicSettings) {
        fn least<T: Ord + Copy>(own: &mut Option<T>, other: Option<T>) {
            *own = own.iter().copied().chain(other).min();
        }
        least(&mut self.age, settings.retain_for);
        least(&mut self.bytes, settings.retain_bytes);
        least(&mut self.versions, settings.keep_last);
        least(&mut self.forgets, settings.forget_after);
        self.drops |= settings.drop_unacked;
    }
}

/// A deletion or a snapshot that has been asked for.
pub struct Request {
    topic: TopicId,
    /// The key's records then, newest first. For a snapshot they start at its anchor.
    offsets: Vec<usize>,
    snapshot: Option<usize>,
}

impl Topic {
    /// The versions that the key of `record` has had since.
    fn versions_after(&self, record: &Record) -> u64 {
        let later =
            self.lineage(&record.key).take_while(|it| it.stamp.offset > record.stamp.offset);
        later.count() as u64
    }
}

impl Model {
    /// Asks `shard` how far each record has gone, and checks that it may have. Gives the count of looks.
    pub fn look(&mut self, shard: &Shard) -> u64 {
        self.looks += 1;
        let (look, latest, shards) = (self.looks, self.thread.latest(), shard.options().shards);
        let catalog = shard.catalog();
        for info in catalog.topics.after(TENANT, "") {
            let (topic, presence) =
                (self.topics.get_mut(&info.id).unwrap(), shard.presence(info.id));
            let groups =
                catalog.groups.after(TENANT, "").filter(|it| it.pattern.topic() == info.name);
            let (groups, new): (Vec<_>, Vec<_>) =
                groups.map(|it| it.id).partition(|id| self.groups[id].has_begun);
            if topic.seen.as_ref().is_some_and(|seen| seen.is_as(&presence)) && new.is_empty() {
                continue;
            }
            let mut bytes = 0;
            for offset in (0..topic.records.len()).rev() {
                let record = &topic.records[offset];
                let (now, exit, name) =
                    (presence.of(record.stamp.offset), &record.exit, || record.name());
                bytes += record.body.len() as u64;
                let Limits { age, bytes: most, versions, drops, forgets } = topic.limits;
                let has_expired = exit.has_expired
                    || now > Standing::Readable
                        && (age.is_some_and(|age| latest.since(record.stamp.time) > age)
                            // Its bytes are only estimated, and a repair has lost their notes.
                            || most.is_some_and(|most| bytes * u64::from(shards) * 4 > most)
                            || most.is_some() && self.is_scarred
                            || versions.is_some_and(|most| topic.versions_after(record) >= most));
                let is_dropped = exit.deletion.is_some() || has_expired && drops;
                if record.fate == Fate::Kept && now > exit.standing {
                    say!(self.thread, "{} of topic {} is {now:?}", name(), info.id);
                    assert!(has_expired || exit.may_go(), "{} is hidden with no cause", name());
                    for id in
                        groups.iter().filter(|_| now >= Standing::Removed && !exit.is_removed())
                    {
                        let is_owed = self.groups[id].is_owed(record, false);
                        assert!(
                            // A group gives up what a repair has lost, perhaps before the model hears of that.
                            is_dropped || !is_owed || topic.gap_at(offset).is_some(),
                            "{} is removed, and owed to group {id}",
                            name()
                        );
                        self.thread.trace.add("owed_records_dropped", is_owed.into());
                    }
                    let is_due =
                        forgets.is_some_and(|span| latest.since(record.stamp.time) >= span);
                    assert!(
                        now < Standing::Forgotten || is_due || self.is_scarred,
                        "{} is forgotten early",
                        name()
                    );
                    self.thread.trace.count(&format!("records_{now:?}").to_lowercase());
                }
                let is_sure =
                    |told: Option<Told>| told > Some(Told::Nothing) && record.fate == Fate::Kept;
                // A group of other keys that could not read it holds it until a repair.
                let is_held =
                    self.is_scarred && groups.iter().any(|id| !self.groups[id].matches(record));
                let least = if is_held { Standing::Hidden } else { Standing::Removed };
                assert!(
                    !is_sure(exit.deletion) || now >= least,
                    "{} is back from its deletion",
                    name()
                );
                assert!(
                    !is_sure(exit.replacement) || now > Standing::Readable,
                    "{} is back from behind its snapshot",
                    name()
                );
                let record = &mut topic.records[offset];
                if record.exit.is_readable() {
                    record.exit.hidden_at = look;
                }
                (record.exit.standing, record.exit.has_expired) = (now, has_expired);
                // A group is not owed what was hidden before it began.
                new.iter().filter(|_| now > Standing::Readable).for_each(|&id| record.excuse(id));
            }
            new.iter().for_each(|id| self.groups.get_mut(id).unwrap().has_begun = true);
            topic.seen = Some(presence);
        }
        look
    }

    pub fn may_be_deleted(&self, topic: TopicId, offset: Offset) -> bool {
        let record = self.topics[&topic].records.get(offset.0 as usize);
        record.is_some_and(|record| record.exit.deletion.is_some())
    }

    /// Notes that all of `key` may go.
    pub fn ask_deletion(&mut self, id: TopicId, key: &str) -> Request {
        let topic = self.topics.get_mut(&id).unwrap();
        let offsets = topic.lineage(key.as_bytes()).map(|it| it.stamp.offset.0 as usize).collect();
        topic.deleting.push(key.as_bytes().into());
        let request = Request { topic: id, offsets, snapshot: None };
        for &offset in &request.offsets {
            topic.records[offset].exit.deletion.get_or_insert_default();
        }
        request
    }

    /// Picks a version of `key` for a snapshot with `value`, `back` from its last.
    pub fn ask_snapshot(
        &mut self,
        id: TopicId,
        (key, back): (&str, usize),
        value: &[u8],
    ) -> Option<(Version, Request)> {
        let topic = self.topics.get_mut(&id).unwrap();
        let own = topic.chain(topic.heads.get(key.as_bytes()).copied()).skip(back);
        let offsets: Vec<_> = own.map(|it| it.stamp.offset.0 as usize).collect();
        let anchor = &mut topic.records[*offsets.first()?];
        anchor.exit.snapshots.push((value.to_vec(), Told::Nothing, 0));
        let (version, snapshot) = (anchor.stamp.version, Some(anchor.exit.snapshots.len() - 1));
        for &offset in &offsets[1..] {
            topic.records[offset].exit.replacement.get_or_insert_default();
        }
        Some((version, Request { topic: id, offsets, snapshot }))
    }

    /// Checks that the shard has a cause to refuse a snapshot. It had shown the records below `end`.
    pub fn snapshot_refused(&self, Request { topic, offsets, .. }: &Request, end: u64) {
        let anchor = &self.topics[topic].records[offsets[0]];
        let is_fit =
            anchor.fate == Fate::Kept && anchor.exit.is_readable() && (offsets[0] as u64) < end;
        assert!(!is_fit, "a snapshot through {} is refused", anchor.name());
    }

    /// Notes the end of `request`, and the level at which it has succeeded, if it has.
    pub fn request_ended(&mut self, request: &Request, key: &str, level: Option<Durability>) {
        let topic = self.topics.get_mut(&request.topic).unwrap();
        if request.snapshot.is_none() {
            let own = topic.deleting.iter().position(|it| **it == *key.as_bytes());
            topic.deleting.swap_remove(own.unwrap());
        }
        let Some(level) = level else { return };
        let told = if level == Durability::Store { Told::InStore } else { Told::OnDisk };
        topic.seen = None;
        for (at, &offset) in request.offsets.iter().enumerate() {
            let exit = &mut topic.records[offset].exit;
            match request.snapshot {
                None => exit.deletion = exit.deletion.max(Some(told)),
                Some(own) if at == 0 => {
                    (exit.snapshots[own].1, exit.snapshots[own].2) = (told, self.looks)
                }
                Some(_) => exit.replacement = exit.replacement.max(Some(told)),
            }
        }
    }

    /// Checks what a read gives for `stored`, in a step that began after the look `look`.
    pub(super) fn check_stand_in(&self, Stored { stamp, body, .. }: &Stored<'_>, look: u64) {
        let records = &self.topics[&stamp.topic].records;
        let record = &records[stamp.offset.0 as usize];
        let (snapshots, name) = (&record.exit.snapshots, record.name());
        assert!(!record.exit.was_hidden(look), "{name} is read after it was hidden");
        let sure = snapshots.iter().rposition(|it| it.1 > Told::Nothing && it.2 < look);
        if body.is_snapshot {
            self.thread.trace.count("snapshots_read");
            let is_own = snapshots[sure.unwrap_or(0)..].iter().any(|it| Some(&*it.0) == body.value);
            assert!(
                is_own && body.key == &*record.key,
                "{name} has a snapshot that is stale or another's"
            );
            return;
        }
        assert!(sure.is_none(), "{name} is read in place of its snapshot");
        let before =
            stamp.previous.map(|it| &records[it.0 as usize]).filter(|it| it.fate == Fate::Kept);
        let is_replaced =
            |it: &Exit| it.was_hidden(look) && !it.has_expired && it.deletion.is_none();
        let is_bare = before.is_some_and(|it| is_replaced(&it.exit));
        assert!(
            !is_bare || self.is_scarred,
            "{name} is read without what it follows, or a snapshot of that"
        );
    }

    /// A record of `shard` that should have gone further by now than it has, if all groups are drained.
    pub fn overdue(&mut self, shard: &Shard) -> Option<String> {
        self.look(shard);
        let (catalog, now) = (shard.catalog(), self.thread.now());
        for info in catalog.topics.after(TENANT, "") {
            let (topic, settings) = (&self.topics[&info.id], &info.settings);
            let groups =
                catalog.groups.after(TENANT, "").filter(|it| it.pattern.topic() == info.name);
            let is_held_back = groups.into_iter().any(|it| self.groups[&it.id].is_held_back);
            let mut bytes = 0;
            for record in topic.records.iter().rev().filter(|it| it.fate == Fate::Kept) {
                let is_due = settings
                    .retain_for
                    .is_some_and(|age| now.since(record.stamp.time) > 2 * age)
                    || settings.keep_last.is_some_and(|most| topic.versions_after(record) >= most)
                    || settings.retain_bytes.is_some_and(|most| bytes > 4 * most + (128 << 10));
                let is_late = match record.exit.standing {
                    Standing::Readable => is_due && !self.is_scarred,
                    Standing::Hidden => !is_held_back,
                    _ => false,
                };
                if is_late {
                    return Some(record.name());
                }
                bytes += record.body.len() as u64 * u64::from(record.exit.is_readable());
            }
        }
        None
    }

    /// The first eight bytes of the values of deleted records, which no file may have in the end.
    pub fn deleted_values(&self, topic: TopicId) -> Vec<[u8; 8]> {
        let records = self.topics[&topic].records.iter().filter(|it| it.fate == Fate::Kept);
        let deleted = records.filter(|it| it.exit.deletion > Some(Told::Nothing));
        // A dead letter is a copy under another key.
        let values = deleted.filter(|it| it.marks.is_empty()).flat_map(|record| {
            record.body().value.into_iter().chain(record.exit.snapshots.iter().map(|it| &*it.0))
        });
        values.filter_map(|value| value.first_chunk().copied()).collect()
    }
}
