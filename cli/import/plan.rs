//! What the flags ask of each row: its key, id and event time.

use jiff::tz::TimeZone;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, check_key};

use super::args::{Args, Shape};
use super::template::{Template, field_index};
use crate::notation::DateOrder;
use crate::notation::time::{TimeFormat, TimeReader};

/// The checked flags of one import.
pub struct Plan {
    /// Without it, rows are whole records.
    pub key: Option<Template>,
    /// The template of `--id`.
    pub id: Option<Template>,
    /// Every field that a flag names. A row must have them all.
    pub fields: Vec<String>,
    /// What the user said about the files.
    pub shape: Shape,
    event_time: Option<usize>,
    time_format: Option<TimeFormat>,
    date_order: Option<DateOrder>,
    zone: TimeZone,
}

impl Plan {
    /// Checks all that can be checked without a file.
    pub fn new(args: &Args, zone: &TimeZone) -> Result<Self> {
        let mut fields = Vec::new();
        let mut template = |flag: &str, text: &Option<String>| {
            let parsed = text.as_deref().map(|text| Template::parse(text, &mut fields));
            parsed.transpose().map_err(|error| error.at(flag))
        };
        let (key, id) = (template("--key", &args.key)?, template("--id", &args.id)?);
        if let Some(key) = &key {
            let mut example = Vec::new();
            key.fill(&mut example, "…", 1, |_| "…");
            check_key(&example).map_err(|error| error.at("--key"))?;
        }
        if id.as_ref().is_some_and(Template::is_constant) {
            return Err(Error::bad_input(
                "--id is the same for every row, so each key would keep only its first; \
                 put a field in braces, or use --id '{_file}:{_line}'",
            ));
        }
        let event_time = args.event_time.as_deref().map(|name| {
            let bare = name.strip_prefix('{').and_then(|name| name.strip_suffix('}'));
            field_index(&mut fields, bare.unwrap_or(name))
        });
        let (shape, time_format) = (args.shape.clone(), args.time_format.clone());
        let (date_order, zone) = (args.date_order, zone.clone());
        Ok(Self { key, id, fields, shape, event_time, time_format, date_order, zone })
    }

    /// A reader for the event times.
    pub fn times(&self) -> TimeReader {
        let mut times = TimeReader::new(self.zone.clone(), self.time_format.clone());
        times.order = self.date_order;
        times
    }
}

/// Applies a plan to the rows of one file, in buffers that it reuses.
pub struct Labeller<'a> {
    plan: &'a Plan,
    file: &'a str,
    times: TimeReader,
    key: Vec<u8>,
    id: Vec<u8>,
}

impl<'a> Labeller<'a> {
    /// `file` is the text of `{_file}`.
    pub fn new(plan: &'a Plan, file: &'a str) -> Self {
        Self { plan, file, times: plan.times(), key: Vec::new(), id: Vec::new() }
    }

    /// Completes `body` and checks it. `field` gives the text of each of the plan's fields.
    #[inline]
    pub fn label<'b>(
        &'b mut self,
        mut body: Body<'b>,
        line: u64,
        field: impl Fn(usize) -> &'b str,
    ) -> Result<Body<'b>> {
        let plan = self.plan;
        if let Some(empty) = (0..plan.fields.len()).find(|&index| field(index).is_empty()) {
            return Err(Error::bad_input(format!("the field {:?} is empty", plan.fields[empty])));
        }
        if let Some(template) = &plan.key {
            template.fill(&mut self.key, self.file, line, &field);
            body.key = &self.key;
        }
        if let Some(template) = &plan.id {
            template.fill(&mut self.id, self.file, line, &field);
            body.id = Some(&self.id);
        }
        if let Some(index) = plan.event_time {
            body.event_time = Some(self.times.read(field(index))?);
        }
        body.check().map(|()| body)
    }
}
