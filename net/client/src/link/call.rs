//! A request with one reply, sent again after a lost connection where that is safe.

use std::time::Duration;

use serde::de::DeserializeOwned;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::call::{Request, parse_reply};
use strandlog_wire::message::Reply;
use strandlog_wire::{Frame, Kind};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep};

use super::state::Purpose;
use super::{End, Flow, LinkRef, Listener, runtime_gone};
use crate::hub::broken;

/// The wait before a server that said "try again" is asked again.
const PAUSE: Duration = Duration::from_millis(50);

struct Caller {
    reply: Option<oneshot::Sender<Result<Vec<u8>, End>>>,
    /// Held until the answer comes: the server still counts a call that its caller gave up.
    _place: OwnedSemaphorePermit,
}

impl Caller {
    fn answer(&mut self, answer: Result<Vec<u8>, End>) {
        if let Some(reply) = self.reply.take() {
            _ = reply.send(answer);
        }
    }
}

impl Listener for Caller {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        if frame.kind != Kind::Reply {
            return Err(broken(format!("the server answered a call with {:?}", frame.kind)));
        }
        self.answer(Ok(frame.open::<Reply>()?.json.to_vec()));
        Ok(Flow::Done)
    }

    fn end(mut self: Box<Self>, end: End) {
        self.answer(Err(end));
    }
}

impl LinkRef<'_> {
    pub async fn call<T: DeserializeOwned>(self, request: Request) -> Result<T> {
        // A connection may have died unnoticed, and what is sent into it has an unknown outcome.
        if !is_repeatable(&request) {
            self.call_until_answered(Request::Ping {}).await?;
        }
        parse_reply(&self.call_until_answered(request).await?)
    }

    async fn call_until_answered(self, request: Request) -> Result<Vec<u8>> {
        let new_deadline = || Instant::now() + self.hub.dialer.retry_for();
        let (mut deadline, mut lost_before) = (new_deadline(), false);
        loop {
            let end = match self.call_once(request.clone(), deadline).await {
                Ok(json) => return Ok(json),
                Err(end) => end,
            };
            let is_orderly = end.is_orderly();
            let may_repeat = is_orderly || is_repeatable(&request);
            match end {
                End::Failed(error)
                    if error.kind() == ErrorKind::Unavailable
                        && may_repeat
                        && Instant::now() < deadline =>
                {
                    sleep(PAUSE).await;
                }
                End::Failed(error) => return Err(error),
                End::Lost(error) if !may_repeat => {
                    let message = format!("{error}; the request may or may not have taken effect");
                    return Err(Error::new(ErrorKind::OutcomeUnknown, message));
                }
                End::Lost(error) => {
                    // A move is no failure, however many a long call meets.
                    if is_orderly || !std::mem::replace(&mut lost_before, true) {
                        deadline = new_deadline();
                    }
                    if Instant::now() >= deadline {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Makes the call on one connection, and gives its reply's JSON.
    pub async fn call_once(self, request: Request, deadline: Instant) -> Result<Vec<u8>, End> {
        let place = self.link.calls.clone().acquire_owned().await;
        let place = place.map_err(|_| End::Failed(runtime_gone()))?;
        let (reply, answer) = oneshot::channel();
        self.open(request, Some(deadline), Box::new(Caller { reply: Some(reply), _place: place }));
        answer.await.unwrap_or_else(|_| Err(End::Failed(runtime_gone())))
    }
}

/// Whether a second try does no harm, and is answered as the first would have been.
fn is_repeatable(request: &Request) -> bool {
    !matches!(
        request,
        Request::DeleteTopic { .. }
            | Request::DeleteGroup { .. }
            | Request::DeleteTenant { .. }
            | Request::DeleteSchema { .. }
            | Request::RemoveExtension { .. }
            | Request::DeleteTable { .. }
            | Request::CreateToken { .. }
            | Request::RevokeToken { .. }
            | Request::DeleteKey { .. }
            | Request::RetryKeys { .. }
            | Request::SkipRecord { .. }
            | Request::ResetGroup { .. }
    )
}

pub(super) fn purpose(request: &Request) -> Purpose {
    match request {
        Request::Read { .. } | Request::Keys { .. } | Request::Join { .. } => Purpose::Stream,
        Request::Wait { .. } => Purpose::Wait,
        _ if is_repeatable(request) => Purpose::Call,
        _ => Purpose::Stake,
    }
}
