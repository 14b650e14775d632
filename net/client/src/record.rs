//! A stored record in the user's hands.

use std::{fmt, sync::Arc};

use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{Clock, Offset, Result, Timestamp, Version, bytes};

use crate::Appended;
use crate::hub::broken;

/// A stored record. Clones are cheap.
///
/// It shares the bytes of the frame that it came in, and keeps all of them
/// alive. Copy out what you keep of a few records among many.
#[derive(Clone)]
pub struct Record {
    frame: Arc<[u8]>,
    offset: Offset,
    version: Version,
    time: Timestamp,
    key: Span,
    value: Span,
    /// Where it starts in the frame. The parts that few records have are decoded from there
    /// when they are asked for, which keeps a record within one cache line.
    start: u32,
    has_value: bool,
    is_bare: bool,
    has_schema: bool,
    is_snapshot: bool,
    total: bool,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Record {
    /// Takes the record at `*at` out of a frame's `records`, and moves `at` past it.
    #[inline]
    pub(crate) fn decode(records: &Arc<[u8]>, at: &mut usize, total: bool) -> Result<Self> {
        let mut input = bytes::Reader::new(records.get(*at..).unwrap_or_default());
        let Stored { stamp, body, bytes } = Stored::decode(&mut input)
            .map_err(|error| broken(format!("the server sent a malformed record: {error}")))?;
        if !body.key.is_ascii() && str::from_utf8(body.key).is_err() {
            return Err(broken("the server sent a key that is not UTF-8"));
        }
        let start = *at as u32;
        *at += bytes.len();
        let span = |part: &[u8]| match part.len() {
            // An absent part does not point into the frame.
            0 => Span { start: 0, len: 0 },
            len => Span {
                start: (part.as_ptr().addr() - records.as_ptr().addr()) as u32,
                len: len as u32,
            },
        };
        Ok(Self {
            frame: records.clone(),
            offset: stamp.offset,
            version: stamp.version,
            time: stamp.time,
            key: span(body.key),
            value: span(body.value.unwrap_or_default()),
            start,
            has_value: body.value.is_some(),
            is_bare: body.event_time.is_none() && body.id.is_none() && body.headers.is_empty(),
            has_schema: stamp.schema != 0,
            is_snapshot: body.is_snapshot,
            total,
        })
    }

    /// The record that an append of `body` has stored.
    pub(crate) fn stored(body: &Body<'_>, appended: &Appended) -> Result<Self> {
        let (offset, mut encoded, mut bytes) =
            (Offset(appended.seq.unwrap_or(0)), Vec::new(), Vec::new());
        body.encode(&mut encoded);
        let stamp =
            Stamp { offset, version: appended.version, time: appended.time, ..Stamp::default() };
        stamp.put_record(&encoded, &mut bytes);
        Self::decode(&bytes.into(), &mut 0, appended.seq.is_some())
    }

    /// Its whole key, topic included.
    #[inline]
    pub fn key(&self) -> &str {
        // Checked when it was decoded.
        str::from_utf8(self.key_bytes()).unwrap_or_default()
    }

    /// Its key as bytes, which is a little quicker to get.
    #[inline]
    pub fn key_bytes(&self) -> &[u8] {
        self.part(self.key)
    }

    /// Its place in its key, from 1.
    #[inline]
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether it stands for all of its key's versions up to its own. Only a read gives such a one.
    #[inline]
    pub fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    /// When the broker stored it.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// When the event happened, if its producer said so.
    #[inline]
    pub fn event_time(&self) -> Option<Timestamp> {
        self.extras().event_time
    }

    /// Its value. `None` is null, which differs from empty.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.has_value.then(|| self.part(self.value))
    }

    /// Its value, if it has one and that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.value()?).ok()
    }

    /// Its headers in order. Names may repeat, and a value may be null.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.extras().headers()
    }

    /// The value of the first header called `name`, unless that is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().find(|header| header.0 == name)?.1
    }

    /// The id that it was appended with.
    pub fn id(&self) -> Option<&[u8]> {
        self.extras().id
    }

    /// Its place in its topic, from 0, if the topic's order is total.
    #[inline]
    pub fn seq(&self) -> Option<u64> {
        self.total.then_some(self.offset.0)
    }

    /// The id of the schema version that it was found to fit, which
    /// [`Client::schema_by_id`](crate::Client::schema_by_id) takes.
    #[inline]
    pub fn schema(&self) -> Option<u32> {
        self.has_schema.then(|| self.as_stored().stamp.schema)
    }

    /// All of it, as extensions take it.
    pub fn as_stored(&self) -> Stored<'_> {
        Stored::decode(&mut bytes::Reader::new(&self.frame[self.start as usize..]))
            .expect("it was decoded before")
    }

    pub(crate) fn offset(&self) -> Offset {
        self.offset
    }

    pub(crate) fn time_by(&self, clock: Clock) -> Timestamp {
        match clock {
            Clock::Broker => self.time,
            Clock::Event => self.event_time().unwrap_or(self.time),
        }
    }

    /// Whether both came in one frame, where an offset names one record.
    pub(crate) fn shares_frame(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.frame, &other.frame)
    }

    /// A body with its event time, id and headers.
    #[inline]
    fn extras(&self) -> Body<'_> {
        if self.is_bare { Body::default() } else { self.as_stored().body }
    }

    #[inline]
    fn part(&self, span: Span) -> &[u8] {
        &self.frame[span.start as usize..][..span.len as usize]
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.value().map(|value| &value[..value.len().min(80)]);
        f.debug_struct("Record")
            .field("key", &self.key())
            .field("version", &self.version.0)
            .field("is_snapshot", &self.is_snapshot)
            .field("time", &self.time.0)
            .field("value", &start.map(String::from_utf8_lossy))
            .finish_non_exhaustive()
    }
}
