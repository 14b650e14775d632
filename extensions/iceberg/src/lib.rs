//! Apache Iceberg tables for Strandlog, as a sink.
