//! Reading ahead in one key's backlog, so that the disk works while the consumer does.
//!
//! It holds only records, which never change, by their offsets. So it can be
//! of no use, but it cannot be stale.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use strandlog_model::record::Stored;
use strandlog_model::{Offset, Result, TopicId, limits};

use super::Group;
use crate::host::Priority;

const RUN: usize = limits::DELIVERY_RECORDS;
/// With two, one is still being read when the other ends.
const RUNS: usize = 2;
/// Larger records keep the disk busy by themselves.
const RUN_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Ahead {
    /// The head that the last recall left its key at, if it read one key's full run.
    expected: Option<Offset>,
    runs: Vec<Run>,
}

struct Run {
    offsets: Vec<Offset>,
    /// The first of those records; none if the read failed.
    records: Shared<LocalBoxFuture<'static, Rc<Vec<u8>>>>,
}

impl Ahead {
    /// How many records beyond its own run a recall of `heads` should find in the index.
    pub fn records_wanted(&self, heads: &[Stored<'_>]) -> usize {
        let [head] = heads else { return 0 };
        let goes_on = Some(head.stamp.offset) == self.expected;
        if goes_on && head.bytes.len() <= RUN_BYTES / RUN { RUNS * RUN } else { 0 }
    }
}

impl Group {
    /// The records at the first of the rising `offsets`: at least one, and about `bytes`.
    pub(super) async fn fetch(
        &self,
        topic: TopicId,
        offsets: &[Offset],
        bytes: usize,
    ) -> Result<Vec<u8>> {
        let under_way = self.ahead.borrow().runs.iter().find_map(|run| {
            let skip = run.offsets.binary_search(offsets.first()?).ok()?;
            let count = run.offsets[skip..].iter().zip(offsets).take_while(|(a, b)| a == b).count();
            // Other keys' heads must not wait a turn for this one.
            (count == offsets.len() || count > 1).then(|| (run.records.clone(), skip, count))
        });
        if let Some((records, skip, count)) = under_way {
            let (records, mut found) = (records.await, Vec::new());
            for record in Stored::each(&records).skip(skip).take(count) {
                found.extend_from_slice(record?.bytes);
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        self.parts.log.fetch(topic, offsets, bytes).await
    }

    /// Starts to read the whole runs among `to_come`, one key's next records, and forgets all others.
    pub(super) fn read_ahead(&self, topic: TopicId, to_come: &[Offset]) {
        let ahead = &mut *self.ahead.borrow_mut();
        ahead.expected = to_come.first().copied();
        let (mut before, window) = (std::mem::take(&mut ahead.runs), self.window.borrow());
        for offsets in to_come.chunks_exact(RUN).take_while(|run| !window.covers(run[RUN - 1])) {
            let started = before.extract_if(.., |run| run.offsets == offsets).next();
            ahead.runs.push(started.unwrap_or_else(|| self.start_run(topic, offsets.to_vec())));
        }
    }

    fn start_run(&self, topic: TopicId, offsets: Vec<Offset>) -> Run {
        let (log, wanted) = (self.parts.log.clone(), offsets.clone());
        // Whoever needs the records will meet the same error, and report it.
        let read = async move {
            Rc::new(log.fetch(topic, &wanted, 2 * RUN_BYTES).await.unwrap_or_default())
        };
        let records = read.boxed_local().shared();
        self.parts.runtime().spawn(Priority::Foreground, Box::pin(records.clone().map(drop)));
        Run { offsets, records }
    }
}
