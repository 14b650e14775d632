//! Strandlog's Kafka gateway.
