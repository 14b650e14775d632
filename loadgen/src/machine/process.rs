//! A child process that does not outlive its owner.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use strandlog_model::{Error, ErrorKind, Result};

/// Where a process's user and system times are among the fields of its `stat` that follow its name.
const OWN_TICKS: usize = 11;
/// The same, for the children that it has waited for.
const CHILDREN_TICKS: usize = 13;

/// A running server. Dropping it kills it, as `kill -9` does.
#[derive(Debug)]
pub struct Process(Child);

/// A process that does not run. Dropping this lets it go on.
#[derive(Debug)]
pub struct Suspended<'a>(&'a Process);

impl Drop for Suspended<'_> {
    fn drop(&mut self) {
        // It fails only if the process is gone, which its next request shows.
        _ = kill_process(Pid::from_child(&self.0.0), Signal::CONT);
    }
}

impl Process {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        let program = command.get_program().display();
        child.map(Self).map_err(|error| Error::io(format!("start {program}"), &error))
    }

    /// Starts `command`, and waits for its line `… ready on ADDR`. Gives the address too.
    pub fn start_listening(command: &mut Command) -> Result<(Self, String)> {
        let mut process = Self::start(command.stdout(Stdio::piped()))?;
        let stdout = process.0.stdout.as_mut().expect("stdout is piped");
        let address = BufReader::new(stdout)
            .lines()
            .map_while(Result::ok)
            .find_map(|line| Some(line.split_once(" ready on ")?.1.to_owned()))
            .ok_or_else(|| Error::new(ErrorKind::Failed, "the server ended before it was ready"))?;
        Ok((process, address))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The CPU time that all its threads have used, to the kernel's clock tick.
    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(&self.id().to_string(), OWN_TICKS)
    }

    /// Stops it from running until the guard is dropped.
    pub fn suspend(&self) -> Result<Suspended<'_>> {
        kill_process(Pid::from_child(&self.0), Signal::STOP)
            .map_err(|errno| Error::io("suspend a server", &errno.into()))?;
        Ok(Suspended(self))
    }

    /// How it ended, if it has.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// Asks it to stop, and waits until it has.
    pub fn stop(&mut self) -> Result<()> {
        let asked = kill_process(Pid::from_child(&self.0), Signal::TERM).map_err(Into::into);
        match asked.and_then(|()| self.0.wait()) {
            Ok(status) if status.success() => Ok(()),
            Ok(_) => Err(Error::new(ErrorKind::Failed, "it did not stop cleanly")),
            Err(error) => Err(Error::io("stop a server", &error)),
        }
    }

    /// Kills it, and waits until its files and ports are free.
    pub fn kill(&mut self) {
        // Either call fails only if the process is already gone.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The CPU time of the children of this process that have ended, to the kernel's clock tick.
pub fn children_cpu_time() -> Result<Duration> {
    cpu_time("self", CHILDREN_TICKS)
}

fn cpu_time(process: &str, first_field: usize) -> Result<Duration> {
    let path = format!("/proc/{process}/stat");
    let stat = fs::read_to_string(&path).map_err(|e| Error::io(format!("read {path}"), &e))?;
    // The program's name may hold spaces, so fields count from its closing bracket.
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 = fields.skip(first_field).take(2).filter_map(|f| f.parse::<u64>().ok()).sum();
    Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}
