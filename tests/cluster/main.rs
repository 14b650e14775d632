//! Clusters of the real binary, on a real etcd. `ETCD_SERVER` and `MINIO_SERVER` name the services.

#![cfg(feature = "cluster")]

mod accepted_loss;
mod assembly;
pub mod fleet;
#[path = "../harness/mod.rs"]
pub mod harness;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod placement;
mod secured_etcd;
mod tables;
