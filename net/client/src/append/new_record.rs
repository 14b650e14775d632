//! A record that is yet to be appended.

use std::borrow::Cow;
use std::time::Duration;

use strandlog_model::batch::Terms;
use strandlog_model::record::{Body, put_header};
use strandlog_model::{Key, Result, Timestamp, Version, limits, topic_of};

use super::batch::{Content, Unit};
use super::manner::Manner;

/// A record to append. It borrows or owns its parts, and allocates only for headers and waits.
///
/// ```
/// # use strandlog_client::NewRecord;
/// let record = NewRecord::new("orders/bid/42").value("filled").header("by", "ada").expect_version(2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewRecord<'a> {
    key: Cow<'a, str>,
    value: Option<Cow<'a, [u8]>>,
    id: Option<Cow<'a, [u8]>>,
    headers: Vec<u8>,
    event_time: Option<Timestamp>,
    expect: Option<Version>,
    pub(super) manner: Option<Box<Manner>>,
}

impl<'a> NewRecord<'a> {
    /// A record of `key` whose value is null. The key is checked when it is appended.
    #[inline]
    pub fn new(key: impl IntoKey<'a>) -> Self {
        let (key, headers) = (key.into_key(), Vec::new());
        Self { key, value: None, id: None, headers, event_time: None, expect: None, manner: None }
    }

    /// Sets its value.
    #[inline]
    pub fn value(mut self, value: impl IntoBytes<'a>) -> Self {
        self.value = Some(value.into_bytes());
        self
    }

    /// Adds a header after those that it has. Names may repeat.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        put_header(&mut self.headers, name.as_ref(), Some(value.as_ref()));
        self
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, name: impl AsRef<str>) -> Self {
        put_header(&mut self.headers, name.as_ref(), None);
        self
    }

    /// Says when the event happened: a [`Timestamp`], a `SystemTime` or epoch nanoseconds.
    #[inline]
    pub fn event_time(mut self, time: impl Into<Timestamp>) -> Self {
        self.event_time = Some(time.into());
        self
    }

    /// Names it within its key. While the topic remembers the id, a second
    /// record with it is not stored, and is answered as a duplicate.
    #[inline]
    pub fn id(mut self, id: impl IntoBytes<'a>) -> Self {
        self.id = Some(id.into_bytes());
        self
    }

    /// Stores it only if its key is at `version`; 0 means that the key must be new.
    #[inline]
    pub fn expect_version(mut self, version: impl Into<Version>) -> Self {
        self.expect = Some(version.into());
        self
    }

    /// Has its append wait until `group` has acknowledged it, in place of the topic's commit
    /// group. It may be called for up to 8 groups, and the append then waits for them all.
    ///
    /// If a group does not exist or does not match the key, nothing is stored. A wait that
    /// ends without the ack is an error of the kind `Unacknowledged`.
    pub fn wait_for(mut self, group: impl Into<String>) -> Self {
        let (groups, group) =
            (self.manner.get_or_insert_default().groups.get_or_insert_default(), group.into());
        if !groups.contains(&group) {
            groups.push(group);
        }
        self
    }

    /// Has its append wait for no group, not even the topic's commit group.
    ///
    /// That group's own consumer needs this to append to the key that it holds.
    pub fn no_wait(mut self) -> Self {
        self.manner.get_or_insert_default().groups = Some(Vec::new());
        self
    }

    /// Stops waiting for groups this long after the append began, or once it is stored if that
    /// is later. Without it there is no limit.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.manner.get_or_insert_default().timeout = Some(timeout.min(limits::DURATION));
        self
    }

    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Checks the key and every limit, as an append would.
    pub fn check(&self) -> Result<()> {
        self.unit().map(drop)
    }

    /// The same record, borrowing nothing.
    pub fn into_owned(self) -> NewRecord<'static> {
        NewRecord {
            key: self.key.into_owned().into(),
            value: self.value.map(|value| value.into_owned().into()),
            id: self.id.map(|id| id.into_owned().into()),
            headers: self.headers,
            event_time: self.event_time,
            expect: self.expect,
            manner: self.manner,
        }
    }

    #[inline]
    pub(crate) fn body(&self) -> Body<'_> {
        Body {
            key: self.key.as_bytes(),
            event_time: self.event_time,
            id: self.id.as_deref(),
            headers: &self.headers,
            value: self.value.as_deref(),
            is_snapshot: false,
        }
    }

    #[inline]
    pub(super) fn terms(&self) -> Terms {
        Terms { joined: false, expect: self.expect }
    }

    /// Checks it, and gives it in the form that a batch takes.
    #[inline]
    pub(super) fn unit(&self) -> Result<Unit<'_>> {
        let body = self.body();
        body.check()?;
        if let Some(manner) = &self.manner {
            manner.check()?;
        }
        Ok(Unit {
            topic: topic_of(&self.key),
            key: Some(body.key),
            records: 1,
            manner: self.manner.as_deref(),
            content: Content::Record(self.terms(), body),
        })
    }
}

/// Text that can be a record's key: a reference to any, a `String` or a [`Key`].
pub trait IntoKey<'a> {
    /// The text, without a copy where that is possible.
    fn into_key(self) -> Cow<'a, str>;
}

impl<'a, T: AsRef<str> + ?Sized> IntoKey<'a> for &'a T {
    #[inline]
    fn into_key(self) -> Cow<'a, str> {
        Cow::Borrowed(self.as_ref())
    }
}

impl<'a> IntoKey<'a> for String {
    fn into_key(self) -> Cow<'a, str> {
        Cow::Owned(self)
    }
}

impl<'a> IntoKey<'a> for Cow<'a, str> {
    fn into_key(self) -> Cow<'a, str> {
        self
    }
}

impl<'a> IntoKey<'a> for Key {
    fn into_key(self) -> Cow<'a, str> {
        Cow::Owned(self.as_str().to_owned())
    }
}

/// Bytes that can be a value or an id: a reference to any, a `Vec<u8>` or a `String`.
pub trait IntoBytes<'a> {
    /// The bytes, without a copy.
    fn into_bytes(self) -> Cow<'a, [u8]>;
}

impl<'a, T: AsRef<[u8]> + ?Sized> IntoBytes<'a> for &'a T {
    #[inline]
    fn into_bytes(self) -> Cow<'a, [u8]> {
        Cow::Borrowed(self.as_ref())
    }
}

impl<'a> IntoBytes<'a> for Vec<u8> {
    fn into_bytes(self) -> Cow<'a, [u8]> {
        Cow::Owned(self)
    }
}

impl<'a> IntoBytes<'a> for String {
    fn into_bytes(self) -> Cow<'a, [u8]> {
        Cow::Owned(self.into())
    }
}

impl<'a> IntoBytes<'a> for Cow<'a, [u8]> {
    fn into_bytes(self) -> Cow<'a, [u8]> {
        self
    }
}
