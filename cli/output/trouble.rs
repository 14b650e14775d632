//! Says why a command waits for a cluster, since a follower or a consumer never fails for that.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use strandlog_model::Error;
use strandlog_model::sync::lock;

/// A shorter wait is only a move.
const QUIET: Duration = Duration::from_secs(3);
const NOTE_EVERY: Duration = Duration::from_secs(60);
/// The client tells at least this often of trouble that lasts.
const FRESH: Duration = Duration::from_secs(2);

struct Trouble {
    last: Option<(Instant, Error)>,
    noted: Option<Instant>,
}

fn trouble() -> MutexGuard<'static, Trouble> {
    static TROUBLE: Mutex<Trouble> = Mutex::new(Trouble { last: None, noted: None });
    lock(&TROUBLE)
}

/// Takes the client's word that it has `waited` for a shard because of `error`.
pub fn hear(error: &Error, waited: Duration) {
    let (mut trouble, now) = (trouble(), Instant::now());
    trouble.last = Some((now, error.clone()));
    if waited >= QUIET && trouble.noted.is_none_or(|at| now >= at + NOTE_EVERY) {
        trouble.noted = Some(now);
        // The connections have one thread, which a blocked stderr must not hold up.
        let note = format!("waiting: {error}");
        tokio::task::spawn_blocking(|| super::tell("note", note));
    }
}

/// Why a shard is out of reach now, if one is.
pub fn present() -> Option<Error> {
    trouble().last.clone().filter(|(at, _)| at.elapsed() < FRESH).map(|(_, error)| error)
}
