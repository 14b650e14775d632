//! One request in a handler's hands, and the memory that it holds until its answer is written.

use std::mem;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::time::timeout;

use crate::codec::{Counted, Frame, Head};
use crate::room::{Held, WORK_SHARE};
use crate::session::Session;

/// The most that one field of a request takes once it is decoded.
const FIELD_BYTES: usize = 64;
/// What a request's fields, and its answer, may take without asking. So a heartbeat never waits.
pub(crate) const FREE_BYTES: usize = 32 << 10;
/// How long an answer that is larger than its handler has reserved may wait for the rest.
const OVERDRAFT: Duration = Duration::from_secs(1);

/// A request apart from its body. It also stands for its connection's [`Session`].
pub(crate) struct Call {
    pub version: i16,
    pub client_id: StrBytes,
    pub session: Arc<Session>,
    head: Head,
    _frame: Held,
    fields: Mutex<Held>,
    work: Mutex<Held>,
    failure: OnceLock<Error>,
}

impl Call {
    /// `held` is what pays for `frame`.
    pub fn new(session: Arc<Session>, frame: &Frame, held: Held) -> Self {
        let (version, client_id) = (frame.head.version, frame.client_id.clone());
        let (fields, work, failure) = Default::default();
        Self { version, client_id, session, head: frame.head, _frame: held, fields, work, failure }
    }

    /// Ends the connection in place of an answer that has no code for `error`, and would mislead.
    /// What it gives is never sent.
    pub fn hang_up<T: Default>(&self, error: Error) -> T {
        self.failure.get_or_init(|| error);
        T::default()
    }

    /// Gives back what it has reserved, and waits for `bytes`, or [`WORK_SHARE`] if that is less.
    pub async fn reserve(&self, bytes: usize) {
        drop(mem::take(&mut *lock(&self.work)));
        let held = self.room.work.take(bytes).await;
        *lock(&self.work) = held;
    }

    /// Adds `more` to what it has reserved, if that needs no wait.
    pub fn try_reserve(&self, more: usize) -> bool {
        self.room.work.try_take(more).map(|more| lock(&self.work).add(more)).is_some()
    }

    /// Reserves for an answer of `entries` entries, unless that is a small one.
    pub async fn reserve_for(&self, entries: usize, bytes_each: usize) {
        let bytes = entries.saturating_mul(bytes_each);
        if bytes > FREE_BYTES {
            self.reserve(bytes).await;
        }
    }

    /// Gives the request that `decode` makes, once there is room for it.
    pub async fn admit<T>(&self, decode: impl Fn() -> Result<Counted<T>>) -> Result<T> {
        let bytes = {
            let Counted { value, fields } = decode()?;
            let bytes = fields * FIELD_BYTES;
            if bytes <= FREE_BYTES {
                return Ok(value);
            }
            if let Some(held) = self.room.intake(self.head).fields.try_take(bytes) {
                *lock(&self.fields) = held;
                return Ok(value);
            }
            bytes
        };
        // It is decoded twice, so that it takes no memory while it waits.
        let held = self.room.intake(self.head).fields.take(bytes).await;
        *lock(&self.fields) = held;
        decode().map(|counted| counted.value)
    }

    /// Has it hold what an answer of `bytes` takes, and no more.
    pub async fn settle(&self, bytes: usize) -> Result<()> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        let lack = bytes.saturating_sub(FREE_BYTES + lock(&self.work).bytes());
        if lack > 0 && !self.try_reserve(lack) {
            let wait = timeout(OVERDRAFT, self.reserve(bytes));
            if bytes > WORK_SHARE || wait.await.is_err() {
                let message = format!("there is no room for an answer of {bytes} bytes");
                return Err(Error::new(ErrorKind::Limit, message));
            }
        }
        lock(&self.work).trim(bytes);
        Ok(())
    }
}

impl Deref for Call {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
