//! A session's requests, which start in order and are answered in order.
//!
//! Produce requests overlap, so that one write of the log can take in several. Any other has the
//! connection to itself, as on a broker, and so sees all that was asked before it.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ProduceResponse};
use strandlog_model::{Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};

use super::frames::{Reader, Writer, gone};
use super::socket::Socket;
use super::{Stranger, sasl, stopped};
use crate::api::{self, Manner};
use crate::call::Call;
use crate::codec::{self, Frame};
use crate::session::Session;

/// The Produce requests that a connection may have under way. More wait in its socket.
const DEPTH: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Pipeline<'a> {
    pub session: &'a Arc<Session>,
    pub socket: &'a Socket,
    pub stop: &'a watch::Receiver<bool>,
}

/// A request that has started. Its answer is empty if none is wanted.
struct Started<'a> {
    answer: BoxFuture<'static, Result<Vec<u8>>>,
    call: Call,
    _turn: SemaphorePermit<'a>,
}

impl Pipeline<'_> {
    /// Serves until the connection ends, or sends a SaslHandshake, which it gives.
    pub async fn run(
        self,
        reader: &mut Reader,
        writer: &mut Writer,
        stranger: Option<Arc<Stranger>>,
    ) -> Result<Frame> {
        let turns = Semaphore::new(DEPTH as usize);
        let (started, mut queue) = mpsc::unbounded_channel();
        // Whatever ends the requests, those before it still get their answers.
        let requests = self.start_each(reader, &turns, started, stranger).map(Ok);
        let answers = async {
            while let Some(Started { answer, call, _turn }) = queue.recv().await {
                let answer = answer.await?;
                call.settle(answer.len()).await?;
                writer.send(&answer).await?;
            }
            Ok::<_, Error>(())
        };
        tokio::try_join!(requests, answers)?.0
    }

    async fn start_each<'a>(
        self,
        reader: &mut Reader,
        turns: &'a Semaphore,
        started: mpsc::UnboundedSender<Started<'a>>,
        mut stranger: Option<Arc<Stranger>>,
    ) -> Result<Frame> {
        let mut stopping = std::pin::pin!(stopped(self.stop.clone()));
        loop {
            let mut turn = turns.acquire().await.map_err(gone)?;
            let (frame, held) = tokio::select! {
                biased;
                () = &mut stopping => return Err(gone("the server is stopping")),
                request = reader.request(&self.session.room) => request?,
            };
            drop(stranger.take());
            let (key, call) = (frame.head.key, Call::new(self.session.clone(), &frame, held));
            if key != ApiKey::Produce {
                turn.merge(turns.acquire_many(DEPTH - 1).await.map_err(gone)?);
            }
            let answer = match key {
                ApiKey::SaslHandshake => return Ok(frame),
                ApiKey::Produce => produce(&call, &frame).await?,
                _ => ready(Ok(self.answer(&call, &frame).await?)).boxed(),
            };
            started.send(Started { answer, call, _turn: turn }).map_err(gone)?;
        }
    }

    async fn answer(self, call: &Call, frame: &Frame) -> Result<Vec<u8>> {
        // Some requests reach no shard, which would have checked the token.
        call.confirm().await?;
        match (frame.head.key, api::manner(frame.head)?) {
            (ApiKey::ApiVersions, _) => api::versions(frame, &call.line),
            (ApiKey::SaslAuthenticate, _) => {
                sasl::refuse(frame, ResponseError::IllegalSaslState, &sasl::out_of_turn())
            }
            (_, Manner::Runs | Manner::Refuses) => api::answer(call, frame).await,
            (_, Manner::Parks) => tokio::select! {
                biased;
                answer = api::answer(call, frame) => answer,
                () = self.socket.hung_up() => Err(gone("the peer has gone")),
                () = stopped(self.stop.clone()) => Err(gone("the server is stopping")),
            },
        }
    }
}

/// Starts the appends of `frame`, and gives what waits for their end.
async fn produce(call: &Call, frame: &Frame) -> Result<BoxFuture<'static, Result<Vec<u8>>>> {
    let request = call.admit(|| codec::produce::request(frame)).await?;
    let (head, wants_answer) = (frame.head, request.acks != 0);
    let response = Box::pin(crate::produce::produce(call, request)).await;
    Ok(Box::pin(async move {
        let response = response.await;
        if wants_answer { codec::produce::answer(head, &response) } else { silence(&response) }
    }))
}

/// A producer that wants no answers learns of a failure only by losing its connection.
fn silence(response: &ProduceResponse) -> Result<Vec<u8>> {
    let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.find(|partition| partition.error_code != 0).map_or(Ok(Vec::new()), |failed| {
        let (code, why) = (failed.error_code, failed.error_message.as_deref().unwrap_or_default());
        let message = format!("a Produce with acks=0 has failed with the code {code}: {why}");
        Err(Error::new(ErrorKind::Failed, message))
    })
}
