//! Snapshots. One through version V hides the versions before V, and a read gives it in place of V.
//!
//! So it takes no offset of its topic, and lasts as long as V, its *anchor*, can be read. Its
//! value is a record of the topic's *shadow*: a topic that no client can name, and that is
//! stored, uploaded, checked and thinned as any other. That record's version names the anchor.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use strandlog_index::Head;
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{
    Error, ErrorKind, Gap, Key, KeyHash, Offset, Result, TenantId, TopicId, TopicInfo, Version,
};

use super::deletion::LOOKUP_DEBT;
use super::{Offsets, Remains};
use crate::Shard;
use crate::log::{Claim, Found};
use crate::topic::Topic;

/// Set in the id of a shadow, and in no id of the catalog.
const SHADOW: u32 = 1 << 31;
/// The bits of a version in a shadow that count the snapshots with the same anchor.
const REPEAT_BITS: u32 = 16;
/// Looking for snapshots whose anchors have expired takes at most this share of the time.
const SHARE: u32 = 100;
const PACE: Duration = Duration::from_secs(5);

pub(crate) fn shadow_of(topic: TopicId) -> TopicId {
    TopicId(topic.0 | SHADOW)
}

/// The topic of the catalog that `topic` is, or is the shadow of.
pub(crate) fn owner_of(topic: TopicId) -> TopicId {
    TopicId(topic.0 & !SHADOW)
}

pub(crate) fn anchor_of(version: Version) -> Offset {
    Offset(version.0 >> REPEAT_BITS)
}

/// What a read finds where a snapshot may stand in for a record.
pub(crate) enum StandIn {
    None,
    Snapshot(Vec<u8>),
    /// Damage has taken the snapshot.
    Missing(Gap),
    /// Damage has taken some snapshots, and this key's may be among them.
    Doubtful(Gap),
}

/// What the value of a snapshot was worked out from. It is stored only if that still stands.
#[derive(Clone, Copy)]
pub(super) struct Basis {
    pub topic: TopicId,
    /// The record that it runs through.
    pub anchor: Offset,
    /// Where the key's last snapshot was in the shadow.
    pub before: Option<Offset>,
}

impl Basis {
    pub fn moved() -> Error {
        Error::new(ErrorKind::Conflict, "the key's history has changed")
    }
}

impl Shard {
    /// The topic with `id`. A shadow appears on first use.
    pub(crate) fn topic_or_shadow(&self, id: TopicId) -> Option<Rc<Topic>> {
        let topics = &mut *self.topics.borrow_mut();
        if let Some(topic) = topics.get(&id) {
            return Some(topic.clone());
        }
        let mut info = TopicInfo::clone(&topics.get(&owner_of(id))?.info());
        (info.id, info.settings) = (id, Default::default());
        info.settings.order = topics[&owner_of(id)].info().settings.order;
        let shadow = Rc::new(Topic::new(TenantId(u32::MAX), Arc::new(info)));
        Some(topics.entry(id).or_insert(shadow).clone())
    }

    /// Has `value` stand for the versions of `key` up to `through`. The future must run to its end.
    pub async fn snapshot(
        &self,
        tenant: TenantId,
        key: &Key,
        through: Version,
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.snapshot_on(None, tenant, key, through, value).await
    }

    pub(super) async fn snapshot_on(
        &self,
        basis: Option<Basis>,
        tenant: TenantId,
        key: &Key,
        through: Version,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let body = Body { key: key.as_str().as_bytes(), value, ..Body::default() };
        body.check()?;
        if through == Version(0) {
            return Err(Error::bad_input("a snapshot runs through version 1 or a later one"));
        }
        let taken = self.take_key(tenant, key).await?;
        let (topic, turn) = taken.ok_or_else(|| beyond(key, through, Version(0)))?;
        if let Some(Basis { topic: id, anchor, before }) = basis {
            let last = self.index.head(shadow_of(id), body.key).await?.map(|head| head.offset);
            if (topic.id, last) != (id, before) || !self.remains.readable(id).contains(anchor) {
                return Err(Basis::moved());
            }
        }
        topic.unless_deleted(self.log_snapshot(&topic, key, through, body).await)?;
        drop(turn);
        self.durable(self.at_least_on_disk(Some(&topic), self.log.ticket())).await
    }

