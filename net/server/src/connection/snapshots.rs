//! Snapshots. Their values are paid for with append credit, and each has a task of its own.

use std::rc::Rc;

use strandlog_engine::{Receipt, Ticket};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{Error, ErrorKind, Key, Offset, Result, Version};
use strandlog_wire::message::ArchivedSnapshot;

use super::Connection;

impl Connection {
    pub(super) fn snapshot(
        self: &Rc<Self>,
        id: u64,
        size: usize,
        frame: &ArchivedSnapshot<'_>,
    ) -> Result<()> {
        let mut cost = self.pay_for_frame(size)?;
        let (through, record) = (Version(frame.through.into()), frame.record.to_vec());
        self.spawn_call(async move |connection| {
            let (shard, mut outcomes) = (connection.shard(), Vec::new());
            let taken = async {
                let (key, value) = parts(&record)?;
                connection.pass()?.check_snapshot(&key)?;
                let _coming = connection.clear(record.len(), &mut cost).await?;
                shard.snapshot(connection.tenant(), &key, through, value).await
            };
            let outcome = match taken.await {
                Ok(()) => Outcome::Stored(through),
                // The client sends it again.
                Err(error) if matches!(error.kind(), ErrorKind::Moved | ErrorKind::Unavailable) => {
                    return connection.answer_append(id, cost, Err(error));
                }
                Err(error) if connection.leaves_to_next_owner(&error) => return,
                // As a failure, it would take the client's later appends to the topic with it.
                Err(error) => Outcome::Refused(error.with_advice()),
            };
            outcome.encode(&mut outcomes);
            let (time, ticket) = (shard.runtime().now(), Ticket::default());
            let receipt = Receipt { time, first_offset: Offset(0), outcomes, ticket };
            connection.answer_append(id, cost, Ok(receipt));
        });
        Ok(())
    }
}

/// The key and the value of a snapshot's record.
fn parts(record: &[u8]) -> Result<(Key, Option<&[u8]>)> {
    let mut input = Reader::new(record);
    let Item { terms, body, .. } = Item::decode(&mut input)
        .map_err(|error| Error::bad_input(format!("a snapshot is malformed: {error}")))?;
    body.check()?;
    let bare = Body { key: body.key, value: body.value, ..Body::default() };
    if terms != Terms::default() || body != bare || !input.is_empty() {
        return Err(Error::bad_input("a snapshot has a key and a value, and nothing else"));
    }
    Ok((Key::new(&*String::from_utf8_lossy(body.key))?, body.value))
}
