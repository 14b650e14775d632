//! Listing keys, from the index alone.

use std::rc::Rc;

use strandlog_index::{Head, HeadScan};
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{Gap, Offset, Pattern, Result, TenantId, TopicId, Version};

use super::Page;
use crate::Shard;
use crate::retention::Offsets;
use crate::shard::Parts;
use crate::topic::Topic;

/// The heads of a pattern's keys, in the order of their bytes.
pub(super) struct Heads {
    topic: TopicId,
    /// `None` for a single key, which the filters find sooner than a scan would.
    scan: Option<HeadScan>,
    key: Vec<u8>,
}

impl Heads {
    pub fn open(parts: &Parts, topic: TopicId, pattern: &Pattern, after: Option<&[u8]>) -> Self {
        let prefix = pattern.literal_prefix().as_bytes();
        let scan = (!pattern.is_key()).then(|| parts.index.heads(topic, prefix, after));
        Self { topic, scan, key: after.unwrap_or_default().to_vec() }
    }

    pub async fn next(
        &mut self,
        parts: &Parts,
        pattern: &Pattern,
    ) -> Result<Option<(&[u8], Head)>> {
        let Some(scan) = &mut self.scan else {
            let key = pattern.as_str().as_bytes();
            if *self.key >= *key {
                return Ok(None);
            }
            self.key = key.to_vec();
            return Ok(parts.index.head(self.topic, key).await?.map(|head| (&*self.key, head)));
        };
        while let Some((key, head)) = scan.next().await? {
            if pattern.matches(key) {
                self.key.clear();
                self.key.extend_from_slice(key);
                return Ok(Some((&self.key, head)));
            }
        }
        Ok(None)
    }
}

/// A listing of the keys that match a pattern.
pub struct Keys {
    parts: Rc<Parts>,
    topic: Option<Rc<Topic>>,
    pattern: Pattern,
    after: Vec<u8>,
    heads: Option<Heads>,
    /// The gaps that it has told of, or need not. They come before the first key.
    gaps_told: usize,
}

impl Shard {
    /// Lists this shard's keys of `pattern` that sort after `after`.
    pub fn keys(&self, tenant: TenantId, pattern: Pattern, after: &str) -> Keys {
        let topic = self.topic(tenant, pattern.topic());
        let gaps_told = if after.is_empty() { 0 } else { usize::MAX };
        Keys {
            parts: self.parts.clone(),
            topic,
            pattern,
            after: after.into(),
            heads: None,
            gaps_told,
        }
    }

    /// Up to `limit` of this shard's gaps in the topic `name`, from the offset `from` on.
    pub fn gaps_of(&self, tenant: TenantId, name: &str, from: Offset, limit: usize) -> Vec<Gap> {
        let Some(topic) = self.topic(tenant, name) else { return Vec::new() };
        let holes = self.gaps.of(topic.id).within(from..topic.visible()).take(limit);
        holes.map(|hole| self.notice(&topic, hole)).collect()
    }

    /// Counts this shard's keys of `pattern`.
    pub async fn count_keys(&self, tenant: TenantId, pattern: &Pattern) -> Result<u64> {
        let Some(topic) = self.topic(tenant, pattern.topic()) else { return Ok(0) };
        topic.unless_deleted(self.count_keys_of(&topic, pattern).await)
    }

    async fn count_keys_of(&self, topic: &Topic, pattern: &Pattern) -> Result<u64> {
        let (mut heads, mut count) = (Heads::open(self, topic.id, pattern, None), 0);
        while let Some((key, head)) = heads.next(self, pattern).await? {
            count += u64::from(self.newest_readable(topic, key, head).await?.is_some());
        }
        Ok(count)
    }
}

impl Parts {
    async fn newest_readable(
        &self,
        topic: &Topic,
        key: &[u8],
        head: Head,
    ) -> Result<Option<(Version, Offset)>> {
        let newest = self.newest_below(topic.id, key, head, topic.visible()).await?;
        Ok(newest.filter(|newest| self.remains.has(topic.id, |it| &it.readable, newest.1)))
    }
}

impl Keys {
    /// About `bytes` of records that have a key, its newest version and that one's time.
    pub async fn next(&mut self, bytes: usize) -> Result<Page> {
        let last = Page { caught_up: true, end: true, ..Page::default() };
        let Some(topic) = self.topic.clone() else { return Ok(last) };
        topic.unless_deleted(self.fill(&topic, last, bytes).await)
    }

    async fn fill(&mut self, topic: &Topic, mut page: Page, bytes: usize) -> Result<Page> {
        let (parts, pattern) = (&*self.parts, &self.pattern);
        let (_lease, readable) = (parts.remains.lease(), parts.remains.readable(topic.id));
        page.position.topic = topic.id;
        while let Some(hole) = parts.gaps.of(topic.id).0.get(self.gaps_told) {
            self.gaps_told += 1;
            let key = pattern.as_str().as_bytes();
            if hole.among(&readable, &Offsets::ALL) > 0
                && (!pattern.is_key() || parts.may_have_lost(topic.id, key, hole).await?)
            {
                let gap = Some(parts.notice(topic, hole));
                return Ok(Page { gap, caught_up: false, end: false, ..page });
            }
        }
        let after = Some(&*self.after).filter(|after| !after.is_empty());
        let heads = self.heads.get_or_insert_with(|| Heads::open(parts, topic.id, pattern, after));
        let mut body = Vec::new();
        while let Some((key, head)) = heads.next(parts, pattern).await? {
            let newest = parts.newest_readable(topic, key, head).await?;
            let Some((version, offset)) = newest else { continue };
            let mut time = head.time;
            if offset != head.offset {
                let record = parts.log.fetch(topic.id, &[offset], 0).await?;
                time = Stored::decode(&mut Reader::new(&record))?.stamp.time;
            }
            body.clear();
            Body { key, ..Body::default() }.encode(&mut body);
            let stamp = Stamp { topic: topic.id, offset, version, time, ..Stamp::default() };
            stamp.put_record(&body, &mut page.records);
            if page.records.len() >= bytes {
                (page.caught_up, page.end, self.after) = (false, false, key.to_vec());
                break;
            }
        }
        Ok(page)
    }

    /// Lets go of the index's memory while the client is not reading.
    pub fn rest(&mut self) {
        self.heads = None;
    }
}
