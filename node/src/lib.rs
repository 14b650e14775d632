//! Puts a Strandlog server together, for the command line and for embedding.
