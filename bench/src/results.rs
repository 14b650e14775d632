//! Where results are kept, and the machine that they came from.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The directory that takes a run's files.
#[derive(clap::Args)]
pub struct Results {
    /// Write the results to this directory
    #[arg(long, env = "BENCH_OUT", value_name = "DIR")]
    out: PathBuf,
}

impl Results {
    /// Replaces the file called `name` in one step, so that an interrupt leaves it whole.
    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        let (path, draft) = (self.out.join(name), self.out.join(format!("{name}.new")));
        fs::create_dir_all(&self.out)
            .and_then(|()| fs::write(&draft, text))
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.out.display().fmt(f)
    }
}

/// Reads the JSON that an earlier run saved.
pub fn load<Saved: DeserializeOwned>(path: &Path) -> Result<Saved> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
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
    /// A sentence for each of `machines` that differs from those before it.
    pub fn describe<'a>(machines: impl Iterator<Item = &'a Self>) -> String {
        let mut sentences = Vec::new();
        for sentence in machines.map(Self::to_string) {
            if !sentences.contains(&sentence) {
                sentences.push(sentence);
            }
        }
        sentences.join(" ")
    }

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
