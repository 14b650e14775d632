//! The side of the gateway that has the request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::Cluster;
use strandlog_text::input::answer::Answer;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use super::message::{FILE_BYTES, Message, Terms, Told, Who, garbled, understand};
use super::{Awaited, Errands};
use crate::api::groups::LEAST_WAIT;
use crate::api::groups::clerk::Fate;
use crate::api::groups::desks::Asker;
use crate::call::put_line;

/// How long a pull waits at one node, before it looks whether that is still its home.
pub(super) const SPELL: Duration = Duration::from_secs(2);
/// How much longer that node has to call back, and how often it is looked for meanwhile.
const GRACE: Duration = Duration::from_secs(10);
const LOOKS: Duration = Duration::from_millis(250);
/// The calls with answers that may wait at one node. That leaves half of all for the cluster's own.
const TURNS: usize = 128;

/// Takes lines from the consumer's home or, while that is out of reach, from this node.
pub(in crate::api::groups) async fn pull(
    asker: &Asker,
    cluster: &Arc<dyn Cluster>,
    limit: usize,
    ack_wait: Duration,
    deadline: Instant,
) -> Result<Vec<u8>> {
    loop {
        let (status, wait) =
            (cluster.status(), (deadline - Instant::now()).clamp(LEAST_WAIT, SPELL));
        let (home, mut lines) = (asker.name.home(&status), None);
        if home != status.node {
            lines = pull_at(asker, cluster, home, Terms { limit, ack_wait, wait }).await?;
        }
        let lines = match lines {
            Some(lines) => lines,
            None => asker.pull(limit, ack_wait, Instant::now() + wait).await?,
        };
        if !lines.is_empty() || Instant::now() >= deadline {
            return Ok(lines);
        }
    }
}

/// Gives `None` if `node` is of no use now.
async fn pull_at(
    asker: &Asker,
    cluster: &Arc<dyn Cluster>,
    node: &str,
    terms: Terms,
) -> Result<Option<Vec<u8>>> {
    let (errands, (reply, replied)) = (&asker.shared.gateway.errands, oneshot::channel());
    let (from, id) =
        (cluster.status().node.clone(), errands.last_id.fetch_add(1, Ordering::Relaxed));
    lock(&errands.awaited).insert(id, Awaited { lines: Vec::new(), reply });
    let _pending = Pending { errands, cluster: &**cluster, node, id };
    let pulled = async {
        let pull = Message::Pull { from, id, who: Who::of(asker), terms };
        pull.send(&**cluster, node, &[]).await.ok()?;
        let is_passing = |error: &Error| error.kind() == ErrorKind::Unavailable;
        replied.await.ok().filter(|lines| !lines.as_ref().is_err_and(is_passing))
    };
    let given_up = async {
        let last = Instant::now() + terms.wait + GRACE;
        while Instant::now() < last && cluster.status().nodes.iter().any(|it| it.address == node) {
            sleep(LOOKS).await;
        }
    };
    tokio::select! {
        biased;
        lines = pulled => lines.transpose(),
        stopping = asker.shared.stopping() => Err(stopping),
        () = given_up => Ok(None),
    }
}

/// Calls a pull off if it is dropped before its lines have come, so that it takes no records.
struct Pending<'a> {
    errands: &'a Errands,
    cluster: &'a dyn Cluster,
    node: &'a str,
    id: u64,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Self { errands, cluster, node, id } = *self;
        if lock(&errands.awaited).remove(&id).is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let cancel = Message::Cancel { from: cluster.status().node.clone(), id };
            // By then the pull is over anyway.
            let sent = cancel.send(cluster, node, &[]);
            runtime.spawn(async move { _ = tokio::time::timeout(SPELL, sent).await });
        }
    }
}

/// Gives each of `answers` to the node that has its record.
pub(in crate::api::groups) async fn settle(
    asker: &Asker,
    cluster: &Arc<dyn Cluster>,
    answers: Vec<Answer>,
) -> Result<Vec<Fate>> {
    let (status, answers) = (cluster.status(), Vec::from_iter(answers.into_iter().map(Told::from)));
    let (home, all) = (asker.name.home(&status), Vec::from_iter(&answers));
    let at_home = settle_at(asker, cluster, home, &all).await?;
    let is_open = |place: &usize| at_home.get(*place).is_none_or(|&fate| fate == Fate::Stale);
    let places: Vec<_> = (0..all.len()).filter(is_open).collect();
    let mut fates = at_home;
    fates.resize(all.len(), Fate::InDoubt);

    let rest: Vec<_> = places.iter().map(|&place| all[place]).collect();
    let mut others = FuturesUnordered::new();
    for node in status.nodes.iter().filter(|it| it.http.is_some() && it.address != home) {
        others.push(settle_at(asker, cluster, &node.address, &rest));
    }
    while places.iter().any(|&place| fates[place] != Fate::Counted)
        && let Some(told) = others.next().await
    {
        let told = told?.into_iter().chain(std::iter::repeat(Fate::InDoubt));
        for (&place, fate) in places.iter().zip(told) {
            if fates[place] != Fate::Counted && fate != Fate::Stale {
                fates[place] = fate;
            }
        }
    }
    Ok(fates)
}

/// The fates of `answers` at `node`, for as many as it has told before it was lost.
async fn settle_at(
    asker: &Asker,
    cluster: &Arc<dyn Cluster>,
    node: &str,
    answers: &[&Told],
) -> Result<Vec<Fate>> {
    if node == cluster.status().node {
        return asker.settle(answers.iter().map(|&told| told.clone().into()).collect()).await;
    }
    let (turns, mut fates) = (asker.shared.gateway.errands.turns_at(node), Vec::new());
    let _turn = turns.acquire().await;
    while fates.len() < answers.len() {
        let (mut file, mut count) = (Vec::new(), 0);
        while file.len() < FILE_BYTES
            && let Some(told) = answers.get(fates.len() + count)
        {
            put_line(&mut file, told);
            count += 1;
        }
        let sent = Message::Settle { who: Who::of(asker) }.send(&**cluster, node, &file);
        match sent.await.and_then(understand::<Vec<Fate>>) {
            Ok(told) if told.len() == count => fates.extend(told),
            Ok(_) => return Err(garbled("it tells of another number of answers")),
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::DiskFull) => {
                return Err(error);
            }
            Err(_) => break,
        }
    }
    Ok(fates)
}

impl Errands {
    fn turns_at(&self, node: &str) -> Arc<Semaphore> {
        let mut all = lock(&self.turns);
        all.retain(|_, turns| turns.strong_count() > 0);
        let known = all.entry(node.to_owned()).or_default();
        let turns = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(TURNS)));
        *known = Arc::downgrade(&turns);
        turns
    }
}
