//! Encryption at rest for Strandlog, as a block codec. `docs/encryption.md` says what it covers.
//!
//! ```
//! use strandlog_encryption::{Encryption, Key};
//! use strandlog_model::codec::Coding;
//!
//! let (former, present) = (Key::new(&[1; 32]), Key::new(&[2; 32]));
//! let coding = Coding::new(Encryption::new(present, [former]));
//! ```

mod cipher;
mod key;
pub mod key_file;

pub use cipher::Encryption;
pub use key::Key;
