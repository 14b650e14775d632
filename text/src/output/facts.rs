//! Named values about one thing, which are listed once and printed in either form.

use serde::{Serialize, Serializer};
use serde_json::Value;

/// Names and values, in the order in which they are printed.
#[derive(Default)]
pub struct Facts(Vec<(String, Value)>);

impl Facts {
    /// The same, and one more.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.push((name.to_owned(), value.into()));
        self
    }

    /// Each name with its value.
    pub fn each(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl Serialize for Facts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.each())
    }
}
