//! Every round of every workload, as it is saved and merged.

use serde::{Deserialize, Serialize};
use strandlog_loadgen::Stuck;
use strandlog_loadgen::report::Growth;

use crate::results::Machine;

/// All that one run found, or several.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// In the order of [`Stuck::ALL`], each at most once.
    pub workloads: Vec<Rounds>,
}

/// One workload's rounds, all from one run.
#[derive(Serialize, Deserialize)]
pub struct Rounds {
    /// Its name.
    pub workload: String,
    /// Where and when they ran.
    pub machine: Machine,
    /// The rounds that finished.
    pub rounds: Vec<Growth>,
    /// How many broke off, and so have no figures.
    pub failures: u32,
}

impl Findings {
    /// Takes in `later`. Its workloads replace those of the same name, whose rounds
    /// may be of another build or size and so must not share a median with its own.
    pub fn merge(&mut self, later: impl IntoIterator<Item = Rounds>) {
        for rounds in later {
            self.workloads.retain(|earlier| earlier.workload != rounds.workload);
            self.workloads.push(rounds);
        }
        self.workloads.sort_by_key(|rounds| {
            Stuck::ALL.iter().position(|workload| workload.name() == rounds.workload)
        });
    }

    /// The rounds of `workload`, if it has any.
    pub fn of(&mut self, workload: Stuck) -> Option<&mut Rounds> {
        self.workloads.iter_mut().find(|rounds| rounds.workload == workload.name())
    }

    /// The workloads of which a round broke off.
    pub fn failed(&self) -> Vec<&str> {
        let failed = self.workloads.iter().filter(|rounds| rounds.failures > 0);
        failed.map(|rounds| rounds.workload.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_run_replaces_only_its_own_workloads() {
        let rounds = |(workload, failures): (&str, u32)| Rounds {
            workload: workload.into(),
            machine: Machine::this().unwrap(),
            rounds: Vec::new(),
            failures,
        };
        let mut findings = Findings::default();
        findings.merge([("wide", 1), ("poison", 1)].map(rounds));
        findings.merge([("poison", 0), ("one-hole", 0)].map(rounds));
        let names: Vec<_> = findings.workloads.iter().map(|rounds| &rounds.workload).collect();
        assert_eq!(names, ["one-hole", "poison", "wide"]);
        assert_eq!(findings.failed(), ["wide"]);
    }
}
