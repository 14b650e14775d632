//! Strandlog's binary protocol, with no I/O. `docs/protocol.md` gives the rules.
//!
//! A connection opens with a [`Preamble`] each way. After that it carries
//! frames: an id, a [`Kind`] and an rkyv body that is validated once and then
//! read in place. A kind's layout never changes; a new need gets a new kind.

pub mod call;
mod frame;
mod inbox;
pub mod message;
mod preamble;
pub mod tls;

pub use frame::{FRAME_HEADER, Frame, Kind, MAX_BODY, MAX_CONTROL_BODY, Message, encode};
pub use inbox::Inbox;
pub use preamble::{PROTOCOL, Preamble};
