//! Finds what a topic asks of its values, so that JSON is checked or encoded before it is sent.

use strandlog_client::{Client, NewRecord};
use strandlog_model::record::{Body, put_header};
use strandlog_model::sync::lock;
use strandlog_model::translation::{Fitter, Written, looks_like_json};
use strandlog_model::{ErrorKind, Result, SchemaFormat, SchemaSource, SchemaVersion, topic_of};

use super::{Schemas, keep};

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

/// All versions up to `newest` of a binary schema, and only that one of a JSON Schema.
pub async fn sources(client: &Client, newest: SchemaVersion) -> Result<Vec<SchemaSource>> {
    let mut all = Vec::new();
    if newest.info.format != SchemaFormat::Json {
        for version in 1..newest.info.version {
            all.push(client.schema(&newest.info.name, Some(version)).await?.source);
        }
    }
    all.push(newest.source);
    Ok(all)
}

/// Fits the values of one topic.
pub struct Fitting {
    fitter: Box<dyn Fitter>,
    has_hook: bool,
}

impl Fitting {
    /// What does not fit is left to the server, if a hook there may yet make it fit.
    pub fn fit<'a>(&'a mut self, body: Body<'a>, written: Written) -> Result<Body<'a>> {
        let fitted = self.fitter.fit(body, written);
        if self.has_hook { fitted.or(Ok(body)) } else { fitted }
    }
}

impl Schemas {
    /// What fits values to the schema that `topic` has now, if it has one.
    pub async fn fitting(&self, client: &Client, topic: &str) -> Result<Option<Fitting>> {
        self.find(client, topic, |_| true).await
    }

    async fn find(
        &self,
        client: &Client,
        topic: &str,
        matters: fn(SchemaFormat) -> bool,
    ) -> Result<Option<Fitting>> {
        if self.translator.is_none() {
            return Ok(None);
        }
        let Some(Demand { schema, has_hook }) = Demand::of(client, topic).await? else {
            return Ok(None);
        };
        let newest = client.schema(&schema, None).await?;
        if !matters(newest.info.format) {
            return Ok(None);
        }
        let id = newest.info.id;
        if let Some(kept) = lock(&self.fitters).get(&id) {
            return Ok(Some(Fitting { fitter: kept.fork(), has_hook }));
        }
        let sources = sources(client, newest).await?;
        let fitter = self.compile(move |translator| translator.fitter(&schema, &sources)).await?;
        keep(&self.fitters, id, fitter.fork());
        Ok(Some(Fitting { fitter, has_hook }))
    }

    /// Gives `record`, which has `headers`, its value: encoded, if it is JSON for a binary schema.
    pub async fn encode_for<'a>(
        &self,
        client: &Client,
        record: NewRecord<'a>,
        headers: &[(String, String)],
        value: Vec<u8>,
        written: Written,
    ) -> Result<NewRecord<'a>> {
        if matches!(written, Written::Bytes) || !looks_like_json(&value) {
            return Ok(record.value(value));
        }
        let (key, is_binary) = (record.key().to_owned(), |format| format != SchemaFormat::Json);
        let Some(mut fitting) = self.find(client, topic_of(&key), is_binary).await? else {
            return Ok(record.value(value));
        };
        let mut list = Vec::new();
        for (name, value) in headers {
            put_header(&mut list, name, Some(value.as_bytes()));
        }
        let json = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
        let body =
            Body { key: key.as_bytes(), headers: &list, value: Some(json), ..Body::default() };
        match fitting.fitter.fit(body, written) {
            Ok(body) => {
                let added = body.headers().skip(headers.len());
                let record = added.fold(record, |record, (name, value)| {
                    record.header(name, value.unwrap_or_default())
                });
                Ok(record.value(body.value.unwrap_or_default().to_vec()))
            }
            Err(_) if fitting.has_hook => Ok(record.value(value)),
            Err(error) => Err(error),
        }
    }
}
