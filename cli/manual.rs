//! Completions and man pages, which are made from the definitions of the commands.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use strandlog_model::Error;

use crate::args::Cli;
use crate::exit::Done;
use crate::output::Out;

/// Prints the script for `shell`.
pub fn completions(shell: Shell) -> Done {
    let mut out = Out::open()?;
    clap_complete::generate(shell, &mut Cli::command(), "strandlog", &mut out.buffer);
    out.flush()
}

/// Writes `strandlog.1`, and a page for each command, into `directory`.
pub fn man_pages(directory: &Path) -> Done {
    let written = std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory));
    Ok(written.map_err(|error| Error::io(format_args!("write {}", directory.display()), &error))?)
}
