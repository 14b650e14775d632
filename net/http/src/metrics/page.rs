//! Prometheus's text format.

use std::fmt::{Display, Write};

/// What a family's numbers are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// Families, each with its samples.
#[derive(Default)]
pub(super) struct Page {
    pub text: String,
    family: String,
}

impl Page {
    /// Begins the family `name`. A counter's gets `_total`.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let (ending, kind) = match kind {
            Kind::Counter => ("_total", "counter"),
            Kind::Gauge => ("", "gauge"),
            Kind::Histogram => ("", "histogram"),
        };
        let family = format!("strandlog_{name}{ending}");
        if self.family != family {
            _ = write!(self.text, "# HELP {family} {help}\n# TYPE {family} {kind}\n");
            self.family = family;
        }
    }

    /// Adds a sample to that family, with `suffix` after its name.
    pub fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        _ = write!(self.text, "{}{suffix}", self.family);
        for (place, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = write!(self.text, "{}{name}=\"{text}\"", if place == 0 { '{' } else { ',' });
        }
        _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
