//! Compares Strandlog with its peers and with the hardware. The scripts beside
//! this crate build it, and are the way to run it.

mod compare;
mod judged;
mod markdown;
mod paired;
mod results;
mod rounds;
mod spread;
mod strandlog;
mod stuck_keys;
mod svg;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Measure Strandlog beside NATS JetStream, Valkey and the hardware
    Compare(compare::Args),
    /// Run the workloads with stuck keys, and chart their cost against their backlog
    StuckKeys(stuck_keys::Args),
    /// Run the workloads of the object tier, a system of record, tenants and extensions
    Paired(paired::Args),
    /// Be the floor's server
    #[command(hide = true)]
    Floor(compare::floor::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Compare(args) => compare::run(&args),
        Command::StuckKeys(args) => stuck_keys::run(&args),
        Command::Paired(args) => paired::run(&args),
        Command::Floor(args) => compare::floor::serve(&args),
    }
}
