//! Feeds the sinks of a Strandlog server through its client.
