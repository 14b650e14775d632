//! Runs `strandlog bench`, so that every figure is one that a user can get from it too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// The build under test, and the disk that it is tested on.
#[derive(clap::Args)]
pub struct Strandlog {
    /// The `strandlog` binary to measure
    #[arg(long, env = "BENCH_BINARY", value_name = "FILE")]
    binary: PathBuf,
    /// Keep the servers' data under this directory while they run
    #[arg(long, env = "BENCH_DIR")]
    pub dir: PathBuf,
}

impl Strandlog {
    /// Runs a workload on a server of its own under `dir`, and gives its report.
    pub fn bench<Report: DeserializeOwned>(
        &self,
        workload: &str,
        dir: &Path,
        flags: &[OsString],
    ) -> Result<Report> {
        let output = Command::new(&self.binary)
            .args(["bench", workload, "--json", "--dir"])
            .arg(dir)
            .args(flags)
            .env_remove("STRANDLOG_SERVER")
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {}", self.binary.display()))?;
        ensure!(output.status.success(), "strandlog bench {workload} failed: {}", output.status);
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("cannot read the report of {workload}"))
    }
}
