//! Write Strandlog hooks, filters and folds in Rust, for WASM.
//!
//! Name your functions in [`export!`], build the crate as a `cdylib` for `wasm32-unknown-unknown`,
//! and give the file to `strandlog extension add`. They stay plain functions, which a test can
//! call with a [`Record`] of its own.
//!
//! ```
//! use strandlog_guest::{Record, Result, Verdict};
//!
//! fn check(record: &Record) -> Result<Verdict> {
//!     Ok(match record.value {
//!         Some([_, ..]) => Verdict::Accept,
//!         _ => Verdict::Reject("it has no value".into()),
//!     })
//! }
//!
//! fn is_urgent(record: &Record) -> Result<bool> {
//!     Ok(record.header("priority") == Some(b"high"))
//! }
//!
//! fn count(state: Option<&[u8]>, _: &Record) -> Result<Option<Vec<u8>>> {
//!     let so_far: u64 = str::from_utf8(state.unwrap_or(b"0"))?.parse()?;
//!     Ok(Some((so_far + 1).to_string().into()))
//! }
//!
//! strandlog_guest::export!(hook = check, filter = is_urgent, fold = count);
//!
//! let mut record = Record::new("alerts/disk", Some(b"full"));
//! record.headers.push(("priority", Some(b"high")));
//! assert!(is_urgent(&record)?);
//! # Result::Ok(())
//! ```
//!
//! An answer must depend on the arguments alone. The server may show a record twice, and starts
//! a module anew whenever it likes.

#[doc(hidden)]
pub mod abi;

/// An error fails the call, and its text is shown to the user. So is that of a panic.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A record as a module sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The whole key, topic included.
    pub key: &'a str,
    /// `None` is null, which differs from empty.
    pub value: Option<&'a [u8]>,
    /// Names and values, in order. A name may come twice, and a value may be null.
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
    /// The user's append id.
    pub id: Option<&'a [u8]>,
    /// Its place in its key. In a hook it is 0.
    pub version: u64,
    /// The broker's time, in nanoseconds since 1970. In a hook it is 0.
    pub time: i64,
    /// When the event happened by the producer's word, in nanoseconds since 1970.
    pub event_time: Option<i64>,
    /// It stands for all of its key's versions up to its own.
    pub is_snapshot: bool,
}

impl<'a> Record<'a> {
    /// One with nothing else, for a test.
    pub fn new(key: &'a str, value: Option<&'a [u8]>) -> Self {
        Self { key, value, ..Self::default() }
    }

    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().rfind(|header| header.0 == name)?.1
    }
}

/// What a hook makes of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Store it as it is.
    Accept,
    /// Store it with this value, which may be null.
    Replace(Option<Vec<u8>>),
    /// Refuse it as bad input, for this reason.
    Reject(String),
}

/// Makes the crate a module. Use it once, with one or more of these:
///
/// - `hook =` a `fn(&Record) -> Result<Verdict>`
/// - `filter =` a `fn(&Record) -> Result<bool>`, which is true for a record to keep
/// - `fold =` a `fn(Option<&[u8]>, &Record) -> Result<Option<Vec<u8>>>`, from the state so far,
///   which starts as null, to the next
///
/// With `init =` a `fn()`, each instance first runs that. It has more fuel than a call, so it is the
/// place to force a `LazyLock` that is costly to make.
///
/// On a target other than WASM it only checks their types.
#[macro_export]
macro_rules! export {
    ($($point:ident = $function:expr),+ $(,)?) => {
        $crate::export!(@as "strandlog_abi", fn() -> i32 { $crate::abi::VERSION });
        $crate::export!(@as "strandlog_buffer", fn(size: usize) -> *mut u8 {
            $crate::abi::buffer(size)
        });
        $($crate::export!(@one $point $function);)+
    };
    (@one init $function:expr) => {
        $crate::export!(@as "_initialize", fn() -> () { ($function as fn())() });
    };
    (@one $point:ident $function:expr) => {
        $crate::export!(@as concat!("strandlog_", stringify!($point)),
            fn(frame: $crate::abi::Call) -> i32 { frame.$point($function) }
        );
    };
    (@as $name:expr, fn($($parameter:ident: $type:ty)?) -> $result:ty $body:block) => {
        const _: extern "C" fn($($type)?) -> $result = {
            #[cfg_attr(target_arch = "wasm32", unsafe(export_name = $name))]
            extern "C" fn __strandlog_export($($parameter: $type)?) -> $result $body
            __strandlog_export
        };
    };
}
