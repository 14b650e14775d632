//! A client library in a process of its own, which takes calls as lines of JSON.

use std::ops::Range;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::variable;
use crate::harness::Running;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/stock");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Confluent,
    KafkaPython,
    KafkaJs,
}

impl Library {
    pub const ALL: [Self; 3] = [Self::Confluent, Self::KafkaPython, Self::KafkaJs];

    /// A name for its own topic and group.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// `place` is an address and, for SASL over TLS, a token and the authority's file.
    pub fn start(self, place: &[&str]) -> Driver {
        let python = variable("KAFKA_PYTHON");
        let (program, args) = match self {
            Self::Confluent => (&*python, &["-B", "driver.py", "with_confluent"][..]),
            Self::KafkaPython => (&*python, &["-B", "driver.py", "with_kafka_python"][..]),
            Self::KafkaJs => ("node", &["with_kafkajs.cjs"][..]),
        };
        let mut command = Command::new(program);
        command
            .args(args)
            .args(place)
            .current_dir(FOLDER)
            .env("NODE_PATH", variable("KAFKA_NODE_MODULES"));
        Driver {
            process: Running::start(command),
            records: Vec::new(),
            partitions: Vec::new(),
            assigned: Vec::new(),
        }
    }
}

/// Dropping it kills the process.
pub struct Driver {
    process: Running,
    /// What it has consumed, and from which partitions.
    pub records: Vec<Value>,
    pub partitions: Vec<u64>,
    /// The partitions that it holds.
    pub assigned: Vec<u64>,
}

/// Records with `numbers` as their values, on keys of every shard.
pub fn numbered(numbers: Range<u32>) -> Vec<Value> {
    let record = |number: u32| {
        let (key, value) = ((number % 20).to_string(), number.to_string());
        json!({"key": key, "value": value, "headers": [], "timestamp": 1_000_000 + number})
    };
    numbers.map(record).collect()
}

impl Driver {
    /// Starts a call: the name of a method, and its arguments.
    pub fn begin(&mut self, call: Value) {
        self.process.send(&call.to_string());
    }

    /// Waits for the end of the call.
    #[track_caller]
    pub fn end(&mut self) -> Result<Value, String> {
        loop {
            if let Some(outcome) = self.step() {
                return outcome;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, call: Value) -> Value {
        self.begin(call);
        self.end().unwrap_or_else(|error| panic!("{error}\n{}", self.process.stderr()))
    }

    /// Checks that `call` fails, with one of `causes` in its error.
    #[track_caller]
    pub fn fails(&mut self, call: Value, causes: &[&str]) {
        self.begin(call);
        let error = self.end().unwrap_err();
        assert!(
            causes.iter().any(|it| error.contains(it)),
            "expected one of {causes:?} in {error}"
        );
    }

    /// Takes in what its consumer tells until `holds`.
    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            assert_eq!(self.step(), None, "{}", self.process.stderr());
        }
    }

    /// Closes its consumer, which commits and leaves.
    #[track_caller]
    pub fn close(&mut self) {
        self.call(Value::Null);
    }

    /// Consumes the next `count` records of `topic` in `group`, and closes.
    #[track_caller]
    pub fn drain(&mut self, topic: &str, group: &str, count: usize) -> Vec<Value> {
        self.begin(json!(["consume", topic, group, {"earliest": true, "brisk": true}]));
        self.until(|it| it.records.len() == count);
        self.close();
        std::mem::take(&mut self.records)
    }

    /// The lag of `group`, once that has commits in both partitions.
    #[track_caller]
    pub fn lag(&mut self, group: &str) -> Option<u64> {
        let each = serde_json::from_value::<[u64; 2]>(self.call(json!(["lag", group])));
        each.ok().map(|each| each.iter().sum())
    }

    /// Ends it with `kill -9`, and gives all the numbers that it had consumed by then.
    pub fn kill(mut self) -> Vec<u32> {
        self.process.signal(Signal::KILL);
        let rest = self.process.wait().stdout;
        let lines = serde_json::Deserializer::from_slice(&rest).into_iter::<Value>();
        self.records.extend(lines.map_while(Result::ok).filter_map(|it| it.get("record").cloned()));
        self.numbers()
    }

    /// The values that it has consumed, as numbers.
    pub fn numbers(&self) -> Vec<u32> {
        self.records.iter().map(|it| it["value"].as_str().unwrap().parse().unwrap()).collect()
    }

    #[track_caller]
    fn step(&mut self) -> Option<Result<Value, String>> {
        let mut line = self.process.json();
        if let Some(partition) = line["partition"].as_u64() {
            self.partitions.push(partition);
            self.records.push(line["record"].take());
        } else if let Some(assigned) = line.get("assigned") {
            self.assigned = serde_json::from_value(assigned.clone()).unwrap();
        } else {
            return Some(
                line["error"].as_str().map(str::to_owned).map_or(Ok(line["ok"].take()), Err),
            );
        }
        None
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "process {}", self.process.pid())
    }
}
