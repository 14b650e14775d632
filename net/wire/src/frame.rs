//! The envelope of every message.
//!
//! A frame is a 16-byte header, the body, and zeros up to a multiple of eight,
//! which keeps every body aligned for reading in place.

use rkyv::api::high::{HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Failure;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::{Archive, Serialize};
use strandlog_model::{Error, ErrorKind, Result, limits};

/// The bytes in front of a body: its length (4), kind (2), zeros (2) and id (8).
pub const FRAME_HEADER: usize = 16;
/// The largest body of any frame.
pub const MAX_BODY: usize = limits::BATCH_BYTES + (1 << 20);
/// The largest body that a client may send without credit.
pub const MAX_CONTROL_BODY: usize = 32 << 10;

macro_rules! kinds {
    ($($name:ident = $number:literal,)*) => {
        /// Which message a frame holds. Clients send those below 64.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = concat!("[`crate::message::", stringify!($name), "`].")] $name = $number,)*
        }

        impl Kind {
            fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Call = 1,
    Append = 2,
    Want = 3,
    Credit = 4,
    Settle = 5,
    Cancel = 6,
    AppendAndWait = 7,
    Acks = 8,
    Snapshot = 9,
    Upload = 10,
    Relayed = 11,
    Reply = 64,
    Failed = 65,
    Appended = 66,
    Grant = 67,
    Records = 68,
    Deliveries = 69,
    Settled = 70,
    Gap = 71,
    Pending = 72,
    Verdicts = 73,
}

impl Kind {
    /// Whether a frame of it costs its size in append credit.
    pub fn costs_credit(self) -> bool {
        matches!(self, Self::Append | Self::AppendAndWait | Self::Relayed | Self::Snapshot)
    }
}

/// The body of one kind of frame.
pub trait Message:
    Archive<Archived: for<'a> CheckBytes<HighValidator<'a, Failure>>>
    + for<'a, 'b> Serialize<HighSerializer<&'a mut Vec<u8>, ArenaHandle<'b>, Failure>>
{
    /// Its kind.
    const KIND: Kind;
}

/// Appends a frame to `out`, which holds only whole frames, and gives its size.
///
/// That size is what an append costs in credit.
pub fn encode<M: Message>(out: &mut Vec<u8>, id: u64, message: &M) -> usize {
    let start = out.len();
    debug_assert_eq!(start % 8, 0, "a body would be misaligned");
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(&(M::KIND as u32).to_le_bytes());
    out.extend_from_slice(&id.to_le_bytes());
    rkyv::api::high::to_bytes_in::<_, Failure>(message, &mut *out)
        .expect("writing plain data to a vector cannot fail");
    let len = out.len() - start - FRAME_HEADER;
    out[start..start + 4].copy_from_slice(&(len as u32).to_le_bytes());
    out.resize(out.len().next_multiple_of(8), 0);
    out.len() - start
}

/// A received frame, whose body has not been validated.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Which message it holds.
    pub kind: Kind,
    /// The request or stream that it belongs to; 0 for the connection itself.
    pub id: u64,
    /// Its size on the wire.
    pub size: usize,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Validates the body as an `M`, and gives it in place.
    pub fn open<M: Message>(&self) -> Result<&'a M::Archived> {
        debug_assert_eq!(self.kind, M::KIND);
        rkyv::access::<M::Archived, Failure>(self.body).map_err(|_| {
            broken(format!("the body of a frame of the kind {:?} is malformed", self.kind))
        })
    }
}

/// Reads a frame's header: its kind, its id and the length of its body.
pub(crate) fn header(bytes: &[u8; FRAME_HEADER], is_peer: bool) -> Result<(Kind, u64, usize)> {
    let fields = u128::from_le_bytes(*bytes);
    let (len, number, id) = (fields as u32 as usize, (fields >> 32) as u32, (fields >> 64) as u64);
    let kind = Kind::from_number(number)
        .ok_or_else(|| broken(format!("a frame has the unknown kind {number}")))?;
    let limit = match kind {
        Kind::Call | Kind::Want | Kind::Credit | Kind::Settle | Kind::Acks | Kind::Cancel => {
            MAX_CONTROL_BODY
        }
        Kind::Upload if is_peer => MAX_CONTROL_BODY + crate::call::PEER_FILE_BYTES,
        Kind::Upload => MAX_CONTROL_BODY + limits::MODULE_BYTES,
        _ => MAX_BODY,
    };
    if len > limit {
        return Err(broken(format!(
            "a frame of the kind {kind:?} claims {len} bytes; the limit is {limit}"
        )));
    }
    Ok((kind, id, len))
}

pub(crate) fn broken(message: String) -> Error {
    Error::new(ErrorKind::Protocol, message)
}
