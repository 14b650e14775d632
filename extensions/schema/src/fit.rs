//! Makes a value fit a topic's schema before it is sent: JSON is checked, or encoded.

use std::sync::Arc;

use strandlog_model::record::{Body, put_header};
use strandlog_model::translation::{self, Printer, Translator, Written, looks_like_json};
use strandlog_model::{Error, Result, SchemaSource};

use crate::{Judge, Schema, VERSION_HEADER, Versions};

/// One schema, as a producer needs it.
pub struct Fitter {
    name: String,
    /// All versions of a binary schema, and the newest of a JSON Schema.
    versions: Vec<Arc<Schema>>,
    judge: Judge,
    value: Vec<u8>,
    headers: Vec<u8>,
}

impl Fitter {
    /// Compiles at least one version of the schema `name`, oldest first.
    pub fn compile(name: &str, versions: &[SchemaSource]) -> Result<Self> {
        if versions.is_empty() {
            return Err(Error::bad_input("the schema has no version"));
        }
        let compiled = versions.iter().map(|source| Schema::compile(source).map(Arc::new));
        Ok(Self::new(name, compiled.collect::<Result<_>>()?))
    }

    /// Takes at least one version, oldest first.
    pub fn new(name: &str, versions: Vec<Arc<Schema>>) -> Self {
        let judge = Versions::new((1..).zip(versions.iter().cloned()).collect()).judge();
        Self { name: name.into(), versions, judge, value: Vec::new(), headers: Vec::new() }
    }

    /// The version that new values are written under.
    pub fn newest(&self) -> &Arc<Schema> {
        &self.versions[self.versions.len() - 1]
    }

    /// `body` as the server will take it, or the reason why it would not.
    pub fn fit<'a>(&'a mut self, body: Body<'a>, written: Written) -> Result<Body<'a>> {
        let Some(value) = body.value else { return Ok(body) };
        let is_json = match written {
            Written::Bytes => false,
            Written::Json => true,
            Written::Text(_) => self.newest().is_binary() && looks_like_json(value),
        };
        let declared = self.judge.declared(&body)?;
        if !(is_json && self.newest().is_binary()) {
            let checked = match declared {
                None if self.newest().is_binary() => self.judge.place_of(value).map(drop),
                _ => declared.map_or(self.newest(), |place| &self.versions[place]).check(value),
            };
            return checked.map(|()| body).map_err(|error| self.refusal(error));
        }
        let place = self.encode(value, declared, written).map_err(|error| self.refusal(error))?;
        let mut headers = body.headers;
        if declared.is_none() && self.judge.place_of(&self.value).is_err() {
            self.versions[place].check(&self.value).map_err(|error| self.refusal(error))?;
            // It fits, so it must be that another version reads it too.
            headers.clone_into(&mut self.headers);
            put_header(&mut self.headers, VERSION_HEADER, Some((place + 1).to_string().as_bytes()));
            headers = &self.headers;
        }
        let body = Body { value: Some(&self.value), headers, ..body };
        body.check().map(|()| body)
    }

    /// Returns the place of the version that it took. A copy keeps its own, if that fits.
    fn encode(&mut self, json: &[u8], declared: Option<usize>, written: Written) -> Result<usize> {
        if let (None, Written::Text(Some(version @ 1..))) = (declared, written)
            && let Some(own) = self.versions.get(version as usize - 1)
            && own.encode(json, &mut self.value).is_ok()
        {
            return Ok(version as usize - 1);
        }
        let place = declared.unwrap_or(self.versions.len() - 1);
        self.versions[place].encode(json, &mut self.value).map(|()| place)
    }

    fn refusal(&self, error: Error) -> Error {
        error.at(format_args!("the value does not fit the schema {:?}", self.name))
    }
}

impl translation::Fitter for Fitter {
    fn fit<'a>(&'a mut self, body: Body<'a>, written: Written) -> Result<Body<'a>> {
        Fitter::fit(self, body, written)
    }

    fn fork(&self) -> Box<dyn translation::Fitter> {
        Box::new(Self::new(&self.name, self.versions.clone()))
    }
}

impl Printer for Schema {
    fn to_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Schema::to_json(self, value, out)
    }
}

/// The three languages, for those who know schemas only by the model's traits.
pub struct Languages;

impl Translator for Languages {
    fn printer(&self, source: &SchemaSource) -> Result<Arc<dyn Printer>> {
        Ok(Arc::new(Schema::compile(source)?))
    }

    fn fitter(&self, name: &str, all: &[SchemaSource]) -> Result<Box<dyn translation::Fitter>> {
        Ok(Box::new(Fitter::compile(name, all)?))
    }
}
