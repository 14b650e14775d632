//! Mending the newest segments in place. They have no replica yet, but the store has their bytes in its log.

use std::rc::Rc;

use strandlog_model::Result;
use strandlog_model::file::{HEADER_BYTES, Header};
use strandlog_tier::Head;

use super::Tier;
use super::open::end_of;
use super::send::READ_BYTES;
use crate::files::{Files, Name};
use crate::host::Mode;
use crate::log::{Place, SegmentId};

impl Tier {
    /// Mends the log that a recovery has found damaged, and says whether the store had better bytes.
    pub async fn mend_for_recovery(self: &Rc<Self>) -> Result<bool> {
        self.mend_log(&self.files(), self.chain().head(), true).await
    }

    /// Whether the log in the store as of `head` has `segment` below `position`.
    pub(super) fn has_log(&self, head: Head, segment: SegmentId, position: u32) -> bool {
        let first = self.published.borrow().checkpoint.moment.place.segment;
        segment >= first && Place { segment, position } <= end_of(head)
    }

    /// Writes the stored log over the local one wherever they differ, and says whether they did.
    /// A file that is missing or too short is made whole only if the shard `is_stopped`.
    pub(super) async fn mend_log(
        self: &Rc<Self>,
        files: &Files,
        head: Head,
        is_stopped: bool,
    ) -> Result<bool> {
        let (mut open, mut is_mended) = (None, false);
        self.walk_log(head, async |at, bytes| {
            let name = Name::Segment(at.segment);
            let find = |name: Name| self.holdings.borrow().local(&name.to_string());
            if at.position == 0 {
                open = None;
                let is_lost = is_stopped && find(Name::Packed(at.segment)).is_none();
                if find(name).is_none() && !is_lost {
                    return Ok(());
                }
                let mode = if is_lost { Mode::Commit } else { Mode::Read };
                let start =
                    files.read_surely(&files.open(name, mode).await?, 0, HEADER_BYTES).await?;
                // A repair may have given the number to another segment.
                let is_same =
                    Header::salt_of(&start).is_none_or(|it| Some(it) == Header::salt_of(bytes));
                open = find(name).filter(|_| is_same);
            }
            let Some(local) = &open else { return Ok(()) };
            for (position, stored) in
                (u64::from(at.position)..).step_by(READ_BYTES).zip(bytes.chunks(READ_BYTES))
            {
                let here =
                    files.read_surely(&files.reader(name).await?, position, stored.len()).await?;
                if *here == *stored || (here.len() < stored.len() && !is_stopped) {
                    continue;
                }
                let handle = self.open_if_still(name, local).await;
                let handle = handle.map_err(|error| files.failed("open", name, &error))?;
                let Some((handle, turn)) = handle else { return Ok(()) };
                // A packed segment's file is used again, and this write must not land after that.
                let _turn = (!is_stopped).then_some(turn);
                files.write(&handle, position, files.padded(stored, stored.len())).await?;
                is_mended = true;
                self.counters.files_healed.add(1);
                let path = files.describe(name);
                tracing::warn!(
                    "{path} was damaged after byte {position}, and has been mended from the store"
                );
            }
            Ok(())
        })
        .await?;
        Ok(is_mended)
    }
}
