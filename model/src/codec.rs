//! The point at which code of others changes how blocks are stored.
