//! Makes a value fit a topic's schema before it is sent: JSON is checked, or encoded.

use std::sync::Arc;

use serde::de::IgnoredAny;
use strandlog_client::{Client, NewRecord};
use strandlog_model::record::{Body, put_header};
use strandlog_model::{Error, ErrorKind, Key, Result, SchemaFormat};
use strandlog_schema::{Judge, Schema, VERSION_HEADER, Versions};

use super::Written;

/// What a topic asks of its values.
pub struct Demand {
    /// The name of its schema.
    pub schema: String,
    /// Whether a hook may change a value before the schema sees it.
    pub has_hook: bool,
}

impl Demand {
    /// `None` also if the topic cannot be seen. Then an append will say why.
    pub async fn of(client: &Client, topic: &str) -> Result<Option<Self>> {
        match client.topic(topic).await.map(|topic| topic.settings) {
            Ok(settings) => {
                let has_hook = settings.on_append.is_some();
                Ok(settings.schema.map(|schema| Self { schema, has_hook }))
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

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
    /// Fetches and compiles the schema `name`.
    pub async fn fetch(client: &Client, name: &str) -> Result<Self> {
        let (newest, mut all) = (client.schema(name, None).await?, Vec::new());
        for version in (1..newest.info.version).filter(|_| newest.info.format != SchemaFormat::Json)
        {
            all.push(client.schema(name, Some(version)).await?);
        }
        all.push(newest);
        let compiled = all.iter().map(|it| Schema::compile(&it.source).map(Arc::new));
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

/// Also JSON with a slip in it, which might else pass for the bytes of quite another value.
fn looks_like_json(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| {
        text.starts_with(['{', '[', '\u{feff}']) || serde_json::from_str::<IgnoredAny>(text).is_ok()
    })
}

/// Gives `record`, which has `headers`, its value: encoded, if it is JSON for a binary schema.
pub async fn encode_for<'a>(
    client: &Client,
    key: &Key,
    record: NewRecord<'a>,
    headers: &[(String, String)],
    value: Vec<u8>,
    written: Written,
) -> Result<NewRecord<'a>> {
    if !matches!(written, Written::Bytes)
        && looks_like_json(&value)
        && let Some(demand) = Demand::of(client, key.topic()).await?
        && client.schema(&demand.schema, None).await?.info.format != SchemaFormat::Json
    {
        let (mut fitter, mut list) = (Fitter::fetch(client, &demand.schema).await?, Vec::new());
        headers
            .iter()
            .for_each(|(name, value)| put_header(&mut list, name, Some(value.as_bytes())));
        let json = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
        let body = Body {
            key: key.as_str().as_bytes(),
            headers: &list,
            value: Some(json),
            ..Body::default()
        };
        match fitter.fit(body, written) {
            Ok(body) => {
                let added = body.headers().skip(headers.len());
                let record = added.fold(record, |record, (name, value)| {
                    record.header(name, value.unwrap_or_default())
                });
                return Ok(record.value(body.value.unwrap_or_default().to_vec()));
            }
            Err(error) if !demand.has_hook => return Err(error),
            Err(_) => {}
        }
    }
    Ok(record.value(value))
}
