//! The one port. It reads each socket's preamble, and hands the socket to its shard's core.

mod descriptors;
mod greeting;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::{or, yield_now};
use glommio::io::PollableFd;
use glommio::timer::sleep;
use strandlog_engine::host::Runtime;
use strandlog_engine::uring::UringRuntime;

pub(crate) use self::descriptors::{Admitted, Descriptors, Origin, Permit};
use self::greeting::{greet, when_readable};
use crate::connection::GREETING;
use crate::mail::Post;
use crate::tenant::Share;

pub(crate) async fn run(listener: TcpListener, post: Arc<Post>, runtime: Rc<UringRuntime>) {
    let listener =
        match listener.set_nonblocking(true).and_then(|()| Ok(PollableFd::new(listener)?)) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot listen: {error}"),
        };
    // The sockets that have not been handed on, oldest first. Dropping a sender closes its socket.
    let greetings = Rc::new(RefCell::new(BTreeMap::<u64, oneshot::Sender<()>>::new()));
    let mut reported = false;
    // All handshakes together get as much of the core as one tenant.
    let share = post.settings.tls.is_some().then(|| Rc::new(Share::default()));
    for serial in 0.. {
        match when_readable(&listener, TcpListener::accept).await {
            Ok((socket, _)) => {
                reported = false;
                let (keep, ousted) = oneshot::channel();
                greetings.borrow_mut().insert(serial, keep);
                let greeting = Box::pin(or(greet(socket, post.clone(), runtime.clone()), async {
                    or(sleep(GREETING), async { _ = ousted.await }).await;
                    Ok(())
                }));
                let (all, share, thread) = (greetings.clone(), share.clone(), runtime.clone());
                glommio::spawn_local(async move {
                    let next_round = async || thread.next_round().await;
                    Share::run(|| share.as_deref(), next_round, greeting).await.ok();
                    all.borrow_mut().remove(&serial);
                })
                .detach();
                // So silent peers cannot keep out one that sends its preamble at once.
                if greetings.borrow().len() > post.descriptors.greetings() {
                    greetings.borrow_mut().pop_first();
                }
                yield_now().await;
                runtime.pause().await;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // Most likely something else has taken the file descriptors.
            Err(error) => {
                if !std::mem::replace(&mut reported, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
