//! The `strandlog` command: arguments, output and file import, over the client and the node.

mod append;
mod args;
mod bench;
mod cluster;
mod consume;
mod delete;
mod doctor;
mod encryption;
mod exit;
mod extension;
mod flush;
mod group;
mod import;
mod keys;
mod manual;
mod output;
mod read;
mod schema;
mod serve;
mod signal;
mod snapshot;
mod stats;
mod table;
mod tenant;
mod token;
mod top;
mod topic;
mod value;
mod verify;
mod wait;

use std::process::ExitCode;

use clap::Parser;
use strandlog_model::Error;
use strandlog_text::{json, notation};
use tokio::runtime::Builder;

use crate::args::{Cli, Command};
use crate::exit::Done;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    exit::code(match command {
        Command::Serve(args) => run_on(&mut Builder::new_current_thread(), serve::run(*args)),
        Command::Append(args) => run(append::run(args, &global)),
        Command::Import(args) => run(import::run(args, &global)),
        Command::Snapshot(args) => run(snapshot::run(args, &global)),
        Command::Delete(args) => run(delete::run(args, &global)),
        Command::Read(args) => run(read::run(args, &global)),
        Command::Keys(args) => run(keys::run(args, &global)),
        Command::Group(command) => run(group::run(command, &global)),
        Command::Consume(args) => run(consume::run(args, &global)),
        Command::Topic(command) => run(topic::run(command, &global)),
        Command::Schema(command) => run(schema::run(command, &global)),
        Command::Extension(command) => run(extension::run(command, &global)),
        Command::Table(command) => run(table::run(command, &global)),
        Command::Tenant(command) => run(tenant::run(command, &global)),
        Command::Token(command) => run(token::run(command, &global)),
        Command::Cluster(command) => run(cluster::run(command, &global)),
        Command::Top(args) => run(top::run(args, &global)),
        Command::Doctor(args) => doctor::run(&args, global.json),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { directory } => manual::man_pages(&directory),
        Command::Flush => run(flush::run(&global)),
        Command::Stats(args) => run(stats::run(args, &global)),
        Command::Verify(args) => verify::run(args, global.json),
        Command::Encryption(command) => encryption::run(command, global.json),
        Command::Bench(args) => bench::run(args, &global).map_err(Into::into),
    })
}

/// Runs a client's command on this thread, which may block on files and pipes.
/// The connections have a thread of their own, so they stay alive meanwhile.
fn run(command: impl Future<Output = Done>) -> Done {
    run_on(Builder::new_multi_thread().worker_threads(1), command)
}

fn run_on(builder: &mut Builder, command: impl Future<Output = Done>) -> Done {
    let runtime = builder.enable_all().build().map_err(|error| Error::io("start", &error))?;
    let done = runtime.block_on(command);
    // A write to a pipe that nobody reads must not hold up the exit.
    runtime.shutdown_background();
    done
}
