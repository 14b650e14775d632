//! Every round of every workload, as a command gathers, saves and merges them.
//!
//! A round runs each workload once, so that a slow spell of the machine falls on one round of
//! a few workloads, and not on all rounds of one.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::results::{Machine, Results, load};

/// The flags that say how often to measure, at what size, and where the results are.
#[derive(clap::Args)]
pub struct Plan {
    /// How often to run each workload
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divide each workload's size by this, for a trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    pub shrink: u64,
    /// Start from these saved JSON files. A workload in a later one, or in --workloads,
    /// replaces that in an earlier one
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    #[command(flatten)]
    results: Results,
}

/// All that one run found, or several. `Round` is what one round of one workload gives.
#[derive(Deserialize)]
pub struct Findings<Round> {
    /// Each workload at most once.
    pub workloads: Vec<Rounds<Round>>,
}

/// One workload's rounds, all from one run.
#[derive(Serialize, Deserialize)]
pub struct Rounds<Round> {
    /// Its name.
    pub workload: String,
    /// Where and when they ran.
    pub machine: Machine,
    /// The rounds that finished.
    pub rounds: Vec<Round>,
    /// How many broke off, and so have no figures.
    pub failures: u32,
}

impl Plan {
    /// Has `measure` run the `chosen` of `all` workloads in each round, and `save` write all that
    /// is known after each. Prints the last text that `save` gave.
    pub fn run<Workload: Copy + PartialEq, Round: DeserializeOwned>(
        &self,
        (all, chosen): (&[Workload], &[Workload]),
        name: fn(Workload) -> &'static str,
        mut measure: impl FnMut(Workload, u32) -> Result<Round>,
        save: fn(&Findings<Round>, &Results) -> Result<String>,
    ) -> Result<()> {
        let order: Vec<&str> = all.iter().copied().map(name).collect();
        let mut findings = Findings { workloads: Vec::new() };
        for path in &self.from {
            findings.merge(load::<Findings<Round>>(path)?.workloads, &order);
        }
        let chosen = if chosen.is_empty() && self.from.is_empty() { all } else { chosen };
        for round in 1..=self.rounds {
            for &workload in all.iter().filter(|workload| chosen.contains(workload)) {
                let (start, name) = (Instant::now(), name(workload));
                if round == 1 {
                    let (workload, machine) = (name.to_owned(), Machine::this()?);
                    let fresh = Rounds { workload, machine, rounds: Vec::new(), failures: 0 };
                    findings.merge([fresh], &order);
                }
                let so_far = findings.workloads.iter_mut().find(|it| it.workload == name);
                let so_far = so_far.expect("the first round added it");
                match measure(workload, round) {
                    Ok(figures) => so_far.rounds.push(figures),
                    // One failure should not cost the figures of the others, which take minutes.
                    Err(error) => {
                        eprintln!("{error:#}");
                        so_far.failures += 1;
                    }
                }
                let seconds = start.elapsed().as_secs();
                eprintln!("round {round} of {}, {name}: {seconds} s", self.rounds);
                save(&findings, &self.results)?;
            }
        }
        print!("{}", save(&findings, &self.results)?);
        eprintln!("the results are in {}", self.results);
        let failed = findings.failed();
        ensure!(failed.is_empty(), "these workloads failed: {}", failed.join(", "));
        Ok(())
    }
}

impl<Round> Findings<Round> {
    /// Takes in `later`. Its workloads replace those of the same name, whose rounds
    /// may be of another build or size and so must not share a median with its own.
    fn merge(&mut self, later: impl IntoIterator<Item = Rounds<Round>>, order: &[&str]) {
        for rounds in later {
            self.workloads.retain(|earlier| earlier.workload != rounds.workload);
            self.workloads.push(rounds);
        }
        self.workloads.sort_by_key(|it| order.iter().position(|&name| name == it.workload));
    }

    /// How a report opens: the machine, and what its figures are.
    pub fn preface(&self) -> String {
        let machines = Machine::describe(self.workloads.iter().map(|rounds| &rounds.machine));
        format!(
            "{machines} Each figure is the median of the rounds, with the lowest and the highest \
             where they differ, and is judged on the median."
        )
    }

    /// How a report ends, if a round broke off.
    pub fn postscript(&self) -> Option<String> {
        let failed = self.failed();
        (!failed.is_empty()).then(|| format!("**Failed:** {}.\n", failed.join(", ")))
    }

    fn failed(&self) -> Vec<&str> {
        let failed = self.workloads.iter().filter(|rounds| rounds.failures > 0);
        failed.map(|rounds| rounds.workload.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::path::Path;

    use anyhow::bail;
    use clap::Parser;
    use strandlog_loadgen::machine::Scratch;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        plan: Plan,
    }

    /// Runs two rounds of the `chosen` of `a`, `b` and `c`, saving to `out`.
    fn run(
        out: &Path,
        from: Option<&Path>,
        chosen: &[&'static str],
        measure: impl FnMut(&'static str, u32) -> Result<u32>,
    ) -> Result<()> {
        let mut words =
            vec!["test".as_ref(), "--rounds=2".as_ref(), "--out".as_ref(), out.as_ref()];
        words.extend(from.into_iter().flat_map(|path| [OsStr::new("--from"), path.as_ref()]));
        let save = |findings: &Findings<u32>, results: &Results| {
            let json = serde_json::json!({ "workloads": findings.workloads });
            results.save("saved.json", &json.to_string()).map(|()| String::new())
        };
        Flags::parse_from(words).plan.run((&["a", "b", "c"], chosen), |name| name, measure, save)
    }

    fn saved(path: &Path) -> String {
        let workloads = load::<Findings<u32>>(path).unwrap().workloads;
        workloads.iter().map(|it| format!("{}{:?}", it.workload, it.rounds)).collect()
    }

    #[test]
    fn each_round_is_saved_at_once_and_a_later_run_replaces_only_its_own_workloads() {
        let out = Scratch::inside(&std::env::temp_dir()).unwrap();
        let (out, file) = (out.path(), out.path().join("saved.json"));
        let first = run(out, None, &["c", "b"], |name, round| match (name, round) {
            ("b", 2) => {
                assert_eq!(saved(&file), "b[1]c[1]");
                bail!("a record was lost")
            }
            _ => Ok(round),
        });
        assert_eq!(first.unwrap_err().to_string(), "these workloads failed: b");
        assert_eq!(saved(&file), "b[1]c[1, 2]");

        run(out, Some(&file), &["a", "b"], |_, round| Ok(10 * round)).unwrap();
        run(out, Some(&file), &[], |_, _| bail!("nothing was to run")).unwrap();
        assert_eq!(saved(&file), "a[10, 20]b[10, 20]c[1, 2]");
    }
}
