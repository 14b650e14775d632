//! Looks for the server of one shard, in rounds.
//!
//! A round asks each address at most once, so redirects cannot make it loop. It ends when a node
//! that knows has said where the shard is, and that has been tried. An address that is slow to
//! answer holds up neither its round nor the next, and its answer counts whenever it comes.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use strandlog_model::cluster::LOBBY;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::dial::{Dialer, jitter};
use super::greet::{Connection, Errand};
use super::map::{Address, named_owner};
use crate::client::OnTrouble;

/// How long an address has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(250);
/// The handshakes that may be under way.
const ATTEMPTS: usize = 16;
/// The pause between rounds grows from the first to one of the others: where a node has said where
/// the shard is, and where none could.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE: Duration = Duration::from_millis(160);
const BLIND_PAUSE: Duration = Duration::from_millis(640);
/// The longest that it leaves the asking to other searches that wait for the same node.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The addresses whose failures an error of a cluster names.
const NAMED: usize = 3;

type Answer = (Address, Result<Connection>);

/// What a node that can know has said of the shard.
struct Word {
    owner: Option<Address>,
    error: Error,
}

pub(crate) struct Search<'a> {
    dialer: &'a Dialer,
    errand: Errand<'a>,
    /// The names of a node that it must neither ask nor find.
    shunned: Vec<Address>,
    began: Instant,
    rounds: usize,
    salt: usize,
    news: watch::Receiver<()>,
    attempts: FuturesUnordered<BoxFuture<'a, Answer>>,
    /// The addresses whose answers it waits for, in the order in which they were asked.
    pending: Vec<Address>,
    /// Whom this round has yet to ask, and has come to.
    queue: VecDeque<Address>,
    asked: HashSet<Address>,
    word: Option<Word>,
    /// The last failure of each address.
    failures: Vec<(Address, Error)>,
    /// A lone server that has answered before one that the user has named first.
    runner_up: Option<Connection>,
}

impl<'a> Search<'a> {
    pub(super) fn new(dialer: &'a Dialer, errand: Errand<'a>) -> Self {
        Self {
            dialer,
            errand,
            shunned: Vec::new(),
            began: Instant::now(),
            rounds: 0,
            salt: getrandom::u32().unwrap_or(0) as u16 as usize,
            news: dialer.news.subscribe(),
            attempts: FuturesUnordered::new(),
            pending: Vec::new(),
            queue: VecDeque::new(),
            asked: HashSet::default(),
            word: None,
            failures: Vec::new(),
            runner_up: None,
        }
    }

    /// Waits until another node serves the shard than the silent one that has these `names`.
    pub async fn away_from(mut self, names: [&str; 2]) -> Connection {
        self.shunned = names.map(Address::from).into();
        self.shunned.iter().for_each(|name| lock(&self.dialer.map).suspect(name));
        loop {
            if let Ok(connection) = self.next().await {
                return connection;
            }
        }
    }

    /// Gives a connection, or why there is none for now. In a cluster, the next call pauses first.
    pub async fn next(&mut self) -> Result<Connection> {
        loop {
            if let Some(connection) = self.round().await {
                let (shard, cluster) = (self.errand.shard, connection.welcome.cluster.as_ref());
                // A lobby also answers where the list of nodes is out of date.
                if shard != LOBBY {
                    let address = connection.address.as_str().into();
                    self.dialer.learn(|map| map.welcomed(shard, &address, cluster));
                }
                return Ok(connection);
            }
            if !self.dialer.is_cluster() {
                return Err(self.lone_error());
            }
            let error = self.cluster_error();
            if let Some(OnTrouble(tell)) = &self.dialer.on_trouble
                && error.kind() == ErrorKind::Unavailable
            {
                tell(&error, self.began.elapsed());
            }
            // Nobody gives up on a node before it has had its time once.
            let owner = self.word.as_ref().map(|word| word.owner.as_ref());
            let matters = |address: &&Address| owner.is_none_or(|owner| owner == Some(*address));
            if self.pending.iter().filter(matters).all(|it| self.failure(it).is_some()) {
                return Err(error);
            }
        }
    }

