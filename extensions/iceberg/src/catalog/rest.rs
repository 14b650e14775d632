//! A table in a catalog that speaks Iceberg's REST protocol.
//!
//! The crate for that would bring a second HTTP client with no TLS, and keeps commits of
//! merged manifests to itself.

use std::collections::HashMap;
use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strandlog_model::{Error, Result};
use url::Url;

use super::State;
use crate::warehouse::{METADATA_BYTES, Warehouse};
use crate::{brief, cannot, failed};

const NAMESPACE: &str = "strandlog";
/// The variable with the bearer token.
const TOKEN: &str = "ICEBERG_CATALOG_TOKEN";
const URL_BYTES: usize = 512;

pub(crate) struct Rest {
    http: Client,
    /// Without its query.
    url: Url,
    /// What the catalog calls the warehouse, if not by its location.
    alias: Option<String>,
    /// What the catalog wants in front of each path. It is asked once.
    prefix: Option<String>,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    defaults: HashMap<String, Value>,
    overrides: HashMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: String,
    metadata: TableMetadata,
}

struct Answer {
    status: StatusCode,
    body: Vec<u8>,
}

impl Rest {
    pub fn new(name: &str, text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.filter(|_| text.len() <= URL_BYTES).ok_or_else(|| {
            Error::bad_input(format!(
                "--catalog must be a URL like https://HOST:PORT/PATH, of at most {URL_BYTES} bytes"
            ))
        })?;
        let mut query: HashMap<_, _> = url.query_pairs().into_owned().collect();
        let [alias, prefix] = ["warehouse", "prefix"].map(|name| query.remove(name));
        if !url.username().is_empty() || url.password().is_some() || !query.is_empty() {
            return Err(Error::bad_input(format!(
                "--catalog takes only the options warehouse and prefix, and no credentials; \
                 give the server a token in {TOKEN}"
            )));
        }
        url.set_query(None);
        let http = Client::builder().redirect(redirect::Policy::none());
        let http = http.connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(30));
        // Without this, even plain HTTP needs the machine to have certificates.
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let http = http.build().map_err(cannot("make a client for the catalog"))?;
        let (namespace, name) = name.rsplit_once('.').unwrap_or((NAMESPACE, name));
        if name.is_empty() || namespace.contains('.') {
            return Err(Error::bad_input("in a catalog, a table's name is NAME or NAMESPACE.NAME"));
        }
        Ok(Self { http, url, alias, prefix, namespace: namespace.into(), name: name.into() })
    }

    pub fn location(&self, warehouse: &Warehouse) -> String {
        format!("{}/{}/{}", warehouse.root, self.namespace, self.name)
    }

    pub async fn load(&mut self, warehouse: &Warehouse) -> Result<Option<State>> {
        if self.prefix.is_none() {
            self.prefix = Some(self.find_prefix(warehouse).await?);
        }
        let answer = self.ask(self.table(), None).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.state(&answer, "load the table").map(Some)
    }

    async fn find_prefix(&self, warehouse: &Warehouse) -> Result<String> {
        let mut url = self.path(&["config"]);
        url.query_pairs_mut()
            .append_pair("warehouse", self.alias.as_ref().unwrap_or(&warehouse.root));
        let mut answer = self.ask(url, None).await?;
        if !answer.status.is_success() && self.alias.is_none() {
            answer = self.ask(self.path(&["config"]), None).await?;
        }
        let config: Config = self.parse(&answer, "give its settings")?;
        let prefix = config.overrides.get("prefix").or(config.defaults.get("prefix"));
        Ok(prefix.and_then(Value::as_str).unwrap_or_default().to_owned())
    }

    pub async fn create(&self, first: &TableMetadata) -> Result<()> {
        let namespace = json!({"namespace": [self.namespace], "properties": {}});
        // It may be there, or be another's to make. If neither, the next request says so.
        self.ask(self.path(&["namespaces"]), Some(namespace)).await?;
        let table = json!({
            "name": self.name,
            "location": first.location(),
            "schema": first.current_schema(),
            "partition-spec": first.default_partition_spec(),
            "properties": first.properties(),
        });
        let url = self.path(&["namespaces", &self.namespace, "tables"]);
        match self.ask(url, Some(table)).await? {
            Answer { status: StatusCode::CONFLICT, .. } => Ok(()),
            answer => self.state(&answer, "make the table").map(drop),
        }
    }

    pub async fn commit(
        &self,
        base: &TableMetadata,
        updates: &[TableUpdate],
    ) -> Result<Option<State>> {
        let requirements = [
            TableRequirement::UuidMatch { uuid: base.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.to_owned(),
                snapshot_id: base.current_snapshot_id(),
            },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: base.last_column_id(),
            },
        ];
        let commit = json!({
            "identifier": {"namespace": [self.namespace], "name": self.name},
            "requirements": requirements,
            "updates": updates,
        });
        match self.ask(self.table(), Some(commit)).await? {
            Answer { status: StatusCode::CONFLICT, .. } => Ok(None),
            answer => self.state(&answer, "commit").map(Some),
        }
    }

    fn table(&self) -> Url {
        self.path(&["namespaces", &self.namespace, "tables", &self.name])
    }

    fn path(&self, parts: &[&str]) -> Url {
        let (mut url, prefix) = (self.url.clone(), self.prefix.as_deref().unwrap_or_default());
        // A prefix comes encoded, and may have several parts.
        url.set_path(&format!("{}/v1/{prefix}", self.url.path().trim_end_matches('/')));
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.pop_if_empty().extend(parts));
        url
    }

    async fn ask(&self, url: Url, body: Option<Value>) -> Result<Answer> {
        let mut request = match body {
            None => self.http.get(url),
            Some(body) => {
                self.http.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
        };
        if let Ok(token) = std::env::var(TOKEN) {
            request = request.bearer_auth(token.trim());
        }
        let unreachable = || cannot(format!("reach the catalog {}", self.url));
        let mut response = request.send().await.map_err(unreachable())?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable())? {
            if body.len() + chunk.len() > METADATA_BYTES {
                return Err(failed(format!("the catalog sends more than {METADATA_BYTES} bytes")));
            }
            body.extend(chunk);
        }
        Ok(Answer { status: response.status(), body })
    }

    fn state(&self, answer: &Answer, doing: &str) -> Result<State> {
        let Loaded { metadata_location, metadata } = self.parse(answer, doing)?;
        Ok(State { metadata, location: metadata_location })
    }

    fn parse<T: DeserializeOwned>(&self, answer: &Answer, doing: &str) -> Result<T> {
        let (url, Answer { status, body }) = (&self.url, answer);
        if status.is_success() {
            let doing = format!("take {url} for an Iceberg REST catalog");
            return serde_json::from_slice(body).map_err(cannot(doing));
        }
        let problem = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let words = match (*status, problem["error"]["message"].as_str()) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, words) => {
                format!("{}; check the server's {TOKEN}", brief(words.unwrap_or("denied")))
            }
            (_, Some(words)) => brief(words),
            (_, None) => "is it an Iceberg REST catalog?".to_owned(),
        };
        Err(failed(format!("the catalog {url} does not {doing} ({status}): {words}")))
    }
}
