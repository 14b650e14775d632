//! A shard's stay on a node of a cluster: it opens, serves, is handed over or abandoned, and is gone.
//!
//! One task goes through all of that. Abandoning drops it wherever it waits, together with every
//! other task of the shard, which is as safe as a crash.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::{or, zip};
use glommio::timer::sleep;
use strandlog_model::{Error, ErrorKind, Result, ShardId};

use super::{Berth, State, Tether, directories, open};
use crate::Parting;
use crate::catalog::{LEAD, Writer};
use crate::connection::LINGER;
use crate::core::Core;
use crate::places::Phase;
use crate::seat::Seat;
use crate::tasks::within;

/// How often an open is tried again with a newer catalog.
const REOPENINGS: usize = 3;
/// How long a handover goes on serving while the store catches up.
const FLUSHING: Duration = Duration::from_secs(5);
/// How long consumers then have to answer the deliveries that they hold.
const SETTLING: Duration = Duration::from_secs(1);
/// And how long the calls have that are under way when its connections close.
const FINISHING: Duration = Duration::from_secs(5);

struct Stay {
    core: Rc<Core>,
    id: ShardId,
    berth: Rc<Berth>,
    tether: Rc<Tether>,
    seat: OnceCell<Rc<Seat>>,
}

enum Ending {
    HandedOver,
    /// Its open or its handover has.
    Failed(Error),
    Abandoned(Error),
}

/// Opens the shard, which has a place on `core`, and tells `opened` how that went.
pub(crate) fn begin_stay(core: &Rc<Core>, id: ShardId, opened: oneshot::Sender<Result<()>>) {
    let (berth, tether) = (Rc::<Berth>::default(), Rc::new(Tether::new(core.runtime.clone())));
    core.berths.borrow_mut().insert(id, berth.clone());
    let stay = Stay { core: core.clone(), id, berth, tether, seat: OnceCell::new() };
    glommio::spawn_local(stay.run(opened)).detach();
}

impl Stay {
    async fn run(mut self, opened: oneshot::Sender<Result<()>>) {
        let (berth, mut opened) = (self.berth.clone(), Some(opened));
        let abandoned = berth.changed.wait(|| match &*berth.parting.borrow() {
            Some(Parting::Abandon(why)) => Some(Ending::Abandoned(why.clone())),
            _ => None,
        });
        let served = async {
            let seat = self.open().await?;
            opened.take().map(|opened| opened.send(Ok(())));
            berth.changed.until(|| berth.is_parting()).await;
            self.hand_over(seat).await
        };
        let served = async { served.await.map_or_else(Ending::Failed, |()| Ending::HandedOver) };
        let ending = or(abandoned, Box::pin(served)).await;
        self.clear_away(&ending).await;

        // Only now, so that whoever hears of a failure can try again at once.
        let outcome = match (opened, ending) {
            (Some(opened), Ending::Failed(error) | Ending::Abandoned(error)) => {
                opened.send(Err(error)).ok();
                Ok(())
            }
            (None, Ending::Failed(error)) => Err(error),
            _ => Ok(()),
        };
        berth.closers.take().into_iter().for_each(|closer| _ = closer.send(outcome.clone()));
    }

    async fn open(&self) -> Result<&Rc<Seat>> {
        let (post, berth) = (&self.core.post, &self.berth);
        let caught_up = async {
            match self.id {
                LEAD => post.with_writer(Writer::take_lead).await,
                _ => post.catch_up().await,
            }
        };
        let (caught_up, made) = zip(caught_up, directories::make(post.directory(self.id))).await;
        caught_up.and(made)?;
        let mut reopenings = 0..REOPENINGS;
        let seat = loop {
            let (catalog, edition) = post.catalog.snapshot();
            berth.edition.set(edition);
            berth.state.replace(State::Opening(Vec::new()));
            match open(&self.core, self.id, &catalog, Some(self.tether.clone())).await {
                // Until it was fenced, the former owner may have logged what only a newer catalog explains.
                Err(error) if error.kind() == ErrorKind::Moved && reopenings.next().is_some() => {
                    self.tether.clear().await;
                    post.catch_up().await?;
                }
                outcome => break outcome?,
            }
        };
        if let State::Opening(backlog) = berth.state.replace(State::Open(seat.clone())) {
            backlog.iter().for_each(|changes| seat.apply(changes));
        }
        post.places.enter(self.id, Phase::Open);
        Ok(self.seat.get_or_init(|| seat))
    }

    async fn hand_over(&self, seat: &Seat) -> Result<()> {
        let post = &self.core.post;
        // So that clients later wait for one put. If this fails, so will the stop.
        within(FLUSHING, seat.shard.flush()).await;
        let mut groups = seat.stop_deliveries();
        let settled = async {
            while let Some(group) = groups.last() {
                match group.glance().in_flight {
                    0 => _ = groups.pop(),
                    _ => sleep(Duration::from_millis(2)).await,
                }
            }
        };
        within(SETTLING, settled).await;

        post.places.enter(self.id, Phase::Leaving);
        seat.close(post.handed_over(self.id));
        let finished = async {
            for connection in seat.connections() {
                connection.until_finished().await;
            }
        };
        within(FINISHING, finished).await;
        self.berth.state.take();
        let reported = async {
            match self.id {
                LEAD => post.resign().await,
                _ => post.hand_traffic_on().await,
            }
        };
        zip(seat.shard.stop(), reported).await.0
    }

    async fn clear_away(&mut self, ending: &Ending) {
        let (post, id) = (&self.core.post, self.id);
        self.tether.work.end();
        self.berth.state.take();
        post.places.enter(id, Phase::Leaving);
        if id == LEAD {
            // The writer may be waiting for the store, and the next open comes behind this anyway.
            post.tell_writer(Writer::resign);
        }
        if let Some(seat) = self.seat.take() {
            match ending {
                Ending::HandedOver => seat.cut_unfinished(),
                Ending::Failed(why) | Ending::Abandoned(why) => seat.abandon(why),
            }
            seat.book_intake();
            within(LINGER, seat.until_deserted()).await;
        }
        self.tether.clear().await;
        if matches!(ending, Ending::HandedOver) {
            directories::discard(post, id);
        }
        self.core.berths.borrow_mut().remove(&id);
        post.places.vacate(id);
    }
}
