//! The one port. It reads each socket's preamble, and hands the socket to its shard's core.

mod descriptors;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::{or, yield_now};
use glommio::io::PollableFd;
use glommio::timer::sleep;
use strandlog_engine::host::Runtime;
use strandlog_model::Error;
use strandlog_wire::{Preamble, call};

pub(crate) use self::descriptors::{Admitted, Descriptors, Permit};
use crate::connection::{GREETING, LINGER};
use crate::mail::{Mail, Post};

const STRANGER: &str = "This is a Strandlog server. It speaks its own binary protocol: use the strandlog command or its client library.\r\n";

pub(crate) async fn run(listener: TcpListener, post: Arc<Post>, runtime: Rc<dyn Runtime>) {
    let listener =
        match listener.set_nonblocking(true).and_then(|()| Ok(PollableFd::new(listener)?)) {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("cannot listen: {error}"),
        };
    // The sockets that have not been handed on, oldest first. Dropping a sender closes its socket.
    let greetings = Rc::new(RefCell::new(BTreeMap::<u64, oneshot::Sender<()>>::new()));
    let mut reported = false;
    for serial in 0.. {
        match when_readable(&listener, TcpListener::accept).await {
            Ok((socket, _)) => {
                reported = false;
                let (keep, ousted) = oneshot::channel();
                greetings.borrow_mut().insert(serial, keep);
                let greeting = or(greet(socket, post.clone(), runtime.clone()), async {
                    or(sleep(GREETING), async { _ = ousted.await }).await;
                    Ok(())
                });
                let all = greetings.clone();
                glommio::spawn_local(async move {
                    greeting.await.ok();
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

async fn when_readable<S: std::os::fd::AsRawFd, T>(
    socket: &PollableFd<S>,
    mut attempt: impl FnMut(&S) -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match attempt(socket.get_ref()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket.readable().await?,
            result => return result,
        }
    }
}

async fn greet(socket: TcpStream, post: Arc<Post>, runtime: Rc<dyn Runtime>) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let socket = PollableFd::new(socket)?;
    let (mut bytes, mut len) = ([0; Preamble::BYTES], 0);
    let preamble = loop {
        match when_readable(&socket, |mut socket| socket.read(&mut bytes[len..])).await? {
            0 => return Ok(()),
            more => len += more,
        }
        match Preamble::decode(&bytes[..len]) {
            Ok(None) => {}
            Ok(Some(preamble)) => break preamble,
            Err(_) => {
                return refuse(&socket, &*runtime, to_stranger(&bytes[..len]).as_bytes()).await;
            }
        }
    };
    let mut answer = Preamble::new(preamble.shard).encode().to_vec();
    let (shard, shards) = (preamble.shard, post.shards());
    let known = (shard.0 < shards).then_some(()).ok_or_else(|| {
        Error::bad_input(format!("there is no shard {shard}; this server has {shards}"))
    });
    let permit = match preamble.check_version().and(known).and_then(|()| post.descriptors.permit())
    {
        Ok(permit) => permit,
        Err(error) => {
            call::put_failed(&mut answer, 0, 0, &error);
            return refuse(&socket, &*runtime, &answer).await;
        }
    };
    // A new socket's buffer takes this much without waiting.
    socket.get_ref().write_all(&answer)?;
    post.send(post.core_of(shard), Mail::Socket(shard, Admitted(socket.into_inner(), permit)));
    Ok(())
}

fn to_stranger(start: &[u8]) -> String {
    let methods = ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH "];
    if !methods.iter().any(|method| start.starts_with(method.as_bytes())) {
        return STRANGER.to_owned();
    }
    format!(
        "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{STRANGER}",
        STRANGER.len()
    )
}

async fn refuse(
    socket: &PollableFd<TcpStream>,
    runtime: &dyn Runtime,
    answer: &[u8],
) -> io::Result<()> {
    socket.get_ref().write_all(answer)?;
    socket.get_ref().shutdown(Shutdown::Write)?;
    // Closing with bytes unread would reset the connection, and the peer might lose the answer.
    let drain = async {
        while when_readable(socket, |mut socket| socket.read(&mut [0; 4096])).await? > 0 {
            runtime.pause().await;
        }
        Ok(())
    };
    let patience = async {
        sleep(LINGER).await;
        Ok(())
    };
    or(patience, drain).await
}
