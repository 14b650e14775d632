//! One core: its executor, its shards and its mailbox.

use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::StreamExt;
use futures_util::future::join_all;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use strandlog_engine::catalog::Catalog;
use strandlog_engine::host::Runtime;
use strandlog_engine::uring::{UringDisk, UringRuntime};
use strandlog_engine::{Batch, Options, Shard};
use strandlog_model::batch::Outcome;
use strandlog_model::bytes::Reader;
use strandlog_model::{Error, ErrorKind, Result, ShardId};

use crate::courier::Courier;
use crate::mail::{Mail, Post};
use crate::seat::Seat;
use crate::{accept, connection};

/// Registered buffers. They count three times against the memlock limit, and running without works too.
const IO_MEMORY: usize = 256 << 10;
/// The log that a shard's recovery may have to replay.
pub(crate) const REPLAY_BYTES: u64 = 128 << 20;

/// Runs core `index` until it is told to stop. It tells `opened` whether its shards opened.
pub(crate) fn run(
    index: usize,
    post: Arc<Post>,
    catalog: Catalog,
    mailbox: UnboundedReceiver<Mail>,
    opened: mpsc::Sender<Result<()>>,
) -> Result<()> {
    let core = post.settings.cores[index];
    let report = opened.clone();
    let unable = move |error: &Error| _ = report.send(Err(error.clone()));
    executor(core, post.settings.spin).inspect_err(&unable)?.run(async move {
        let runtime = UringRuntime::on_this_executor().map_err(|error| cannot_start(core, &error));
        let runtime = Rc::new(runtime.inspect_err(&unable)?);
        let own = (0..post.shards()).map(ShardId).filter(|&shard| post.core_of(shard) == index);
        let results = join_all(own.map(|shard| open(shard, &post, &runtime, &catalog))).await;
        drop(catalog);
        opened
            .send(results.iter().find_map(|result| result.clone().err()).map_or(Ok(()), Err))
            .ok();
        drop((opened, unable));
        let seats: Vec<_> = results.into_iter().flatten().collect();
        serve(&post, runtime, &seats, mailbox).await;
        join_all(seats.iter().map(|seat| seat.stop())).await.into_iter().collect()
    })
}

/// Pins this thread to `core`, and gives it an executor.
pub(crate) fn executor(core: usize, spin: Option<Duration>) -> Result<LocalExecutor> {
    let builder = LocalExecutorBuilder::new(Placement::Fixed(core))
        .io_memory(IO_MEMORY)
        .ring_depth(256)
        .preempt_timer(UringRuntime::PREEMPT_TIMER);
    let builder = match spin {
        Some(spin) => builder.spin_before_park(spin),
        None => builder,
    };
    builder.make().map_err(|error| cannot_start(core, &error))
}

pub(crate) fn cannot_start(core: usize, error: &dyn Display) -> Error {
    Error::new(ErrorKind::Failed, format!("cannot start an executor on core {core}: {error}"))
}

pub(crate) async fn open_disk(path: &Path) -> Result<Rc<UringDisk>> {
    let disk = UringDisk::open(path.to_owned()).await;
    disk.map(Rc::new).map_err(|error| Error::io(format_args!("open {}", path.display()), &error))
}

async fn open(
    id: ShardId,
    post: &Arc<Post>,
    runtime: &Rc<UringRuntime>,
    catalog: &Catalog,
) -> Result<Rc<Seat>> {
    let settings = &post.settings;
    let disk = open_disk(&settings.shards[usize::from(id.0)]).await?;
    disk.limit_read_files(post.descriptors.read_files);
    disk.use_coding(settings.coding.clone());
    let options = Options {
        id,
        shards: post.shards(),
        budget: settings.budget,
        segment_bytes: settings.segment_bytes,
        replay_bytes: REPLAY_BYTES,
    };
    let courier = Rc::new(Courier::new(post.clone()));
    let (thread, neighbours) = (runtime.clone(), courier.clone());
    let shard = match settings.remote.as_ref().map(|remote| remote.tiering(id)) {
        Some(it) => Shard::open_tiered(options, (disk, thread), it, neighbours, catalog).await?,
        None => Shard::open(options, disk, thread, neighbours, catalog).await?,
    };
    let seat = Rc::new(Seat::new(shard, post.clone(), runtime.clone()));
    courier.seat.replace(Rc::downgrade(&seat));
    Ok(seat)
}

async fn serve(
    post: &Arc<Post>,
    runtime: Rc<UringRuntime>,
    seats: &[Rc<Seat>],
    mut mailbox: UnboundedReceiver<Mail>,
) {
    let seat = |id: ShardId| seats.iter().find(|seat| seat.shard.options().id == id).cloned();
    let mut _acceptor = None;
    while let Some(mail) = mailbox.next().await {
        match mail {
            Mail::Listen(listener) => {
                _acceptor =
                    Some(glommio::spawn_local(accept::run(listener, post.clone(), runtime.clone())))
            }
            Mail::Socket(shard, socket) => {
                seat(shard).into_iter().zip([socket]).for_each(|(seat, socket)| {
                    connection::start(seat, socket);
                })
            }
            Mail::Changes(changes, _applied) => seats.iter().for_each(|seat| seat.apply(&changes)),
            Mail::Visit(shard, visit) => _ = seat(shard).map(visit),
            Mail::Append { shard, tenant, topic, batch, needs_store, done } => {
                let Some(seat) = seat(shard) else { continue };
                let append = async move {
                    let batch = Batch { tenant, topic, sender: None, records: &batch };
                    let receipt = seat.shard.append(&batch).await?;
                    if let Outcome::Refused(why) =
                        Outcome::decode(&mut Reader::new(&receipt.outcomes))?
                    {
                        return Err(why);
                    }
                    seat.shard.durable(receipt.ticket).await?;
                    match needs_store {
                        true => seat.shard.flush().await,
                        false => seat.shard.durable(seat.shard.ticket()).await,
                    }
                };
                glommio::spawn_local(async { done.send(append.await).ok() }).detach();
            }
            Mail::Stop => return,
        }
        runtime.pause().await;
    }
}
