//! What a group is to do, key by key, with no regard for cost.

use std::collections::BTreeMap;
use std::time::Duration;

use strandlog_model::report::{KeyState, KeyStatus, Stats};
use strandlog_model::{GroupSettings, OnExhausted, Pattern, Timestamp};

use crate::host::Letter;
use crate::rig::Record;

/// Why a key's first owed record may not be delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    None,
    Until(Timestamp),
    Letter,
    Blocked,
}

/// All that a group stores about a key.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// The versions up to this one are not owed.
    pub done: u64,
    pub attempts: u32,
    /// Words that the reason contains.
    pub reason: String,
    pub hold: Hold,
}

impl Standing {
    pub fn after(done: u64) -> Self {
        Self { done, ..Self::default() }
    }

    pub fn hold_at(&self, now: Timestamp) -> Hold {
        match self.hold {
            Hold::Until(due) if due <= now => Hold::None,
            hold => hold,
        }
    }

    /// Whether `status` tells of this standing, for a key that has so many versions.
    pub fn explains(&self, status: &KeyStatus, versions: u64, now: Timestamp) -> bool {
        let hold = match status.state {
            KeyState::Blocked => Hold::Blocked,
            KeyState::Waiting => status.retry_at.map_or(Hold::Letter, Hold::Until),
            _ => Hold::None,
        };
        status.version.map_or(versions, |version| version.0 - 1) == self.done
            && (status.attempts, hold) == (self.attempts, self.hold_at(now))
            && status.reason.as_deref().unwrap_or_default().contains(&self.reason)
    }
}

/// Every standing that a key has had. A crash may go back as far as the one at `confirmed`.
#[derive(Debug)]
pub struct History {
    pub standings: Vec<Standing>,
    pub confirmed: usize,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub consumer: u32,
    pub id: u64,
    pub offsets: Vec<usize>,
    pub acked: usize,
    pub renewed: Timestamp,
}

pub struct Model {
    pub pattern: Pattern,
    pub settings: GroupSettings,
    pub is_total: bool,
    pub log: Vec<Record>,
    /// The keys that match the pattern.
    pub keys: BTreeMap<String, History>,
    pub out: Vec<Delivery>,
    /// Records from before this time are not owed.
    pub since: Timestamp,
    pub dropped: u64,
    pub dead_lettered: u64,
    /// How often each rare thing has happened.
    pub seen: Stats,
}

impl Model {
    pub fn saw(&mut self, what: &str) {
        *self.seen.shard.entry(what.to_owned()).or_default() += 1;
    }

    pub fn is_in_order(&self) -> bool {
        self.is_total && self.settings.exclusive
    }

    pub fn standing(&self, key: &str) -> &Standing {
        self.keys[key].standings.last().unwrap()
    }

    pub fn set(&mut self, key: &str, standing: Standing) {
        self.keys.get_mut(key).unwrap().standings.push(standing);
    }

    pub fn confirm_all(&mut self) {
        self.keys.values_mut().for_each(|key| key.confirmed = key.standings.len() - 1);
    }

    pub fn versions(&self, key: &str) -> u64 {
        self.log.iter().rfind(|record| record.key == key).map_or(0, |record| record.version)
    }

    pub fn is_owed(&self, record: &Record) -> bool {
        self.keys.contains_key(&record.key) && record.version > self.standing(&record.key).done
    }

    pub fn owed(&self) -> impl Iterator<Item = &Record> {
        self.log.iter().filter(|record| self.is_owed(record))
    }

    pub fn head(&self, key: &str) -> Option<&Record> {
        let done = self.standing(key).done;
        self.log.iter().rev().filter(|r| r.key == key).take_while(|r| r.version > done).last()
    }

    pub fn is_out(&self, key: &str) -> bool {
        self.out.iter().flat_map(|out| &out.offsets).any(|&offset| self.log[offset].key == key)
    }

    /// A record that must go to any consumer with room.
    pub fn deliverable(&self, now: Timestamp) -> Option<&Record> {
        let is_free =
            |key: &str| self.standing(key).hold_at(now) == Hold::None && !self.is_out(key);
        if self.is_in_order() {
            return self.owed().next().filter(|first| self.out.is_empty() && is_free(&first.key));
        }
        self.keys.keys().filter(|key| is_free(key)).find_map(|key| self.head(key))
    }

