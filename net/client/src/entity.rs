//! Event sourcing: a key's state, folded from its snapshot and the records after it.

use std::time::Duration;

use strandlog_model::{Error, ErrorKind, GapReason, Key, Result, Version};
use tokio::time::{Instant, sleep};

use crate::{Appended, Client, Event, IntoBytes, NewRecord, Record};

/// How often a load starts over because records were removed under it.
const RELOADS: usize = 32;
/// The longest pause after a conflict. The first is retried at once.
const BACKOFF: Duration = Duration::from_millis(32);
/// The pause before an append whose outcome is unknown is sent again.
const PAUSE: Duration = Duration::from_millis(100);

/// Why a record makes no sense to a [`Sourced`] state.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A state that is made of one key's records. The default is that of a key with none.
pub trait Sourced: Default {
    /// Takes in the next record.
    fn apply(&mut self, event: &Record) -> Result<(), Fault>;

    /// The state that a snapshot stands for.
    fn restore(snapshot: &Record) -> Result<Self, Fault>;
}

/// A key's state at one version. Keep it between updates, and only what is new is read.
///
/// ```no_run
/// # use strandlog_client::{Client, Error, Fault, Record, Sourced};
/// #[derive(Default)]
/// struct Seats(u32);
///
/// impl Sourced for Seats {
///     fn apply(&mut self, _: &Record) -> Result<(), Fault> {
///         self.0 += 1;
///         Ok(())
///     }
///     fn restore(snapshot: &Record) -> Result<Self, Fault> {
///         Ok(Self(snapshot.text().ok_or("no text")?.parse()?))
///     }
/// }
///
/// # async fn demo(client: Client) -> strandlog_client::Result<()> {
/// let mut flight = client.load::<Seats>("flights/ba117").await?;
/// let book = |taken: &Seats| match taken.0 {
///     ..180 => Ok(["booked"]),
///     _ => Err(Error::bad_input("the flight is full")),
/// };
/// flight.update(book).await?;
/// flight.snapshot(flight.state().0.to_string()).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Entity<S> {
    client: Client,
    key: Key,
    state: S,
    version: Version,
}

impl Client {
    /// Folds the snapshot of `key`, and the records after it, into a state.
    ///
    /// It fails if retention has taken records that no snapshot stands for. A key that was
    /// deleted starts from the default state.
    pub async fn load<S: Sourced>(&self, key: impl AsRef<str>) -> Result<Entity<S>> {
        let (client, key) = (self.clone(), Key::new(key.as_ref())?);
        let mut entity = Entity { client, key, state: S::default(), version: Version(0) };
        entity.refresh().await?;
        Ok(entity)
    }
}

impl<S: Sourced> Entity<S> {
    /// Its key.
    pub fn key(&self) -> &str {
        self.key.as_str()
    }

    /// Its state at [`version`](Self::version).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The last version that it has taken in; 0 for none.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Takes in what others have appended. If this is cancelled, it is at some earlier version.
    pub async fn refresh(&mut self) -> Result<()> {
        for _ in 0..RELOADS {
            if self.read_on().await? {
                return Ok(());
            }
            self.clear();
        }
        let message = format!(
            "records of {} were removed during each of {RELOADS} loads; take snapshots less often",
            self.key
        );
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Appends the values that `decide` gives, all or none, if the key is still at the version
    /// that it saw. If not, it reads what is new and has it decide again, for as long as that takes.
    ///
    /// An error of `decide`, or no values, counts only if the state was up to date. Each
    /// decision is stored at most once. After losing the server with an append under way, it
    /// waits for it to come back and finds out; to limit that, use `tokio::time::timeout`.
    pub async fn update<V, E>(
        &mut self,
        mut decide: impl FnMut(&S) -> Result<V, E>,
    ) -> Result<Vec<Appended>, E>
    where
        V: IntoIterator<Item: IntoBytes<'static>>,
        E: From<Error>,
    {
        let key = self.key.clone();
        let record = |value| NewRecord::new(key.clone()).value(value);
        self.update_records(|state| Ok(decide(state)?.into_iter().map(record))).await
    }

    /// Like [`update`](Self::update), for whole records of its key, which may have headers or
    /// wait for a group. If the first has an id, a repeat is answered as a duplicate.
    pub async fn update_records<'a, R, E>(
        &mut self,
        mut decide: impl FnMut(&S) -> Result<R, E>,
    ) -> Result<Vec<Appended>, E>
    where
        R: IntoIterator<Item = NewRecord<'a>>,
        E: From<Error>,
    {
        let (mut is_fresh, mut backoff) = (false, Duration::ZERO);
        loop {
            let records = match decide(&self.state).map(Vec::from_iter) {
                Ok(records) if !records.is_empty() => self.condition(records)?,
                // No append would show that it rests on an old state.
                nothing => {
                    let version = self.version;
                    if !std::mem::replace(&mut is_fresh, true) {
                        self.refresh().await?;
                    }
                    if self.version == version {
                        return nothing.map(|_| Vec::new());
                    }
                    continue;
                }
            };
            let current = match self.append(&records).await {
                Ok(appended) => {
                    self.take_own(&records, &appended).await?;
                    return Ok(appended);
                }
                Err(error) => error.current_version().ok_or(error)?,
            };
            if !backoff.is_zero() {
                let share = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
                sleep(backoff.mul_f64(share)).await;
            }
            backoff = (2 * backoff).clamp(Duration::from_millis(1), BACKOFF);
            self.catch_up(current).await?;
            is_fresh = true;
        }
    }

