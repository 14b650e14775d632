//! Where a link leaves one shard's frames for a reader.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use strandlog_model::{Epoch, Offset, Position, Result, TopicId};
use strandlog_wire::message::Records;
use strandlog_wire::{Frame, Kind};
use tokio::sync::Notify;

use crate::hub::{broken, lock};
use crate::link::{End, Flow, Listener};

/// One `Records` frame.
#[derive(Debug)]
pub(super) struct Part {
    pub records: Arc<[u8]>,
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

impl Listener for Arc<Mailbox> {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        if frame.kind != Kind::Records {
            return Err(broken(format!("the server answered a read with {:?}", frame.kind)));
        }
        let body = frame.open::<Records>()?;
        let part = Part {
            records: Arc::from(&*body.records),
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
        let mut letters = lock(&self.letters);
        // Empty frames cost no credit, so they must not pile up.
        if let Some(Ok(last)) = letters.back()
            && last.records.is_empty()
            && part.records.is_empty()
            && last.caught_up == part.caught_up
        {
            letters.pop_back();
        }
        letters.push_back(Ok(part));
        drop(letters);
        self.bell.notify_one();
        Ok(if body.end { Flow::Done } else { Flow::More })
    }

    fn end(self: Box<Self>, end: End) {
        lock(&self.letters).push_back(Err(end));
        self.bell.notify_one();
    }
}