    async fn round(&mut self) -> Option<Connection> {
        let word = self.word.take();
        if self.rounds > 0 && (self.dialer.is_cluster() || !self.shunned.is_empty()) {
            let found = self.pause(word).await;
            if found.is_some() {
                return found;
            }
        }
        self.news.mark_unchanged();
        self.asked.clear();
        self.line_up();
        loop {
            let found = match self.queue.pop_front() {
                Some(address) => self.ask(address).await,
                None if self.pending.is_empty() || self.dialer.is_cluster() => break,
                None => self.hear().await,
            };
            if found.is_some() {
                return found;
            }
        }
        self.rounds += 1;
        self.failures.retain(|(it, _)| self.asked.contains(it) || self.pending.contains(it));
        self.runner_up.take()
    }

    fn line_up(&mut self) {
        let map = lock(&self.dialer.map);
        self.queue = map.candidates(self.errand.shard, self.rounds, self.salt).into();
    }

    /// Asks `address`, and waits as long as that deserves.
    async fn ask(&mut self, address: Address) -> Option<Connection> {
        if !self.asked.insert(address.clone())
            || self.shunned.contains(&address)
            || self.pending.contains(&address)
        {
            return None;
        }
        while self.pending.len() >= ATTEMPTS {
            if let Some(connection) = self.hear().await {
                return Some(connection);
            }
        }
        let (dialer, errand, name) = (self.dialer, self.errand, address.clone());
        let (is_node, is_doubted) = {
            let map = lock(&dialer.map);
            (map.is_cluster, map.is_suspect(&name) && map.owner(errand.shard) == Some(&name))
        };
        let attempt = async move {
            let answer = dialer.greeter.greet(&name, is_node, errand).await;
            (name, answer)
        };
        self.attempts.push(attempt.boxed());
        self.pending.push(address.clone());
        if is_node && is_doubted {
            return None;
        }
        let answered = async {
            while self.pending.contains(&address) {
                if let Some(connection) = self.hear().await {
                    return Some(connection);
                }
            }
            None
        };
        timeout(HEAD_START, answered).await.unwrap_or_else(|_| {
            lock(&dialer.map).suspect(&address);
            None
        })
    }

    /// Waits for the next answer, and takes it in. It is cancel-safe.
    async fn hear(&mut self) -> Option<Connection> {
        let Some((address, answer)) = self.attempts.next().await else {
            return std::future::pending().await;
        };
        let place = self.pending.iter().position(|it| *it == address)?;
        self.pending.remove(place);
        match answer {
            Ok(connection) => return self.accept(connection, place),
            Err(error) => self.refused(address, error),
        }
        None
    }

    fn accept(&mut self, connection: Connection, place: usize) -> Option<Connection> {
        match &connection.welcome.cluster {
            Some(cluster) if self.shunned.iter().any(|name| **name == cluster.node) => None,
            // Lone servers have different data, so speed must not decide between them.
            None if self.errand.known.is_none() && place > 0 => {
                self.pending.truncate(place);
                self.queue.clear();
                self.runner_up = Some(connection);
                None
            }
            _ => Some(connection),
        }
    }

    fn refused(&mut self, address: Address, error: Error) {
        match error.redirect() {
            None => lock(&self.dialer.map).suspect(&address),
            Some(redirect) => {
                self.dialer.redirected(self.errand.shard, &address, redirect);
                if !redirect.is_stale {
                    let owner = named_owner(redirect);
                    self.queue = owner.iter().cloned().collect();
                    self.word = Some(Word { owner, error: error.clone() });
                } else if self.word.is_none() {
                    self.line_up();
                }
            }
        }
        self.failures.retain(|(it, _)| *it != address);
        self.failures.push((address, error));
    }

