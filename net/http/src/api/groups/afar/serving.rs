//! The side of the gateway that is called. It checks the caller's token as if it had the request.

use std::sync::Arc;

use serde_json::{Value, json};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::Handle;
use strandlog_text::input::answer::Answer;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Awaited;
use super::asking::SPELL;
use super::message::{FILE_BYTES, Message, SERVICE, Terms, Told, Who, garbled};
use crate::api::groups::clerk::Fate;
use crate::api::groups::desks::Asker;
use crate::api::room::Kind;
use crate::call::{Shared, stopping};

/// Takes the other gateways' calls, on `runtime`.
pub(crate) fn offer(shared: &Arc<Shared>, server: &Handle, runtime: tokio::runtime::Handle) {
    // The gateway holds the server.
    let shared = Arc::downgrade(shared);
    server.offer(SERVICE, move |question, file| {
        let task = shared.upgrade().map(|shared| runtime.spawn(serve(shared, question, file)));
        Box::pin(async move { task.ok_or_else(stopping)?.await.map_err(|_| stopping())? })
    });
}

async fn serve(shared: Arc<Shared>, question: Value, file: Arc<[u8]>) -> Result<Value> {
    let errands = &shared.gateway.errands;
    match Message::parse(question)? {
        Message::Pull { from, id, who, terms } => {
            let (wanted, unwanted) = oneshot::channel();
            lock(&errands.served).insert((from.clone(), id), wanted);
            tokio::spawn(run_errand(shared.clone(), (from, id), (who, terms), unwanted));
        }
        Message::Cancel { from, id } => drop(lock(&errands.served).remove(&(from, id))),
        Message::Lines { id, is_last } => {
            let mut awaited = lock(&errands.awaited);
            let gone = || Error::new(ErrorKind::NotFound, "the pull is over");
            awaited.get_mut(&id).ok_or_else(gone)?.lines.extend_from_slice(&file);
            if is_last && let Some(Awaited { lines, reply }) = awaited.remove(&id) {
                _ = reply.send(Ok(lines));
            }
        }
        Message::Failed { id, error } => {
            if let Some(awaited) = lock(&errands.awaited).remove(&id) {
                _ = awaited.reply.send(Err(error));
            }
        }
        Message::Settle { who } => return Ok(json!(settle(&shared, who, &file).await?)),
    }
    Ok(Value::Null)
}

async fn asker(shared: &Arc<Shared>, who: Who) -> Result<Asker> {
    let (name, client) = (who.name()?, shared.gateway.client(who.token.clone()).await?);
    Ok(Asker { shared: shared.clone(), token: who.token, client, name })
}

async fn settle(shared: &Arc<Shared>, who: Who, file: &[u8]) -> Result<Vec<Fate>> {
    let answers = serde_json::Deserializer::from_slice(file).into_iter::<Told>();
    let answers: Result<Vec<_>, _> = answers.map(|told| told.map(Answer::from)).collect();
    let answers = answers.map_err(garbled)?;
    // Every node hears of a stale answer, and need not make a client for that.
    if shared.gateway.desks.find(&who.name()?).is_none() {
        return Ok(vec![Fate::Stale; answers.len()]);
    }
    asker(shared, who).await?.settle(answers).await
}

/// Pulls for another node, and sends it the outcome.
async fn run_errand(
    shared: Arc<Shared>,
    errand: (String, u64),
    (who, Terms { limit, ack_wait, wait }): (Who, Terms),
    unwanted: oneshot::Receiver<()>,
) {
    let pull = async {
        let asker = asker(&shared, who).await?;
        // A stop waits for this, until the lines are sent.
        let mut place = asker.hold(Kind::Requests);
        place.try_set(1)?;
        let lines = asker.pull(limit, ack_wait, Instant::now() + wait.min(SPELL)).await?;
        Ok::<_, Error>((lines, place))
    };
    let outcome = tokio::select! {
        biased;
        _ = unwanted => return,
        outcome = pull => outcome,
    };
    lock(&shared.gateway.errands.served).remove(&errand);
    let ((node, id), Some(cluster)) = (errand, shared.cluster.get()) else { return };
    let (lines, _place) = match outcome {
        Ok(pulled) => pulled,
        Err(error) => {
            return drop(Message::Failed { id, error }.send(&**cluster, &node, &[]).await);
        }
    };
    // Records that do not get there come again after their ack wait, as if their peer had gone.
    let mut rest = &lines[..];
    loop {
        let part;
        (part, rest) = rest.split_at(rest.len().min(FILE_BYTES));
        let sent = Message::Lines { id, is_last: rest.is_empty() }.send(&**cluster, &node, part);
        if sent.await.is_err() || rest.is_empty() {
            return;
        }
    }
}
