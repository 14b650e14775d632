//! The module's side of version 1 of the ABI, for [`export!`](crate::export) alone.

#![expect(unsafe_code, reason = "the server hands over addresses")]

use std::cell::{Cell, RefCell};
use std::{panic, ptr, slice};

use crate::{Record, Result, Verdict};

pub const VERSION: i32 = 1;

const KEEP: i32 = 0;
const REPLACE: i32 = 1;
const REJECT: i32 = 2;
const FAIL: i32 = -1;

const HAS_EVENT_TIME: u64 = 1;
const IS_SNAPSHOT: u64 = 2;

thread_local! {
    /// The server writes to its spare capacity. Its type aligns the frame.
    static BUFFER: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
    /// The last output, which has to outlive its call.
    static OUTPUT: Cell<Option<Vec<u8>>> = const { Cell::new(None) };
    /// The frame of the call under way.
    static FRAME: Cell<*mut Frame> = const { Cell::new(ptr::null_mut()) };
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    key: Span<u8>,
    value: Span<u8>,
    state: Span<u8>,
    output: Span<u8>,
    headers: Span<[Span<u8>; 2]>,
    id: Span<u8>,
    version: u64,
    time: i64,
    event_time: i64,
    flags: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Span<T> {
    start: *const T,
    /// All ones for null.
    len: usize,
}

/// The argument of a call. Only the server can make one, so its frame is as the ABI says.
#[repr(transparent)]
pub struct Call(*mut Frame);

/// Gives the server a buffer of `size` bytes in place of the one that it had.
pub fn buffer(size: usize) -> *mut u8 {
    panic::set_hook(Box::new(|panic| set_output(Some(panic.to_string().into()))));
    BUFFER.with_borrow_mut(|buffer| {
        // The old one goes first, so that its room can be used again.
        *buffer = Vec::new();
        buffer.reserve_exact(size.div_ceil(8));
        buffer.as_mut_ptr().cast()
    })
}

impl Call {
    pub fn hook(self, hook: impl FnOnce(&Record<'_>) -> Result<Verdict>) -> i32 {
        self.answer(|_, record| {
            Ok(match hook(record)? {
                Verdict::Accept => (KEEP, None),
                Verdict::Replace(value) => (REPLACE, value),
                Verdict::Reject(reason) => (REJECT, Some(reason.into())),
            })
        })
    }

    pub fn filter(self, filter: impl FnOnce(&Record<'_>) -> Result<bool>) -> i32 {
        self.answer(|_, record| Ok((filter(record)?.into(), None)))
    }

    pub fn fold(
        self,
        fold: impl FnOnce(Option<&[u8]>, &Record<'_>) -> Result<Option<Vec<u8>>>,
    ) -> i32 {
        self.answer(|state, record| Ok((REPLACE, fold(state, record)?)))
    }

    fn answer(
        self,
        work: impl FnOnce(Option<&[u8]>, &Record<'_>) -> Result<(i32, Option<Vec<u8>>)>,
    ) -> i32 {
        OUTPUT.take();
        FRAME.set(self.0);
        // SAFETY: The server has written a frame at the start of the buffer, which is aligned.
        let frame = unsafe { self.0.read() };
        let headers = frame.headers.get().unwrap_or_default();
        let record = Record {
            key: frame.key.text(),
            value: frame.value.get(),
            headers: headers.iter().map(|[name, value]| (name.text(), value.get())).collect(),
            id: frame.id.get(),
            version: frame.version,
            time: frame.time,
            event_time: (frame.flags & HAS_EVENT_TIME != 0).then_some(frame.event_time),
            is_snapshot: frame.flags & IS_SNAPSHOT != 0,
        };
        let failed = |error: Box<dyn std::error::Error>| (FAIL, Some(error.to_string().into()));
        let (code, output) = work(frame.state.get(), &record).unwrap_or_else(failed);
        set_output(output);
        FRAME.set(ptr::null_mut());
        code
    }
}

fn set_output(output: Option<Vec<u8>>) {
    // SAFETY: It is null or the frame of the call under way, to which there is no reference.
    if let Some((frame, bytes)) = unsafe { FRAME.get().as_mut() }.zip(output.as_ref()) {
        frame.output = Span { start: bytes.as_ptr(), len: bytes.len() };
        OUTPUT.set(output);
    }
}

impl<T> Span<T> {
    fn get(&self) -> Option<&[T]> {
        // SAFETY: The server's spans lie in the buffer after the frame, aligned for their type.
        // Nothing writes there during the call, and the span itself lasts no longer than that.
        (self.len != usize::MAX).then(|| unsafe { slice::from_raw_parts(self.start, self.len) })
    }
}

impl Span<u8> {
    fn text(&self) -> &str {
        str::from_utf8(self.get().unwrap_or_default()).expect("keys and names are UTF-8")
    }
}
