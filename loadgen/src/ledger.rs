//! The check behind every workload: no record is lost, doubled, reordered or changed.

use strandlog_client::{Delivery, Reader, Record};
use strandlog_model::prefetch::prefetch;
use strandlog_model::{Error, ErrorKind, Result, Version};

use crate::Progress;
use crate::data::{Keys, Values};

/// The error of a workload that caught the server breaking a promise.
#[cold]
pub fn broken(message: String) -> Error {
    Error::new(ErrorKind::Failed, format!("check failed: {message}"))
}

/// The last version of each key, as one party has seen it.
#[derive(Clone, Debug)]
pub struct Ledger {
    last: Vec<u32>,
    records: u64,
    keys: Keys,
    values: Values,
}

impl Ledger {
    /// `keys` keys of `topic` with no record yet, whose values will have `size` bytes.
    pub fn new(topic: &str, keys: u32, size: usize) -> Self {
        Self {
            last: vec![0; keys as usize],
            records: 0,
            keys: Keys::of(topic),
            values: Values::of(size),
        }
    }

    /// The same, with values that hold no line feed.
    pub fn of_lines(self) -> Self {
        Self { values: self.values.into_lines(), ..self }
    }

    /// Notes that `key` was at `version` before the run. Keys of others are ignored.
    pub fn start_at(&mut self, key: &str, version: Version) -> Result<()> {
        if let Ok(number) = self.number(key) {
            self.last[number as usize] = u32::try_from(version.0).map_err(|_| {
                Error::bad_input(format!("{key} has too many records already; use another topic"))
            })?;
        }
        Ok(())
    }

    /// The records that were counted, over all keys.
    #[inline]
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The last version of `key`.
    #[inline]
    pub fn last(&self, key: u32) -> u32 {
        self.last[key as usize]
    }

    /// Counts one more record of `key` as sent. Gives its key, value and due version.
    #[inline]
    pub fn issue(&mut self, key: u32) -> (&str, &[u8], u32) {
        let version = self.count(key);
        (self.keys.name(key), self.values.value(key, version), version)
    }

    /// Starts to bring what it knows of `key` into the processor's cache.
    #[inline]
    pub fn prefetch(&self, key: u32) {
        prefetch(self.last.as_ptr().wrapping_add(key as usize));
    }

    /// The same for the key of `record`.
    #[inline]
    pub fn prefetch_for(&self, record: &Record) {
        self.keys.number(record.key_bytes()).inspect(|&key| self.prefetch(key));
    }

    /// The number of `key`, which must be one of the workload's.
    #[inline]
    pub fn number(&self, key: impl AsRef<[u8]>) -> Result<u32> {
        let key = key.as_ref();
        self.keys
            .number(key)
            .filter(|&number| (number as usize) < self.last.len())
            .ok_or_else(|| broken(format!("{} came, which was never sent", key.escape_ascii())))
    }

    /// Checks that `record` is the next of its key, and counts it. Gives the key's number.
    #[inline]
    pub fn receive(&mut self, record: &Record) -> Result<u32> {
        let key = self.expect(record)?;
        self.count(key);
        Ok(key)
    }

    /// Like [`Ledger::receive`], for a record that comes with no version. Its value tells that.
    pub fn receive_unnumbered(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let due = self.last(self.number(key)?) + 1;
        let key = self.check_next(key, Version(due.into()), Some(value))?;
        self.count(key);
        Ok(())
    }

    /// Receives all that `reader` has.
    pub async fn receive_all(&mut self, mut reader: Reader, progress: &Progress) -> Result<()> {
        while let Some(record) = reader.next().await? {
            self.receive(&record)?;
            progress.advance(1);
        }
        Ok(())
    }

    /// Receives each record of `delivery`, and acknowledges it.
    #[inline]
    pub fn ack(&mut self, delivery: Delivery) -> Result<()> {
        delivery.records().iter().try_for_each(|record| self.receive(record).map(drop))?;
        delivery.ack();
        Ok(())
    }

