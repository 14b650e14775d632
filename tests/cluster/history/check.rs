//! The checker. It knows nothing of nodes or faults: only what clients were promised.

use std::collections::HashMap;

use super::{Append, Entry, Handout, History, Moment, Outcome, is_watched};

/// The first broken promise, named before a colon.
type Verdict<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

/// What the final read found.
struct Truth<'a> {
    /// For each key, the appends that its versions came from.
    keys: HashMap<&'a str, Vec<&'a Append>>,
    /// For each stored append's value, its version.
    versions: HashMap<u64, u64>,
}

impl History {
    pub(super) fn check(&self) -> Verdict {
        one_winner(&self.appends)?;
        let truth = Truth::of(self)?;
        self.appends.iter().try_for_each(|append| truth.bears_out(append))?;
        truth.keys.values().try_for_each(|appends| in_order(appends))?;
        truth.has_no_holes(&self.appends)?;
        fresh_conflicts(&self.appends)?;
        truth.was_followed(&self.followed)?;
        truth.was_delivered(&self.handouts)?;
        acks_hold(&self.handouts)
    }
}

impl<'a> Truth<'a> {
    fn of(history: &'a History) -> Verdict<Self> {
        let sent: HashMap<_, _> = history.appends.iter().map(|it| (it.value, it)).collect();
        let mut truth = Self { keys: HashMap::new(), versions: HashMap::new() };
        for entry in &history.stored {
            let append = sent.get(&entry.value).filter(|append| append.key == entry.key);
            let append = append.ok_or_else(|| format!("invented: nobody sent {entry:?}"))?;
            let first = truth.versions.insert(entry.value, entry.version);
            ensure!(first.is_none(), "doubled: {entry:?} is also at version {first:?}");
            let appends = truth.keys.entry(&entry.key).or_default();
            appends.push(append);
            ensure!(
                entry.version == appends.len() as u64,
                "not dense: {entry:?} is number {}",
                appends.len()
            );
        }
        Ok(truth)
    }

    fn last_version(&self, key: &str) -> u64 {
        self.keys.get(key).map_or(0, Vec::len) as u64
    }

    fn has(&self, entry: &Entry) -> bool {
        let at = entry.version.checked_sub(1);
        let append = at.and_then(|at| self.keys.get(entry.key.as_str())?.get(at as usize));
        append.is_some_and(|append| append.value == entry.value)
    }

    /// The last versions of the keys that the follower and the consumers are owed.
    fn watched(&self) -> impl Iterator<Item = (&str, u64)> {
        self.keys.keys().filter(|key| is_watched(key)).map(|&key| (key, self.last_version(key)))
    }

    fn bears_out(&self, append: &Append) -> Verdict {
        let found = self.versions.get(&append.value).copied();
        match (&append.outcome, found) {
            (Outcome::Stored(_), None) => return Err(format!("lost: {append:?}")),
            (&Outcome::Stored(told), Some(found)) => {
                ensure!(told == found, "moved: {append:?} is at version {found}");
            }
            (Outcome::Conflict(_) | Outcome::Refused(_), Some(found)) => {
                return Err(format!("stored though refused: {append:?} is at version {found}"));
            }
            (&Outcome::Conflict(current), None) => {
                let is_true = append.expected.is_some_and(|expected| expected != current)
                    && current <= self.last_version(&append.key);
                ensure!(is_true, "false conflict: {append:?}");
            }
            (Outcome::Refused(_), None) | (Outcome::Unknown(_), _) => {}
        }
        if let (Some(expected), Some(found)) = (append.expected, found) {
            ensure!(found == expected + 1, "condition ignored: {append:?} is at version {found}");
        }
        Ok(())
    }

    fn has_no_holes(&self, appends: &[Append]) -> Verdict {
        let mut first_missing: HashMap<_, u64> = HashMap::new();
        for append in appends.iter().filter(|it| !self.versions.contains_key(&it.value)) {
            let first = first_missing.entry((append.pipeline, &append.key)).or_insert(u64::MAX);
            *first = append.value.min(*first);
        }
        for append in self.keys.values().flatten() {
            let missing = first_missing.get(&(append.pipeline, &append.key));
            let is_whole = missing.is_none_or(|&missing| missing > append.value);
            ensure!(is_whole, "hole: {append:?} is stored, and {missing:?} before it is not");
        }
        Ok(())
    }

