//! The log from the manifest's checkpoint on, which the store has as one replica and many tails.
//!
//! A restore writes it and the checkpoint to an empty directory, which is all that a recovery
//! reads.

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::{Error, Result};
use strandlog_tier::{Body, Chain, Head};

use super::Tier;
use super::open::end_of;
use crate::files::{Files, Name, Sink};
use crate::log::{Place, SegmentId};

/// Tails that are fetched at once. Most are a few pages.
const TAILS: usize = 16;
/// The same in a cluster, where clients wait and all tails together are short.
const SHARED_TAILS: usize = 48;

impl Tier {
    /// Hands `take` the stored log as of `head` in order, each byte once and with its place.
    pub(super) async fn walk_log(
        &self,
        head: Head,
        mut take: impl AsyncFnMut(Place, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (segment, manifest) = {
            let published = self.published.borrow();
            (published.checkpoint.moment.place.segment, published.manifest.clone())
        };
        let hole =
            || Error::damaged(format!("the log in {} has a hole", self.store().describe("")));
        let mut next = Place { segment: segment.max(SegmentId(1)), position: 0 };
        let mut add = async |bytes: &[u8], end: Place| {
            if end.segment.0 == next.segment.0 + 1 {
                next = Place { position: 0, ..end };
            }
            if end > next {
                let new =
                    end.position.checked_sub(next.position).filter(|_| end.segment == next.segment);
                let had =
                    new.and_then(|new| bytes.len().checked_sub(new as usize)).ok_or_else(hole)?;
                take(std::mem::replace(&mut next, end), &bytes[had..]).await?;
            }
            Ok::<_, Error>(())
        };
        if let Some(replica) = manifest.open_segment {
            let (mut chunks, mut position) = (self.download_at_start(replica), 0);
            while let Some(chunk) = chunks.try_next().await? {
                position += chunk.len() as u32;
                add(&chunk, Place { segment, position }).await?;
            }
        }
        let links = stream::iter(manifest.first_tail.max(1)..=head.number);
        let depth = if self.settings.is_shared { SHARED_TAILS } else { TAILS };
        let mut links = links.map(|number| Chain::read(self.store(), number)).buffered(depth);
        while let Some((link, body)) = links.try_next().await? {
            if let Body::Tail(bytes) = body {
                add(&bytes, end_of(link)).await?;
            }
        }
        if next < end_of(head) { Err(hole()) } else { Ok(()) }
    }

    /// The checkpoint comes last, so a crash leaves a directory that is simply restored again.
    pub(super) async fn restore(&self, files: &Rc<Files>, head: Head) -> Result<()> {
        let mut open = None::<Sink>;
        self.walk_log(head, async |at, bytes| {
            if let Some(sealed) = open.take_if(|_| at.position == 0) {
                sealed.finish().await?;
            }
            let sink = match &mut open {
                Some(sink) => sink,
                None => open.insert(Sink::create(files.clone(), Name::Segment(at.segment)).await?),
            };
            sink.write(bytes).await
        })
        .await?;
        if let Some(last) = open {
            last.finish().await?;
        }
        files.sync_directory().await?;
        let checkpoint = self.published.borrow().checkpoint.clone();
        checkpoint.write(files).await
    }
}
