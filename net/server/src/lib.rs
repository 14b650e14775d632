//! Strandlog's cores and connections.
