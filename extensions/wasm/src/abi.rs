//! Version 1 of the ABI: what a module exports, and how a record lies in its memory.

use strandlog_model::extension::Point;
use strandlog_model::record::{Body, Stored};
use strandlog_model::{Error, Result, Timestamp, Version};
use wasmtime::{ExternType, Module, ValType};

pub(crate) const VERSION: i32 = 1;

pub(crate) const MEMORY: &str = "memory";
pub(crate) const GET_VERSION: &str = "strandlog_abi";
pub(crate) const GET_BUFFER: &str = "strandlog_buffer";
pub(crate) const INITIALIZE: &str = "_initialize";
/// The export for each point. An [`Entry`] is an index into it.
pub(crate) const ENTRIES: [(&str, Point); 3] = [
    ("strandlog_hook", Point::Hook),
    ("strandlog_filter", Point::Filter),
    ("strandlog_fold", Point::Fold),
];

/// The bytes of a call's frame, and where its fields are.
const FRAME: usize = 80;
const KEY: usize = 0;
const VALUE: usize = 8;
const STATE: usize = 16;
const OUTPUT: usize = 24;
const HEADERS: usize = 32;
const ID: usize = 40;
const RECORD_VERSION: usize = 48;
const TIME: usize = 56;
const EVENT_TIME: usize = 64;
const FLAGS: usize = 72;

const HAS_EVENT_TIME: u64 = 1;
const IS_SNAPSHOT: u64 = 2;

/// The bytes of a header's entry: the spans of its name and its value.
const HEADER: usize = 16;
/// The length of a span that is null.
const NULL: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Hook,
    Filter,
    Fold,
}

/// Checks the names and types of the exports of `module`, and gives the points that they serve.
pub(crate) fn points(module: &Module) -> Result<Vec<Point>> {
    let lacks = |what: &str| Error::bad_input(format!("the module exports no {what}"));
    if !exports(module, GET_VERSION, 0, 1)? {
        return Err(lacks("function strandlog_abi, which must return the ABI's version, 1"));
    }
    if !matches!(module.get_export(MEMORY), Some(ExternType::Memory(_))) {
        return Err(lacks("memory under the name \"memory\""));
    }
    exports(module, GET_BUFFER, 1, 1)?;
    exports(module, INITIALIZE, 0, 0)?;
    let mut points = Vec::new();
    for (name, point) in ENTRIES {
        points.extend(exports(module, name, 1, 1)?.then_some(point));
    }
    if points.is_empty() {
        return Err(lacks("function strandlog_hook, strandlog_filter or strandlog_fold"));
    }
    Ok(points)
}

/// Whether `module` exports `name`, which must then be a function of so many `i32`s.
fn exports(module: &Module, name: &str, params: usize, results: usize) -> Result<bool> {
    let are = |count, types: Vec<_>| types.len() == count && types.iter().all(ValType::is_i32);
    match module.get_export(name) {
        None => Ok(false),
        Some(ExternType::Func(it))
            if are(params, it.params().collect()) && are(results, it.results().collect()) =>
        {
            Ok(true)
        }
        Some(_) => {
            let signature = " (param i32)".repeat(params) + &" (result i32)".repeat(results);
            Err(Error::bad_input(format!("the module's export {name} must be a (func{signature})")))
        }
    }
}

/// What a call gets to see.
pub(crate) struct Input<'a> {
    body: &'a Body<'a>,
    version: Version,
    time: Timestamp,
    state: Option<&'a [u8]>,
    headers: usize,
}

impl<'a> Input<'a> {
    /// A record that is yet to be stored.
    #[inline]
    pub(crate) fn new(body: &'a Body<'a>) -> Self {
        let (version, time, headers) = (Version(0), Timestamp(0), body.headers().count());
        Self { body, version, time, state: None, headers }
    }

    #[inline]
    pub(crate) fn stored(record: &'a Stored<'a>, state: Option<&'a [u8]>) -> Self {
        let (version, time) = (record.stamp.version, record.stamp.time);
        Self { version, time, state, ..Self::new(&record.body) }
    }

    /// The most bytes that it takes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        let Body { key, headers, value, id, .. } = self.body;
        let len = |part: &Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let parts = key.len() + headers.len() + len(value) + len(id) + len(&self.state);
        FRAME + HEADER * self.headers + parts
    }

    /// Lays it out in `buffer`, which the module knows by `address`. Gives the bytes it took.
    #[inline]
    pub(crate) fn write(&self, buffer: &mut [u8], address: u32) -> usize {
        let (body, end) = (self.body, FRAME + HEADER * self.headers);
        let mut out = Writer { buffer, address, end };
        out.part(KEY, Some(body.key));
        out.part(VALUE, body.value);
        out.part(STATE, self.state);
        out.part(OUTPUT, None);
        out.span(HEADERS, FRAME, self.headers as u32);
        out.part(ID, body.id);
        out.word(RECORD_VERSION, self.version.0);
        out.word(TIME, self.time.0.cast_unsigned());
        out.word(EVENT_TIME, body.event_time.map_or(0, |time| time.0.cast_unsigned()));
        let flag = |is_set: bool, flag| if is_set { flag } else { 0 };
        let event_time = flag(body.event_time.is_some(), HAS_EVENT_TIME);
        out.word(FLAGS, event_time | flag(body.is_snapshot, IS_SNAPSHOT));
        for (index, (name, value)) in body.headers().enumerate() {
            out.part(FRAME + HEADER * index, Some(name.as_bytes()));
            out.part(FRAME + HEADER * index + 8, value);
        }
        out.end
    }
}

struct Writer<'a> {
    buffer: &'a mut [u8],
    address: u32,
    /// Where the next part goes.
    end: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn part(&mut self, field: usize, bytes: Option<&[u8]>) {
        self.span(field, self.end, bytes.map_or(NULL, |bytes| bytes.len() as u32));
        if let Some(bytes) = bytes {
            self.buffer[self.end..][..bytes.len()].copy_from_slice(bytes);
            self.end += bytes.len();
        }
    }

    #[inline(always)]
    fn span(&mut self, field: usize, start: usize, len: u32) {
        self.word(field, u64::from(self.address + start as u32) | u64::from(len) << 32);
    }

    #[inline(always)]
    fn word(&mut self, field: usize, word: u64) {
        self.buffer[field..field + 8].copy_from_slice(&word.to_le_bytes());
    }
}

/// The address and the length of the output in `frame`, unless that is null.
pub(crate) fn output(frame: &[u8]) -> Option<(usize, usize)> {
    let word = u64::from_le_bytes(*frame.get(OUTPUT..)?.first_chunk()?);
    let (address, len) = (word as u32, (word >> 32) as u32);
    (len != NULL).then_some((address as usize, len as usize))
}
