//! Finding a partition's first record at or after a time.
//!
//! Producers set the times, so they have no order, and the shard has to go through its records.
//! Each search leaves a mark from which those for the same or a later time go on.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use kafka_protocol::ResponseError;
use strandlog_client::ShardReader;
use strandlog_model::record::Stored;
use strandlog_model::sync::lock;
use strandlog_model::{Clock, Epoch, GapReason, Offset, ShardId, Timestamp, TopicId};

use super::cursor::whole;
use super::{Place, code_of};
use crate::call::Call;
use crate::records::{millis_of, time_of};

/// The partitions that have marks, and the marks of each.
const PARTITIONS: usize = 4096;
const MARKS: usize = 32;
/// A shard looks through this much at a time.
const WINDOW: u32 = 64 << 10;

/// All records before each offset are older than its time.
type Marks = Arc<tokio::sync::Mutex<BTreeMap<Timestamp, Offset>>>;

/// A gateway's marks. A topic's id is its tenant's alone.
#[derive(Default)]
pub(crate) struct Times(Mutex<HashMap<(TopicId, ShardId, Epoch), Marks>>);

impl Times {
    fn marks(&self, place: &Place<'_>) -> Marks {
        let mut all = lock(&self.0);
        if all.len() >= PARTITIONS {
            all.retain(|_, marks| Arc::strong_count(marks) > 1);
        }
        all.entry((place.extent.topic, place.shard, place.extent.epoch)).or_default().clone()
    }

    /// The offset and the timestamp of the first record at or after `millis`, if there is one.
    pub(super) async fn find(
        &self,
        call: &Call,
        place: &Place<'_>,
        millis: i64,
    ) -> Result<Option<(Offset, i64)>, ResponseError> {
        let Some(time) = time_of(millis) else { return Ok(None) };
        let mut marks = self.marks(place).lock_owned().await;
        let start = marks.range(..=time).map(|mark| *mark.1).fold(place.extent.first, Offset::max);
        let mut selection = whole(&place.topic.info.name).map_err(code_of)?;
        (selection.since, selection.clock) = (Some(time), Clock::Event);
        let from = Some(place.position(start));
        let reader =
            call.client.read_shard(place.shard, selection, from, WINDOW).map_err(code_of)?;
        // It outlives a client that times out, whose next try then finds the mark.
        let search = tokio::spawn(async move {
            let (reached, millis) = search(reader, start).await?;
            if marks.len() == MARKS {
                marks.pop_first();
            }
            marks.insert(time, reached);
            Ok(millis.map(|millis| (reached, millis)))
        });
        search.await.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

/// The offset and the timestamp of the first record of `reader`, or where it ends.
async fn search(
    mut reader: ShardReader,
    mut reached: Offset,
) -> Result<(Offset, Option<i64>), ResponseError> {
    while let Some(page) = reader.next().await.map_err(code_of)? {
        if page.gap.is_some_and(|gap| gap.reason == GapReason::Damaged) {
            return Err(ResponseError::KafkaStorageError);
        }
        if let Some(record) = Stored::each(&page.records).next().transpose().map_err(code_of)? {
            return Ok((record.stamp.offset, Some(millis_of(&record))));
        }
        reached = page.position.next;
    }
    Ok((reached, None))
}
