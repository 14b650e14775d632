//! Where a link leaves one shard's frames for a reader.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use strandlog_model::sync::lock;
use strandlog_model::{Epoch, Gap, Offset, Position, Result, TopicId};
use strandlog_wire::call::parse_reply;
use strandlog_wire::message::{self, Records};
use strandlog_wire::{Frame, Kind};
use tokio::sync::Notify;

use crate::hub::broken;
use crate::link::{End, Flow, Listener};

/// One `Records` frame.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub records: Arc<[u8]>,
    /// The `Gap` frame that came before it. It has no records then.
    pub gap: Option<Box<Gap>>,
    /// The position after its last record.
    pub position: Position,
    pub total: bool,
    pub caught_up: bool,
    pub end: bool,
}

/// It holds what the read's credit allows, and then at most one frame more.
#[derive(Debug)]
pub(super) struct Mailbox {
    pub letters: Mutex<VecDeque<Result<Part, End>>>,
    /// Shared by the mailboxes of one reader.
    pub bell: Arc<Notify>,
}

/// Hears one stream.
pub(super) struct Carrier {
    pub mailbox: Arc<Mailbox>,
    /// A gap counts only with the position after it, or a lost connection would repeat it.
    pub gap: Option<Box<Gap>>,
}

impl Listener for Carrier {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        if frame.kind == Kind::Gap && self.gap.is_none() {
            self.gap = Some(parse_reply(&frame.open::<message::Gap>()?.json)?);
            return Ok(Flow::More);
        }
        if frame.kind != Kind::Records {
            return Err(broken(format!("the server answered a read with {:?}", frame.kind)));
        }
        let body = frame.open::<Records>()?;
        let part = Part {
            records: Arc::from(&*body.records),
            gap: self.gap.take(),
            position: Position {
                topic: TopicId(body.topic.to_native()),
                epoch: Epoch(body.epoch.to_native()),
                next: Offset(body.next.to_native()),
                history_end: Offset(body.history_end.to_native()),
            },
            total: body.total,
            caught_up: body.caught_up,
            end: body.end,
        };
        let mut letters = lock(&self.mailbox.letters);
        // Empty frames cost no credit, so they must not pile up.
        if let Some(Ok(last)) = letters.back()
            && last.records.is_empty()
            && last.gap.is_none()
            && part.records.is_empty()
            && last.caught_up == part.caught_up
        {
            letters.pop_back();
        }
        letters.push_back(Ok(part));
        drop(letters);
        self.mailbox.bell.notify_one();
        Ok(if body.end { Flow::Done } else { Flow::More })
    }

    fn end(self: Box<Self>, end: End) {
        lock(&self.mailbox.letters).push_back(Err(end));
        self.mailbox.bell.notify_one();
    }
}