    /// Waits until it is time for the next round, after one that ended with `word`.
    async fn pause(&mut self, word: Option<Word>) -> Option<Connection> {
        let (dialer, mut news) = (self.dialer, self.news.clone());
        let longest = if word.is_some() { PAUSE } else { BLIND_PAUSE };
        let span = longest.min(FIRST_PAUSE * (1 << self.rounds.min(8)));
        let owner = word.and_then(|word| word.owner);
        let suspect = owner.filter(|owner| lock(&dialer.map).is_suspect(owner));
        let mut due = pin!(async {
            let Some(suspect) = suspect else { return sleep(jitter(span)).await };
            // A lease takes all of a node's shards at once, so one search can ask for all.
            let began = Instant::now();
            sleep(FIRST_PAUSE).await;
            while timeout(jitter(span), news.changed()).await.is_err()
                && began.elapsed() < LONGEST_PAUSE
                && !lock(&dialer.map).take_turn(&suspect, Instant::now(), span / 2)
            {}
        });
        loop {
            tokio::select! {
                biased;
                found = self.hear() => {
                    let owner = self.word.as_ref().and_then(|word| word.owner.as_ref());
                    if found.is_some() || owner.is_some_and(|it| !self.asked.contains(it)) {
                        return found;
                    }
                }
                () = &mut due => return None,
            }
        }
    }

    fn failure(&self, address: &Address) -> Option<&Error> {
        self.failures.iter().find(|(it, _)| it == address).map(|(_, error)| error)
    }

    fn lone_error(&self) -> Error {
        let errors = || self.failures.iter().map(|(_, error)| error);
        let message = errors().map(Error::message).collect::<Vec<_>>().join("; ");
        // While one address is merely down, the right server may yet come back on it.
        match errors().find(|error| error.kind() == ErrorKind::Unavailable).or(errors().next()) {
            Some(error) => error.clone().with_message(message),
            None => Error::unavailable(message),
        }
    }

    fn cluster_error(&self) -> Error {
        let shard = self.errand.shard;
        let message = match &self.word {
            Some(Word { owner: None, error }) => error.to_string(),
            Some(Word { owner: Some(owner), .. }) => match self.failure(owner) {
                Some(error) if error.kind() != ErrorKind::Unavailable => return error.clone(),
                Some(error) if error.redirect().is_some() => error.to_string(),
                failure => format!(
                    "shard {shard} is on a node that is out of reach ({}); if that is down, \
                     another takes over once its lease has passed",
                    failure.map_or_else(|| format!("{owner} is silent"), Error::to_string)
                ),
            },
            None => return self.blind_error(),
        };
        Error::unavailable(message)
    }

    /// The error where no node could say who has the shard.
    fn blind_error(&self) -> Error {
        let mut errors: Vec<_> = self.failures.iter().map(|(_, error)| error).collect();
        // Those that have answered know best what is wrong.
        errors.sort_by_key(|it| (it.redirect().is_none(), it.kind() == ErrorKind::Unavailable));
        let is_any_down =
            !self.pending.is_empty() || errors.iter().any(|it| it.kind() == ErrorKind::Unavailable);
        // All nodes take the same tokens, so for that it is no use waiting for those that are down.
        if let Some(&error) = errors.first()
            && (!is_any_down || error.kind() == ErrorKind::Denied)
        {
            return error.clone();
        }
        let named = errors.iter().take(NAMED).map(|error| error.to_string());
        let silent = self.pending.iter().chain(self.shunned.first());
        let silent = silent.filter(|it| self.failure(it).is_none()).take(NAMED);
        let reasons: Vec<_> = named.chain(silent.map(|it| format!("{it} is silent"))).collect();
        let wanted = match self.errand.shard {
            LOBBY => "answers".to_owned(),
            shard => format!("can serve shard {shard}"),
        };
        let message = format!("no node of the cluster {wanted}: {}", reasons.join("; "));
        Error::unavailable(message)
    }
}
