//! Tidying sealed segments.
//!
//! Every write is padded to a page, so a segment of lone appends is mostly
//! padding. It is rewritten without, and its old file becomes the next segment.
//! Replacing the map is the one step that switches readers to the new file.

use strandlog_model::bytes::Reader;
use strandlog_model::file::Kind;
use strandlog_model::{Error, Result};

use super::map::Layout;
use super::{Entry, Log, Rewriter, Scanner, SegmentId, SegmentMap};
use crate::files::Name;
use crate::host::Mode;

/// Less padding than this is not worth a rewrite, unless it is a quarter of a segment.
const LEAST_GAIN: u32 = 256 << 10;

impl Log {
    /// Frees the space that a segment wastes. Recovery must no longer need it.
    pub async fn tidy(&self, segment: SegmentId) -> Result<()> {
        let layout = self.root(segment).await?.layout;
        let name = Name::Segment(segment);
        if layout.packed {
            // A crash came between the switch and this.
            return self.files.remove(name).await;
        }
        let padding = layout.len.saturating_sub(layout.used);
        if padding < layout.used.max(LEAST_GAIN.min(self.segment_bytes / 4)) {
            self.files.reader(name).await?;
            let handle = self.files.open(name, Mode::Commit).await?;
            let cut = handle.file.truncate(layout.len.into()).await;
            return cut.map_err(|error| self.files.failed("shorten", name, &error));
        }
        let map = match self.pack(layout).await {
            Ok(map) => map.encode(self.files.header(Kind::Map)),
            Err(error) => return self.files.remove(Name::Packed(segment)).await.and(Err(error)),
        };
        let turn = self.maps.switching.enter().await;
        let switched =
            self.files.replace(Name::Map(segment), Name::Next(Kind::Segment), &map).await;
        self.maps.rewritten(segment);
        drop(turn);
        switched?;
        self.files.counters.segments_packed.add(1);
        if self.has_spare.get() || layout.len < self.segment_bytes / 2 {
            return self.files.remove(name).await;
        }
        self.files.rename(name, Name::Spare).await?;
        self.has_spare.set(true);
        Ok(())
    }

    async fn pack(&self, layout: Layout) -> Result<SegmentMap> {
        let segment = layout.segment;
        let mut scanner = Scanner::open(self.files.clone(), segment).await?;
        let (_, epoch, _) = scanner.whole_opening().await?;
        let mut packed =
            Rewriter::create(self.files.clone(), Name::Packed(segment), segment, epoch).await?;
        while scanner.end() < layout.len {
            let Some(blocks) = scanner.next_write().await? else {
                scanner.judge(layout.len).await?;
                return Err(Error::damaged("a sealed segment ends early"));
            };
            for block in blocks {
                let mut entries = Reader::new(block.entries);
                while !entries.is_empty() {
                    let entry = Entry::decode(&mut entries)?;
                    packed.put(entry.kind, entry.contents).await?;
                }
            }
            self.files.runtime.pause().await;
        }
        let mut map = packed.finish().await?;
        map.layout.packed = true;
        self.files.sync_directory().await?;
        Ok(map)
    }
}
