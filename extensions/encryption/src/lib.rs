//! Encryption at rest for Strandlog, as a block codec.
