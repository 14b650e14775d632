//! Clusters of the real binary, on a real etcd. `ETCD_SERVER` and `MINIO_SERVER` name the services.

#![cfg(feature = "cluster")]

pub mod fleet;
#[path = "../harness/mod.rs"]
pub mod harness;

mod accepted_loss;
mod assembly;
mod bench;
mod carrying_on;
mod commands;
mod dialling;
mod example;
mod faults;
mod history;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod moves;
mod no_etcd;
mod placement;
mod secured_etcd;
mod serving;
mod tables;
mod upgrade;
