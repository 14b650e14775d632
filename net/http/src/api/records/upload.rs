//! Appends staged records without waiting for each, and takes their results in order.

use std::collections::VecDeque;

use futures_util::future::join_all;
use strandlog_client::{Client, Producer, Ticket};
use strandlog_model::record::Body;
use strandlog_text::input::append::{make_snapshot, new_record};

use super::account::Account;
use super::stage::Stage;
use crate::api::wait::Wait;
use crate::call::Call;

/// What one request may have unanswered. It leaves half of the client's buffer to other callers.
const UNANSWERED: usize = 65_536;
const UNANSWERED_BYTES: usize = 4 << 20;
/// The snapshots that are taken at once.
const SNAPSHOTS: usize = 64;

pub(super) struct Upload<'a> {
    pub account: Account,
    call: &'a Call,
    client: &'a Client,
    producer: Producer,
    wait: Wait,
    /// Each with its line and its size.
    unanswered: VecDeque<(Ticket, u64, usize)>,
    bytes: usize,
}

/// A line whose record is to become its key's snapshot once it is stored.
type Snapshot<'a> = (Ticket, u64, Body<'a>);

impl<'a> Upload<'a> {
    pub fn new(call: &'a Call, client: &'a Client, wait: Wait, account: Account) -> Self {
        let producer = client.independent_producer();
        Self { account, call, client, producer, wait, unanswered: VecDeque::new(), bytes: 0 }
    }

    /// Appends the records of `stage`, as far as none has failed, and clears it.
    pub async fn send(&mut self, stage: &mut Stage) {
        let mut snapshots = Vec::<Snapshot<'_>>::new();
        for (line, expect, body) in stage.records() {
            // If a snapshot's line is refused, the lines after it must not go on another history.
            if snapshots.len() == SNAPSHOTS || snapshots.iter().any(|it| it.2.key == body.key) {
                self.take_snapshots(&mut snapshots).await;
            }
            self.count_answered();
            while self.unanswered.len() >= UNANSWERED || self.bytes >= UNANSWERED_BYTES {
                self.count_oldest().await;
            }
            if self.account.has_failed() {
                break;
            }
            let pushed = self.producer.push(self.wait.apply(new_record(expect, &body))).await;
            self.account.pass(line, body.id.is_some());
            match pushed {
                Ok(ticket) if body.is_snapshot => snapshots.push((ticket, line, body)),
                Ok(ticket) => {
                    let bytes = body.key.len() + body.headers.len();
                    let bytes = bytes + body.value.map_or(0, <[u8]>::len);
                    self.unanswered.push_back((ticket, line, bytes));
                    self.bytes += bytes;
                }
                Err(error) => self.account.count(line, Err(error)),
            }
        }
        self.take_snapshots(&mut snapshots).await;
        drop(snapshots);
        stage.clear();
    }

    /// Takes results as they come, and returns once one is a failure. It is cancel-safe.
    pub async fn failure(&mut self) {
        while !self.account.has_failed() {
            if self.unanswered.is_empty() {
                std::future::pending::<()>().await;
            }
            self.count_oldest().await;
        }
    }

    /// Waits for every result.
    pub async fn finish(mut self) -> Account {
        while !self.unanswered.is_empty() {
            self.count_oldest().await;
        }
        self.account
    }

    /// Waits for the oldest result, and takes it with all that have come after it.
    async fn count_oldest(&mut self) {
        let Some((ticket, line, bytes)) = self.unanswered.front_mut() else { return };
        let result = self.wait.outcome(self.call, ticket).await;
        self.account.count(*line, result);
        self.bytes -= *bytes;
        self.unanswered.pop_front();
        self.count_answered();
    }

    #[inline]
    fn count_answered(&mut self) {
        while let Some((ticket, line, bytes)) = self.unanswered.front()
            && let Some(result) = ticket.try_result()
        {
            self.account.count(*line, result);
            self.bytes -= bytes;
            self.unanswered.pop_front();
        }
    }

    async fn take_snapshots(&mut self, snapshots: &mut Vec<Snapshot<'_>>) {
        let mut taking = Vec::new();
        for (mut ticket, line, body) in snapshots.drain(..) {
            let (client, key) = (self.client, str::from_utf8(body.key).unwrap_or_default());
            let value = body.value.unwrap_or_default();
            taking.push(async move {
                let stored = ticket.stored().await;
                (line, stored, make_snapshot(client, ticket, key, value).await)
            });
        }
        for (line, stored, result) in join_all(taking).await {
            match (stored, result) {
                (Ok(stored), Err(error)) if error.unacknowledged().is_none() => {
                    self.account.count_unmade_snapshot(line, stored, error);
                }
                (_, result) => self.account.count(line, result),
            }
        }
    }
}
