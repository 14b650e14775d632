//! Runs the real engine on a simulated disk and clock, under faults, against a model.
//!
//! One seed fixes the [`plan`], the order in which tasks run, and every fault. A [`run`]
//! is a series of lives of one [`server`]. The [`actors`] use it and the [`weather`] upsets
//! it, and all that it answers is checked against the [`model`]. Between two lives
//! there may be an [`inspection`], or a [`disaster`].
//!
//! A new feature adds an actor to [`actors::cast`], its promises to the model, its faults to
//! [`host::Fault`] or the weather, and what it must reach to [`REACHED`].

#![expect(rustdoc::private_intra_doc_links, reason = "this is a map for those who change it")]

mod actors;
mod disaster;
mod failover;
pub mod host;
mod inspection;
mod model;
mod plan;
mod rot;
mod run;
mod server;
mod weather;
mod world;

pub use run::{REACHED, run};