    fn was_followed(&self, followed: &[Entry]) -> Verdict {
        let mut last: HashMap<&str, u64> = HashMap::new();
        for entry in followed {
            ensure!(self.has(entry), "follower saw what is not stored: {entry:?}");
            let before = last.insert(&entry.key, entry.version).unwrap_or(0);
            ensure!(entry.version > before, "follower repeated: {entry:?} after {before}");
            ensure!(entry.version == before + 1, "follower skipped: {entry:?} after {before}");
        }
        for (key, version) in self.watched() {
            let reached = last.get(key).copied().unwrap_or(0);
            ensure!(reached == version, "follower fell short: {key} at {reached} of {version}");
        }
        Ok(())
    }

    fn was_delivered(&self, handouts: &[Handout]) -> Verdict {
        let first_taken = earliest(handouts, |handout| Some(handout.taken));
        for handout in handouts {
            let first = &handout.records[0];
            for (entry, due) in handout.records.iter().zip(first.version..) {
                ensure!(self.has(entry), "consumer saw what is not stored: {entry:?}");
                let is_run = entry.key == first.key && entry.version == due;
                ensure!(is_run, "delivered out of order: {handout:?}");
            }
            let before = first_taken.get(&(first.key.as_str(), first.version - 1));
            let is_due = first.version == 1 || before.is_some_and(|&it| it <= handout.taken);
            ensure!(
                is_due,
                "delivered out of order: {handout:?}, and the one before at {before:?}"
            );
        }
        for (key, last) in self.watched() {
            let missing = (1..=last).find(|&version| !first_taken.contains_key(&(key, version)));
            ensure!(missing.is_none(), "never delivered: {key} at {missing:?}");
        }
        Ok(())
    }
}

fn one_winner(appends: &[Append]) -> Verdict {
    let mut winners = HashMap::new();
    for append in appends {
        if let Outcome::Stored(version) = append.outcome {
            let other = winners.insert((&append.key, version), append);
            ensure!(other.is_none(), "two winners: {append:?} and {other:?}");
        }
    }
    Ok(())
}

/// Nothing lies before an acknowledged append that was pushed behind it, or sent after its answer.
fn in_order(appends: &[&Append]) -> Verdict {
    let (mut latest, mut last_pushed) = (Moment::ZERO, HashMap::new());
    for append in appends {
        let pushed = last_pushed.insert(append.pipeline, append.value);
        ensure!(pushed < Some(append.value), "reordered: {append:?} lies behind {pushed:?}");
        let is_late = matches!(append.outcome, Outcome::Stored(_)) && append.ended < latest;
        ensure!(!is_late, "reordered: {append:?} lies behind one that began at {latest:?}");
        latest = latest.max(append.began);
    }
    Ok(())
}

/// A conflict never names a version that was known to be passed, as a former owner's would.
fn fresh_conflicts(appends: &[Append]) -> Verdict {
    let acknowledged = appends.iter().filter_map(|append| match append.outcome {
        Outcome::Stored(version) => Some(((&append.key, version), append.ended)),
        _ => None,
    });
    let acknowledged: HashMap<_, _> = acknowledged.collect();
    for append in appends {
        if let Outcome::Conflict(current) = append.outcome {
            let passed = acknowledged.get(&(&append.key, current + 1));
            let is_fresh = passed.is_none_or(|&passed| passed >= append.began);
            ensure!(is_fresh, "stale conflict: {append:?}, which was passed by {passed:?}");
        }
    }
    Ok(())
}

/// No delivery times out in a run, so only one holder's ack of a record can count.
fn acks_hold(handouts: &[Handout]) -> Verdict {
    let (confirmed, mut counted) = (earliest(handouts, |it| it.confirmed), HashMap::new());
    for handout in handouts {
        for entry in &handout.records {
            let at = confirmed.get(&(entry.key.as_str(), entry.version));
            let is_again = at.is_some_and(|&at| at < handout.asked);
            ensure!(!is_again, "ack undone: {entry:?}, confirmed by {at:?}, came in {handout:?}");
            let other = handout.confirmed.and_then(|_| counted.insert(entry.value, handout));
            ensure!(other.is_none(), "ack confirmed twice: in {other:?} and {handout:?}");
        }
    }
    Ok(())
}

/// For each key and version, the earliest `moment` of the handouts that held it.
fn earliest(
    handouts: &[Handout],
    moment: impl Fn(&Handout) -> Option<Moment>,
) -> HashMap<(&str, u64), Moment> {
    let mut earliest = HashMap::new();
    for (handout, moment) in handouts.iter().filter_map(|it| Some((it, moment(it)?))) {
        for entry in &handout.records {
            let first = earliest.entry((entry.key.as_str(), entry.version)).or_insert(moment);
            *first = moment.min(*first);
        }
    }
    earliest
}
