//! The point at which code of others copies records to somewhere else.
