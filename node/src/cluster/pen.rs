//! A claimed chain for a caller that moves between threads. The chain itself stays on one.

use std::rc::Rc;
use std::sync::mpsc;

use futures_lite::future::block_on;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::{Body, Chain, Head, Store};

use crate::directory;

type Job = Box<dyn FnOnce(&Chain) + Send>;

/// Dropping it ends the thread.
pub(super) struct Pen {
    jobs: mpsc::Sender<Job>,
    /// The number of its claim.
    pub claim: u64,
}

fn lost() -> Error {
    Error::new(ErrorKind::Failed, "the thread that writes the catalog has ended")
}

impl Pen {
    /// As [`Chain::claim`].
    pub fn claim(
        store: impl Store + Send + 'static,
        owner: u64,
        admit: impl Fn(Head) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let ((jobs, inbox), (claimed, outcome)) = (mpsc::channel::<Job>(), mpsc::channel());
        let nonce = directory::random()?;
        let run = move || match block_on(Chain::claim(Rc::new(store), (owner, nonce), admit)) {
            Ok(chain) => {
                claimed.send(Ok(chain.head().claim)).ok();
                inbox.into_iter().for_each(|job| job(&chain));
            }
            Err(error) => _ = claimed.send(Err(error)),
        };
        let spawned = std::thread::Builder::new().name("catalog-chain".to_owned()).spawn(run);
        spawned.map_err(|error| Error::io("start a thread", &error))?;
        Ok(Self { jobs, claim: outcome.recv().map_err(|_| lost())?? })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Chain) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = mpsc::channel();
        self.jobs.send(Box::new(move |chain| _ = done.send(work(chain)))).ok();
        outcome.recv().map_err(|_| lost())?
    }

    /// Puts the link whose put has failed, if there is one, and gives the newest of its own.
    pub fn settle(&self) -> Result<Head> {
        self.run(|chain| block_on(chain.commit()).map(|()| chain.head()))
    }

    /// Adds a link to a settled chain, and gives it back. After an error it may be there or not.
    pub fn add(&self, body: Body) -> Result<(Head, Body)> {
        self.run(move |chain| {
            chain.stage(chain.head().mark, &body);
            block_on(chain.commit()).map(|()| (chain.head(), body))
        })
    }

    /// As [`Chain::prune`].
    pub fn prune(&self, first: u64) -> Result<()> {
        self.run(move |chain| block_on(chain.prune(first)))
    }
}
