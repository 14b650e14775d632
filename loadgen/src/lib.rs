//! Strandlog's benchmark workloads.