    /// Takes in the records from `offset` on, which are new.
    pub fn appended(&mut self, offset: usize) {
        for at in offset..self.log.len() {
            let Record { time, version, ref key, .. } = self.log[at];
            if time < self.since && self.keys.contains_key(key) {
                self.set(&key.clone(), Standing::after(version));
            }
        }
    }

    /// Checks a delivery, and notes that it is out.
    pub fn deliver(&mut self, delivery: Delivery, attempt: u32, records: &[Record]) {
        let (key, in_order) = (&records[0].key, self.is_in_order());
        let due = self.owed().filter(|record| in_order || record.key == *key);
        let due: Vec<_> = due.take(records.len()).cloned().collect();
        assert_eq!(records, due, "a delivery is not the next records that are owed");
        let is_out = if in_order { !self.out.is_empty() } else { self.is_out(key) };
        assert!(!is_out, "{records:?} went out during one of {:?}", self.out);
        for record in records {
            let hold = self.standing(&record.key).hold_at(delivery.renewed);
            assert_eq!(hold, Hold::None, "{record:?} went out while it was held");
        }
        assert_eq!(attempt, self.standing(key).attempts + 1, "the attempt at {records:?}");
        if records.len() > 1 {
            self.saw("runs");
        }
        self.out.push(delivery);
    }

    pub fn pass(&mut self, offset: usize) {
        let record = &self.log[offset];
        if self.is_owed(record) {
            self.set(&record.key.clone(), Standing::after(record.version));
        }
    }

    pub fn ack(&mut self, at: usize, records: usize, now: Timestamp) {
        let out = &mut self.out[at];
        (out.acked, out.renewed) = (out.acked.max(records), now);
        let offsets = out.offsets.clone();
        offsets[..records].iter().for_each(|&offset| self.pass(offset));
        if records == offsets.len() {
            self.out.remove(at);
        }
    }

    /// Ends a delivery, and blames the record that its consumer was at, if that is still owed.
    pub fn fail(&mut self, at: usize, reason: &str, delay: Option<Duration>, now: Timestamp) {
        let out = self.out.remove(at);
        let record = &self.log[out.offsets[out.acked]];
        if !self.is_owed(record) {
            return;
        }
        let (key, offset, settings) = (record.key.clone(), record.offset, &self.settings);
        let attempts = self.standing(&key).attempts + 1;
        let hold = match &settings.on_exhausted {
            _ if settings.max_attempts == 0 || attempts < settings.max_attempts => {
                Hold::Until(now.after(delay.unwrap_or(settings.backoff_after(attempts))))
            }
            OnExhausted::Skip => {
                self.dropped += 1;
                self.saw("given_up");
                return self.pass(offset);
            }
            OnExhausted::DeadLetter(_) => Hold::Letter,
            _ => {
                self.saw("blocked");
                Hold::Blocked
            }
        };
        let done = self.standing(&key).done;
        self.set(&key, Standing { done, attempts, reason: reason.to_owned(), hold });
    }

    /// Checks a dead letter, and follows its answer.
    pub fn posted(&mut self, letter: &Letter) {
        let key = letter.key.strip_prefix("dead/").unwrap();
        let (standing, head) = (self.standing(key).clone(), self.head(key).unwrap());
        let header = |name: &str| &letter.headers[&format!("strandlog-{name}")];
        assert_eq!(standing.hold, Hold::Letter, "{head:?} became a dead letter");
        assert!(letter.value == head.value && header("reason").contains(&standing.reason));
        assert_eq!(*header("version"), head.version.to_string());
        assert_eq!(*header("attempts"), standing.attempts.to_string());
        if letter.refused {
            let reason = "no letters today".to_owned();
            return self.set(key, Standing { hold: Hold::Blocked, reason, ..standing });
        }
        self.pass(head.offset);
        self.dead_lettered += 1;
        self.saw("letters");
    }
}