    /// Like [`Ledger::receive`], for a record that is not acknowledged and so may come again.
    #[inline]
    pub fn expect(&mut self, record: &Record) -> Result<u32> {
        self.check_next(record.key_bytes(), record.version(), record.value())
    }

    #[inline]
    fn count(&mut self, key: u32) -> u32 {
        self.records += 1;
        self.last[key as usize] += 1;
        self.last(key)
    }

    #[inline]
    fn check_next(
        &mut self,
        key: impl AsRef<[u8]>,
        version: Version,
        value: Option<&[u8]>,
    ) -> Result<u32> {
        let number = self.number(key)?;
        let due = self.last(number) + 1;
        self.check_version(number, due, version)?;
        if value != Some(self.values.value(number, due)) {
            let key = self.keys.name(number);
            return Err(broken(format!("{key} version {version} came with another value")));
        }
        Ok(number)
    }

    /// Checks that the record of `key` that was due at version `due` came at that version.
    #[inline]
    pub fn check_version(&mut self, key: u32, due: u32, came: Version) -> Result<()> {
        let fault = match came.0.cmp(&due.into()) {
            std::cmp::Ordering::Equal => return Ok(()),
            std::cmp::Ordering::Less => "doubled",
            std::cmp::Ordering::Greater => "lost or reordered",
        };
        let key = self.keys.name(key);
        Err(broken(format!(
            "{key} came at version {came} where {due} was due: a record was {fault}"
        )))
    }

    /// Checks that all that was `sent` came, except of the keys that are `excused`.
    pub fn check_complete(&self, sent: &Self, excused: impl Fn(u32) -> bool) -> Result<()> {
        let differs = |&key: &u32| self.last(key) != sent.last(key) && !excused(key);
        let Some(key) = (0..self.last.len() as u32).find(differs) else { return Ok(()) };
        Err(broken(format!(
            "{} came up to version {}, but was sent up to {}",
            self.keys.clone().name(key),
            self.last(key),
            sent.last(key)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends three records of key 0 and one of key 1, and receives those at `order`.
    fn check(order: &[usize]) -> Result<(), String> {
        let mut sent = Ledger::new("t", 2, 20);
        let mut received = sent.clone();
        let records = [0, 0, 1, 0].map(|key| {
            let (key, value, version) = sent.issue(key);
            (key.to_owned(), Version(version.into()), value.to_vec())
        });
        order
            .iter()
            .map(|&place| &records[place])
            .try_for_each(|(key, version, value)| {
                received.check_next(key, *version, Some(value)).map(|key| _ = received.count(key))
            })
            .and_then(|()| received.check_complete(&sent, |_| false))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn keys_may_overtake_each_other() {
        assert_eq!(check(&[0, 1, 2, 3]), Ok(()));
        assert_eq!(check(&[2, 0, 1, 3]), Ok(()));
    }

    #[test]
    fn a_lost_doubled_or_reordered_record_fails() {
        for (order, words) in [
            (&[0, 2, 3][..], "lost or reordered"),
            (&[1, 0, 2, 3], "lost or reordered"),
            (&[0, 1, 1, 2, 3], "doubled"),
            (&[0, 1, 2], "t/00000000 came up to version 2, but was sent up to 3"),
            (&[0, 1, 3], "t/00000001 came up to version 0"),
        ] {
            let error = check(order).unwrap_err();
            assert!(error.contains(words), "{order:?}: {error}");
        }
    }

    #[test]
    fn a_changed_value_or_an_unknown_key_fails() {
        let mut received = Ledger::new("t", 2, 20);
        let mut value = received.clone().issue(0).1.to_vec();
        assert!(received.check_next("t/00000000", Version(1), Some(&value)).is_ok());
        assert!(received.check_next("t/00000001", Version(1), Some(&value)).is_err());
        assert!(received.check_next("t/00000002", Version(1), Some(&value)).is_err());
        assert!(received.check_next("t/00000000", Version(1), None).is_err());
        value[19] ^= 1;
        assert!(received.check_next("t/00000000", Version(1), Some(&value)).is_err());
    }
}