    async fn log_snapshot(
        &self,
        topic: &Topic,
        key: &Key,
        through: Version,
        body: Body<'_>,
    ) -> Result<()> {
        if topic.needs_store() && self.files.tier.is_none() {
            return Err(Error::bad_input(
                "the topic's durability is store, and there is no --store",
            ));
        }
        let _lease = self.remains.lease();
        let before = self.index.head(shadow_of(topic.id), body.key).await?;
        let anchor = self.find_anchor(topic, key, through, before).await?;
        let version = Version(anchor.0.saturating_mul(1 << REPEAT_BITS))
            .max(before.map_or(Version(1), |head| head.version.next()));
        if anchor_of(version) != anchor {
            let message = format!(
                "{key} has had 65,535 snapshots through version {through}, the limit; append to it first"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let rest = self.replaced(topic.id, body.key, anchor).await?;
        let mut encoded = Vec::with_capacity(body.encoded_len());
        body.encode(&mut encoded);
        let claim = Claim::append(1, encoded.len());
        self.local_room().await?;
        self.memtable_room().await?;
        while !self.log.has_room(claim) {
            self.log.make_room(claim).await?;
        }
        self.check_running()?;
        let shadow = self.topic_or_shadow(shadow_of(topic.id));
        let shadow = shadow.filter(|_| self.remains.readable(topic.id).contains(anchor));
        let shadow = shadow.ok_or_else(|| removed(key, through))?;
        let (offset, time, previous) = (shadow.next.get(), self.now(), before.map(|it| it.offset));
        let stamp = Stamp { topic: shadow.id, offset, version, time, previous, schema: 0 };
        self.log.write(claim, |pen| pen.record(&stamp, &encoded));
        shadow.count_record(offset, encoded.len() as u64);
        // Its anchor says whether anybody may see it.
        shadow.reveal(offset.next());
        let head = Head { version, offset, time };
        self.index.replay(shadow.id, body.key, KeyHash::of(body.key), head);
        self.apply_snapshot(&stamp, &rest);
        self.files.counters.snapshots_stored.add(1);
        self.consider_flush();
        Ok(())
    }

    /// The offset of version `through`, if a snapshot may run through that.
    async fn find_anchor(
        &self,
        topic: &Topic,
        key: &Key,
        through: Version,
        snapshot: Option<Head>,
    ) -> Result<Offset> {
        let (id, bytes) = (topic.id, key.as_str().as_bytes());
        let head = self.remembered_head(id, bytes).await?;
        let head = head.ok_or_else(|| beyond(key, through, Version(0)))?;
        if through > head.version {
            return Err(beyond(key, through, head.version));
        }
        let found = self.index.history(id, bytes, through, 1).await?;
        let anchor = found.first().filter(|it| it.0 == through).map(|it| it.1);
        let readable = self.remains.readable(id);
        let current = snapshot.map(|it| anchor_of(it.version)).filter(|&it| readable.contains(it));
        match (anchor, current) {
            (Some(anchor), _) if anchor >= topic.visible() => {
                Err(beyond(key, through, Version(through.0 - 1)))
            }
            (Some(anchor), _) if self.gaps.of(id).at(anchor).is_some() => Err(Error::bad_input(
                format!("version {through} of {key} was lost to damage; pick a later one"),
            )),
            (Some(anchor), _) if readable.contains(anchor) => Ok(anchor),
            (_, Some(current)) => {
                let first = self.first_version(id, bytes, (through, head), |at| at >= current);
                let found = self.index.history(id, bytes, first.await?, 1).await?;
                let version = found.first().map_or(head.version, |it| it.0);
                Err(Error::bad_input(format!(
                    "{key} has a snapshot through version {version}, so one through {through} is behind it"
                )))
            }
            _ => Err(removed(key, through)),
        }
    }

    /// All but the readable records that `key` has before `anchor`.
    pub(super) async fn replaced(
        &self,
        topic: TopicId,
        key: &[u8],
        anchor: Offset,
    ) -> Result<Offsets> {
        let (readable, mut rest) = (self.remains.readable(topic), Offsets::default());
        if let (Some(head), Some(last)) =
            (self.index.head(topic, key).await?, anchor.0.checked_sub(1))
        {
            let first =
                self.first_version(topic, key, (Version(1), head), |at| readable.contains(at));
            let count =
                self.take_history(topic, key, (first.await?, Offset(last)), &mut rest).await?;
            self.log.add_debt(LOOKUP_DEBT + 16 * count);
        }
        Ok(rest)
    }

    fn apply_snapshot(&self, stamp: &Stamp, rest: &Offsets) {
        self.remains.of(owner_of(stamp.topic)).readable.intersect(rest);
        self.remove_snapshots(stamp.topic, stamp.previous.as_slice());
    }

    /// Removes records of the shadow of `topic`.
    pub(crate) fn remove_snapshots(&self, topic: TopicId, offsets: &[Offset]) {
        let mut rest = Offsets::default();
        rest.remove(offsets);
        self.remains.of(shadow_of(topic)).remove(&rest);
    }

    /// Hides what `record` has replaced, if it is a snapshot's.
    pub(crate) async fn replay_snapshot(
        &self,
        Stored { stamp, body, .. }: &Stored<'_>,
    ) -> Result<()> {
        let topic = owner_of(stamp.topic);
        if topic != stamp.topic && self.topics.borrow().contains_key(&topic) {
            let rest = self.replaced(topic, body.key, anchor_of(stamp.version)).await?;
            self.apply_snapshot(stamp, &rest);
        }
        Ok(())
    }

    /// Whether `topic` has ever had a snapshot here.
    pub(crate) fn has_snapshots(&self, topic: TopicId) -> bool {
        self.topics.borrow().contains_key(&shadow_of(topic))
    }

    /// The snapshot whose anchor is `record`, as a stored record. The caller holds a lease.
    pub(crate) async fn stand_in(&self, topic: &Topic, record: &Stored<'_>) -> Result<StandIn> {
        let (Stored { stamp, body, .. }, shadow) = (record, shadow_of(topic.id));
        // A repair cannot tell that a lost record was replaced.
        let is_there = |offset| {
            self.remains.has(topic.id, |it| &it.readable, offset)
                && self.gaps.of(topic.id).at(offset).is_none()
        };
        if stamp.previous.is_some_and(is_there) {
            return Ok(StandIn::None);
        }
        let (head, holes) = (self.index.head(shadow, body.key).await?, self.gaps.of(shadow));
        let is_own = |head: &Head| {
            anchor_of(head.version) == stamp.offset
                && self.remains.kept(shadow).contains(head.offset)
        };
        let notice = |mut gap: Gap, what: &str| {
            let cause = gap.cause.map_or(String::new(), |cause| format!(": {cause}"));
            (gap.offsets, gap.records) = (stamp.offset..stamp.offset, None);
            gap.cause = Some(format!("{what}{cause}"));
            gap
        };
        let missing = |gap| {
            let what = format!("the snapshot of {}", String::from_utf8_lossy(body.key));
            Ok(StandIn::Missing(notice(gap, &what)))
        };
        let Some(head) = head.filter(is_own) else {
            let unknown = holes.0.iter().find(|hole| !hole.keys_known);
            let gap =
                unknown.map(|hole| notice(self.notice(topic, hole), "snapshots of unknown keys"));
            return Ok(gap.map_or(StandIn::None, StandIn::Doubtful));
        };
        if let Some(hole) = holes.at(head.offset) {
            return missing(self.notice(topic, hole));
        }
        match self.log.fetch_sound(shadow, &[head.offset], 0).await? {
            Found::Unreadable(it) => missing(it.notice(&topic.info().name, self.options.id)),
            Found::Records(stored) => {
                let own = Stored::decode(&mut Reader::new(&stored))?.body;
                let (mut encoded, mut bytes) = (Vec::with_capacity(stored.len() + 8), Vec::new());
                Body { event_time: body.event_time, is_snapshot: true, ..own }.encode(&mut encoded);
                // No schema has seen a snapshot, unless it says what its anchor does.
                let schema = if own.value == body.value { stamp.schema } else { 0 };
                Stamp { schema, ..*stamp }.put_record(&encoded, &mut bytes);
                Ok(StandIn::Snapshot(bytes))
            }
        }
    }

    /// Removes the snapshots whose anchors the topic's limits have taken. Says whether that has to wait.
    ///
    /// An anchor that is only hidden comes back in a crash, and must not come without its snapshot.
    pub(super) async fn expire_snapshots(&self, topic: &Topic, remains: &Remains) -> Result<bool> {
        let (needed, start) = (remains.needed.get(), self.runtime().uptime());
        let (seen, not_before) = remains.anchors.borrow().clone();
        let shadow = shadow_of(topic.id);
        let is_news = shadow != topic.id
            && self.has_snapshots(topic.id)
            && !remains.retained.get().is_whole()
            && !seen.is(&needed);
        if !is_news || start < not_before {
            return Ok(is_news);
        }
        let (kept, mut out) = (self.remains.kept(shadow), Vec::new());
        let mut heads = self.index.heads(shadow, b"", None);
        while let Some((_, head)) = heads.next().await? {
            if kept.contains(head.offset) && !needed.contains(anchor_of(head.version)) {
                out.push(head.offset);
            }
        }
        out.sort_unstable();
        self.remove_snapshots(topic.id, &out);
        let next = start + PACE.max((self.runtime().uptime() - start) * SHARE);
        remains.anchors.replace((needed, next));
        Ok(false)
    }
}

fn beyond(key: &Key, through: Version, head: Version) -> Error {
    Error::bad_input(format!(
        "{key} is at version {head}, so no snapshot can run through {through}"
    ))
}

fn removed(key: &Key, through: Version) -> Error {
    Error::bad_input(format!(
        "version {through} of {key} has been removed, and a snapshot lasts only as long as its last version"
    ))
}
