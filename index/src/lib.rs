//! Strandlog's LSM key index.
