//! Folding one key: its snapshot and the records after that become the next snapshot.

use std::rc::Rc;

use strandlog_index::Head;
use strandlog_model::extension::Fold;
use strandlog_model::record::Stored;
use strandlog_model::{
    Error, ErrorKind, GapReason, Key, Offset, Result, Selection, TopicId, Version,
};

use super::snapshot::Basis;
use super::{Folding, shadow_of};
use crate::Shard;
use crate::stages::{Stride, failure};
use crate::topic::Topic;

/// The history that is read at a time.
const PAGE_BYTES: usize = 256 << 10;

impl Shard {
    /// Replaces the history of `key` below `end`. If that fails, the history stays as it is.
    pub(super) async fn fold_key(
        self: &Rc<Self>,
        topic: &Rc<Topic>,
        folding: &Rc<Folding>,
        key: &[u8],
        end: Offset,
    ) {
        let folded = async {
            let Some(head) = self.index.head(topic.id, key).await? else { return Ok(()) };
            if folding.failed.borrow().get(key).is_some_and(|&again| head.version < again) {
                return Ok(());
            }
            folding.failed.borrow_mut().remove(key);
            match self.fold_history(topic, folding, key, end).await {
                // Its history has changed meanwhile.
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => {
                    // Once the history has doubled, so that all tries together read it twice.
                    let length = self.readable_versions(topic.id, key, head).await?;
                    folding.put_off(key, Version(head.version.0 + length));
                    return Err(error);
                }
                Ok(()) => {}
            }
            let head = self.index.head(topic.id, key).await?.unwrap_or(head);
            if self.readable_versions(topic.id, key, head).await? > folding.after {
                self.note_key(topic, folding, key, head.offset);
            }
            Ok(())
        };
        if let Err(error) = folded.await {
            self.report_fold(topic, folding, &error);
        }
    }

    pub(super) fn report_fold(&self, topic: &Topic, folding: &Folding, error: &Error) {
        if self.stopping.get() || topic.deleted.get() {
            return;
        }
        self.files.counters.folds_failed.add(1);
        // Only the first, since a fold that is broken fails on every key.
        if folding.error.replace(Some(error.to_string())).is_none() {
            tracing::warn!("a key of {:?} keeps its history: {error}", topic.info().name);
        }
    }

    /// How many versions of `key` can be read. A snapshot counts as one.
    pub(super) async fn readable_versions(
        &self,
        topic: TopicId,
        key: &[u8],
        head: Head,
    ) -> Result<u64> {
        let (_lease, readable) = (self.remains.lease(), self.remains.readable(topic));
        let first = self.first_version(topic, key, (Version(1), head), |at| readable.contains(at));
        Ok(head.version.next().0 - first.await?.0)
    }

    async fn fold_history(
        self: &Rc<Self>,
        topic: &Topic,
        folding: &Rc<Folding>,
        key: &[u8],
        end: Offset,
    ) -> Result<()> {
        let source = &folding.source;
        let extension = self.neighbours.extension(source.clone()).await?;
        let mut fold = extension.fold().map_err(|error| error.at(source))?;
        let before = self.index.head(shadow_of(topic.id), key).await?.map(|head| head.offset);
        let key = Key::new(&*String::from_utf8_lossy(key))?;
        let Some((through, anchor)) = self.feed(topic, folding, (&key, end), &mut *fold).await?
        else {
            return Ok(());
        };
        let state = fold.finish().map_err(|error| {
            Error::new(ErrorKind::Failed, format!("{source} failed on {key}: {error}"))
        })?;
        if topic.folding.borrow().as_ref().is_none_or(|now| !Rc::ptr_eq(now, folding)) {
            return Err(Basis::moved());
        }
        let (basis, state) = (Basis { topic: topic.id, anchor, before }, state.as_deref());
        self.snapshot_on(Some(basis), topic.tenant, &key, through, state).await?;
        self.neighbours.note_growth(topic.tenant, state.map_or(0, <[u8]>::len));
        Ok(())
    }

    /// Gives `fold` the history of `key` below `end`. Tells the last record of that, if it had any.
    async fn feed(
        self: &Rc<Self>,
        topic: &Topic,
        folding: &Folding,
        (key, end): (&Key, Offset),
        fold: &mut dyn Fold,
    ) -> Result<Option<(Version, Offset)>> {
        let mut read = self.read(topic.tenant, Selection::new(key.clone().into()), None).await?;
        let (mut next, mut last, mut stride) = (None, None, Stride::default());
        loop {
            self.check_running()?;
            let Some(page) = read.next(PAGE_BYTES).await? else { continue };
            match page.gap {
                Some(gap) if gap.reason == GapReason::Removed => return Err(Basis::moved()),
                // A snapshot would hide that something is missing.
                Some(gap) => return Err(Error::from(gap).at(format_args!("cannot fold {key}"))),
                None => {}
            }
            for record in Stored::each(&page.records) {
                let record @ Stored { stamp, body, .. } = record?;
                if stamp.offset >= end {
                    return Ok(last);
                }
                let added = match (next.replace(stamp.version.next()), body.is_snapshot) {
                    (None, true) => fold.resume(body.value),
                    (next, false) if next.is_none_or(|next| next == stamp.version) => {
                        last = Some((stamp.version, stamp.offset));
                        fold.add(&record)
                    }
                    _ => return Err(Basis::moved()),
                };
                added.map_err(|error| failure(&folding.source, &record, &error))?;
                if stride.is_over_after(record.bytes.len(), false) {
                    self.runtime().pause().await;
                }
            }
            if page.end {
                return Ok(last);
            }
        }
    }
}
