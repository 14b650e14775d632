//! Writing a segment's file in one go, without the padding of small writes.

use std::rc::Rc;

use strandlog_model::bytes::Reader;
use strandlog_model::file::{Header, Kind};
use strandlog_model::record::Stamp;
use strandlog_model::{Epoch, Result};

use super::block::Origin;
use super::draft::{self, Draft};
use super::{EntryKind, Opening, SegmentId, SegmentMap};
use crate::files::{Files, Name, Sink};

const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct Rewriter {
    files: Rc<Files>,
    sink: Sink,
    origin: Origin,
    draft: Option<Draft>,
    map: SegmentMap,
}

impl Rewriter {
    /// Starts the file `name`. Nothing may read it before it is whole, so each write vouches for those before.
    pub async fn create(
        files: Rc<Files>,
        name: Name,
        segment: SegmentId,
        epoch: Epoch,
    ) -> Result<Self> {
        let Header { salt, scheme, .. } = files.header(Kind::Segment);
        let sink = Sink::create(files.clone(), name).await?;
        let origin = Origin { salt, segment, epoch, durable: 0 };
        Ok(Self { files, sink, origin, draft: None, map: SegmentMap::new(segment, salt, scheme) })
    }

    /// The bytes that it has written.
    pub fn written(&self) -> u32 {
        self.map.layout.len
    }

    /// Adds the opening, as a write by itself.
    pub async fn open(&mut self, opening: Opening) -> Result<()> {
        self.put(EntryKind::Opening, &opening.encode()).await?;
        self.cut().await
    }

    pub async fn put(&mut self, kind: EntryKind, contents: &[u8]) -> Result<()> {
        let needed = draft::coded(draft::worst_case(1, contents.len()), &self.files.coding);
        if self.draft.as_ref().is_some_and(|draft| draft.room() < needed) {
            self.cut().await?;
        }
        let mut draft =
            self.draft.take().unwrap_or_else(|| self.next_draft(needed.max(WRITE_BYTES)));
        draft.put_entry(kind, contents, &mut self.map);
        match kind {
            EntryKind::Record => {
                let stamp = Stamp::decode(&mut Reader::new(contents))?;
                draft.note(&stamp);
                self.map.count(stamp.topic);
            }
            EntryKind::Opening => self.map.layout.absorbed = Opening::decode(contents)?.absorbed,
            _ => {}
        }
        self.draft = Some(draft);
        Ok(())
    }

    fn next_draft(&self, capacity: usize) -> Draft {
        let position = self.written();
        Draft::new(&self.files, Origin { durable: position, ..self.origin }, position, capacity)
    }

    async fn cut(&mut self) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        self.sink.write((*draft.finish(&mut self.map)).as_ref()).await
    }

    /// Adds an empty write that vouches for all others, as a segment that may be the last needs.
    pub async fn mark(&mut self) -> Result<()> {
        self.cut().await?;
        let capacity = draft::coded(draft::worst_case(0, 0), &self.files.coding);
        self.draft = Some(self.next_draft(capacity));
        Ok(())
    }

    /// Makes the contents durable, though not yet the file's name.
    pub async fn finish(mut self) -> Result<SegmentMap> {
        self.cut().await?;
        self.sink.finish().await?;
        Ok(self.map)
    }
}
