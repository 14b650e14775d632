//! One table's thread. After any error it starts afresh, from the mark that the table has.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use strandlog_model::sink::Sink;
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result, TableInfo, TableStatus};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use crate::Server;
use crate::copy::Copier;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
/// Sinks walk nested values and schemas by recursion.
const STACK_BYTES: usize = 16 << 20;

/// Takes the answer to a sync.
pub(crate) type Asker = oneshot::Sender<Result<TableStatus>>;

/// The thread ends when this is dropped.
pub(crate) struct Worker {
    status: Arc<Mutex<TableStatus>>,
    /// The server limits the calls that can wait here.
    syncs: UnboundedSender<Asker>,
    /// Closed with this, while the thread may still wait for a shard or a sink.
    wanted: watch::Sender<()>,
    /// Closed when the thread has ended.
    end: mpsc::Receiver<()>,
}

/// What outlasts an attempt to copy.
pub(crate) struct Desk {
    pub table: TableInfo,
    pub server: Arc<dyn Server>,
    pub runtime: Runtime,
    pub status: Arc<Mutex<TableStatus>>,
    pub syncs: UnboundedReceiver<Asker>,
    /// The syncs from before the present read began, which the end of its history answers.
    pub covered: Vec<Asker>,
    /// Those from after that.
    pub later: Vec<Asker>,
    /// The attempt has committed, or is otherwise apt to fail only for being out of date.
    pub has_worked: bool,
}

impl Worker {
    pub fn start(table: &TableInfo, sink: Result<Arc<dyn Sink>>, server: Arc<dyn Server>) -> Self {
        let status = TableStatus { is_opening: true, ..TableStatus::default() };
        let status = Arc::new(Mutex::new(status));
        let ((asks, syncs), (alive, end)) = (unbounded_channel(), mpsc::channel());
        let wanted = watch::Sender::new(());
        let worker = Self { status: status.clone(), syncs: asks, wanted, end };
        let table = table.clone();
        let started = Builder::new_current_thread().enable_all().build().and_then(|runtime| {
            // The last commit of the node that had the table before may land under a first attempt.
            let ((covered, later), has_worked) = (Default::default(), server.peering().is_some());
            let desk = Desk { table, server, runtime, status, syncs, covered, later, has_worked };
            let thread = std::thread::Builder::new().name("table".into()).stack_size(STACK_BYTES);
            thread.spawn(move || {
                desk.run(&sink);
                drop(alive);
            })
        });
        if let Err(error) = started {
            show(&worker.status, &Error::io("start a thread", &error));
        }
        worker
    }

    pub fn status(&self) -> TableStatus {
        lock(&self.status).clone()
    }

    /// It gives `None` as soon as this is dropped.
    pub fn sync(&self) -> impl Future<Output = Option<Result<TableStatus>>> + Send + use<> {
        let ((asker, answer), mut wanted) = (oneshot::channel(), self.wanted.subscribe());
        self.syncs.send(asker).ok();
        async move {
            tokio::select! {
                biased;
                answer = answer => answer.ok(),
                _ = wanted.changed() => None,
            }
        }
    }

    pub fn stop(self) -> mpsc::Receiver<()> {
        self.end
    }
}

impl Desk {
    /// Fails unless it is still the table's writer. Only the sink can make sure of that, but a
    /// commit or a sweep by a former writer would make the present one start again.
    pub fn check_wanted(&self) -> Result<()> {
        if self.syncs.is_closed() {
            return Err(Error::unavailable("the table is no longer written here"));
        }
        self.server.check_lease()
    }

    fn run(mut self, sink: &Result<Arc<dyn Sink>>) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.covered.append(&mut self.later);
            let attempt = sink.clone().and_then(|sink| Copier::open(&mut self, &*sink)?.run());
            let is_wanted = !self.syncs.is_closed() && self.server.is_running();
            let Some(error) = attempt.err().filter(|_| is_wanted) else { return };
            if show(&self.status, &error) {
                tracing::warn!(table = self.table.name, "a table is held up: {error}");
            }
            if std::mem::take(&mut self.has_worked) {
                // Its writer may only have been out of date, so syncs get a fresh one.
                backoff = FIRST_BACKOFF;
                self.later.append(&mut self.covered);
            }
            self.covered.drain(..).for_each(|asker| _ = asker.send(Err(error.clone())));
            if self.later.is_empty() {
                let rest = async { tokio::time::timeout(backoff, self.syncs.recv()).await };
                match self.runtime.block_on(rest) {
                    Ok(Some(asker)) => self.later.push(asker),
                    Ok(None) => return,
                    Err(_) => backoff = (backoff * 2).min(LAST_BACKOFF),
                }
            }
            self.later.extend(std::iter::from_fn(|| self.syncs.try_recv().ok()));
        }
    }
}

/// Puts `error` in a table's status, and says whether it is the first in a row.
fn show(status: &Mutex<TableStatus>, error: &Error) -> bool {
    let mut status = lock(status);
    status.is_opening = false;
    status.error.replace(error.to_string()).is_none()
}