    /// Saves `value` as the snapshot of its state, as [`Client::snapshot`] does.
    pub async fn snapshot(&self, value: impl IntoBytes<'_>) -> Result<()> {
        self.client.snapshot(&self.key, self.version, value).await
    }

    fn clear(&mut self) {
        (self.state, self.version) = (S::default(), Version(0));
    }

    /// Takes in the records after its version, and says whether none of them was missing.
    async fn read_on(&mut self) -> Result<bool> {
        let mut read = self.client.read(&self.key);
        if self.version > Version(0) {
            read = read.from_version(self.version.next());
        }
        let mut reader = read.await?;
        while let Some(event) = reader.next_event().await? {
            match event {
                Event::Record(record) => {
                    if !record.is_snapshot()
                        && record.version() != self.version.next()
                        && (self.version > Version(0) || !self.start_after(Some(&record)).await?)
                    {
                        return Ok(false);
                    }
                    self.take(&record)?;
                }
                Event::Gap(gap) if gap.reason == GapReason::Removed => return Ok(false),
                Event::Gap(gap) => return Err(gap.into()),
                Event::CaughtUp => {}
            }
        }
        Ok(self.version > Version(0) || self.start_after(None).await?)
    }

    /// Has a default state stand for all before the key's `first` record, or for all if the read
    /// gave none. Only a delete allows that. Says whether the key is still as it was read.
    async fn start_after(&mut self, first: Option<&Record>) -> Result<bool> {
        let start = self.client.key_start(&self.key).await?;
        let missing = first.map_or(start.removed, |it| Version(it.version().0.saturating_sub(1)));
        if missing == start.deleted {
            self.version = missing;
            return Ok(true);
        }
        if start.deleted > missing || first.is_none() && start.version > missing {
            return Ok(false);
        }
        let message = format!(
            "the records of {} up to version {missing} are gone, by retention or damage, so its \
             state cannot be made; give it a snapshot through a later version, or delete it",
            self.key
        );
        Err(Error::new(ErrorKind::Failed, message))
    }

    fn take(&mut self, record: &Record) -> Result<()> {
        let taken = match record.is_snapshot() {
            true => S::restore(record).map(|state| self.state = state),
            false => self.state.apply(record),
        };
        self.version = record.version();
        taken.map_err(|fault| {
            // The state may be half changed.
            self.clear();
            let (key, version) = (record.key(), record.version());
            Error::new(
                ErrorKind::Failed,
                format!("cannot take in version {version} of {key}: {fault}"),
            )
        })
    }

    /// Reads on after a conflict, which has found the key at `current`.
    async fn catch_up(&mut self, current: Version) -> Result<()> {
        if current < self.version {
            // The key was forgotten, or a crash has taken records that were only buffered.
            self.clear();
        }
        self.refresh().await?;
        if self.version < current {
            self.clear();
            self.refresh().await?;
        }
        Ok(())
    }

    /// Ties `records` to its version, and names them so that they can be sent twice.
    fn condition<'a>(&self, mut records: Vec<NewRecord<'a>>) -> Result<Vec<NewRecord<'a>>> {
        if let Some(other) = records.iter().find(|record| record.key() != self.key()) {
            let (own, other) = (self.key(), other.key());
            return Err(Error::bad_input(format!("an update of {own} has a record of {other}")));
        }
        let mut first = records.remove(0).expect_version(self.version);
        if first.body().id.is_none() {
            let mut id = [0; 16];
            getrandom::fill(&mut id).map_err(|error| {
                Error::new(ErrorKind::Failed, format!("cannot draw an append id: {error}"))
            })?;
            first = first.id(id.to_vec());
        }
        records.insert(0, first);
        Ok(records)
    }

    /// Appends `records`, and sends them again for as long as their outcome is unknown.
    async fn append(&self, records: &[NewRecord<'_>]) -> Result<Vec<Appended>> {
        let began = Instant::now();
        let doubt = match self.client.append_all(records).await {
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => error,
            known => return known,
        };
        loop {
            sleep(PAUSE).await;
            let error = match self.client.append_all(records).await {
                Ok(appended) => return Ok(appended),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::OutcomeUnknown
                | ErrorKind::Unavailable
                | ErrorKind::EarlierBatchFailed => {}
                ErrorKind::Unacknowledged => return Err(error),
                // Once its id is forgotten, the first try may be what this one conflicts with.
                ErrorKind::Conflict => {
                    let (elapsed, topic) =
                        (began.elapsed(), self.client.topic(self.key.topic()).await);
                    let is_sure = topic.is_ok_and(|topic| elapsed < topic.settings.dedupe_window);
                    return Err(if is_sure { error } else { doubt });
                }
                _ => return Err(doubt),
            }
        }
    }

    /// Takes in its own records without reading them back, unless an earlier append stored them.
    async fn take_own(&mut self, records: &[NewRecord<'_>], appended: &[Appended]) -> Result<()> {
        if appended.iter().any(|appended| appended.duplicate) {
            // They are stored, whatever this finds. If it fails, the next update reads on.
            _ = self.refresh().await;
            return Ok(());
        }
        let mut each = records.iter().zip(appended);
        each.try_for_each(|(record, appended)| {
            self.take(&Record::stored(&record.body(), appended)?)
        })
        .map_err(|error| error.at("the update is stored"))
    }
}
