//! Where results are kept, and the machine that they came from.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// The directory that takes a run's files.
#[derive(clap::Args)]
pub struct Results {
    /// Write the results to this directory
    #[arg(long, env = "BENCH_OUT", value_name = "DIR")]
    out: PathBuf,
}

impl Results {
    /// Writes the file called `name`.
    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        let path = self.out.join(name);
        fs::create_dir_all(&self.out)
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
        Ok(())
    }
}

/// Where and when figures were taken.
#[derive(Serialize, Deserialize)]
pub struct Machine {
    processor: String,
    cores: usize,
    kernel: String,
    date: String,
}

impl Machine {
    /// This one, today.
    pub fn this() -> Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        Ok(Self {
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned(),
            cores: cpus.lines().filter(|line| line.starts_with("processor")).count(),
            kernel: kernel.split(['-', '+', '\n']).next().unwrap_or_default().to_owned(),
            date: jiff::Timestamp::now().strftime("%F").to_string(),
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, cores, kernel, date } = self;
        write!(f, "Measured on {date} with {cores} cores of {processor}, under Linux {kernel}.")
    }
}
