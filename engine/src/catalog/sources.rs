//! The catalog's schemas and modules: what extensions are made from.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use strandlog_model::extension::{ExtensionInfo, ModuleInfo, Point};
use strandlog_model::{Error, ErrorKind, Result, SchemaVersion, TenantId, limits};

use super::{Change, Names};

/// What the least of them counts as.
const LEAST_BYTES: usize = 1024;

/// All versions of a schema, oldest first. There is at least one.
pub type Versions = Vec<Arc<SchemaVersion>>;

/// A WASM module as it is kept.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Its name.
    pub name: String,
    /// Where it can work.
    pub points: Vec<Point>,
    /// Which one it is.
    pub info: ModuleInfo,
    /// Its file.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub code: Arc<[u8]>,
}

/// What an extension is made from. The shard's host does that.
#[derive(Clone, Debug)]
pub enum Source {
    /// A hook that holds records to a schema.
    Schema(Arc<Versions>),
    /// A tenant's module.
    Module(Arc<Module>),
    /// The one of this name that is part of the server, if there is one.
    Native(String),
    /// A filter from tests of fields.
    Tests(Vec<String>),
}

/// Every schema and module.
#[derive(Clone, Debug)]
pub struct Sources {
    /// By name.
    pub schemas: Names<Versions>,
    /// By name.
    pub modules: Names<Module>,
    versions: BTreeMap<u32, (TenantId, Arc<SchemaVersion>)>,
}

impl Default for Sources {
    fn default() -> Self {
        let (schemas, modules) = (Names::new("schema"), Names::new("extension"));
        Self { schemas, modules, versions: BTreeMap::new() }
    }
}

impl Sources {
    /// The version of one of `tenant`'s schemas that has `id`.
    pub fn schema_by_id(&self, tenant: TenantId, id: u32) -> Result<&Arc<SchemaVersion>> {
        let found = self.versions.get(&id).filter(|it| it.0 == tenant).map(|it| &it.1);
        found.ok_or_else(|| {
            let message = format!("there is no schema with the id {id}; it may have been deleted");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// What the extension `name` is for `tenant`.
    pub fn extension(&self, tenant: TenantId, name: &str) -> Source {
        let module = self.modules.find(tenant, name).cloned();
        module.map_or_else(|| Source::Native(name.to_owned()), Source::Module)
    }

    /// The filters of a read or a group, the cheaper one first.
    pub fn filters(&self, tenant: TenantId, tests: &[String], name: Option<&str>) -> Vec<Source> {
        let tests = (!tests.is_empty()).then(|| Source::Tests(tests.to_vec()));
        tests.into_iter().chain(name.map(|name| self.extension(tenant, name))).collect()
    }

    /// The [`Source::id`] of each.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        let schemas = self.schemas.all().map(|(_, versions)| Source::Schema(versions));
        let modules = self.modules.all().map(|(_, module)| Source::Module(module));
        schemas.chain(modules).filter_map(|source| source.id())
    }

    pub(super) fn put_schema(&mut self, tenant: TenantId, schema: &Arc<SchemaVersion>) {
        let name = &schema.info.name;
        let mut versions = self.schemas.find(tenant, name).map_or(Vec::new(), |it| it.to_vec());
        versions.push(schema.clone());
        self.schemas.put(tenant, name, &Arc::new(versions));
        self.versions.insert(schema.info.id, (tenant, schema.clone()));
    }

    pub(super) fn delete_schema(&mut self, tenant: TenantId, name: &str) {
        for schema in self.schemas.find(tenant, name).into_iter().flat_map(|it| it.iter()) {
            self.versions.remove(&schema.info.id);
        }
        self.schemas.delete(tenant, name);
    }

    /// Checks that `tenant` and the server have room for `bytes` in place of `replaced` ones.
    pub(super) fn check_room(&self, tenant: TenantId, bytes: usize, replaced: usize) -> Result<()> {
        let schemas = self.versions.values().map(|(owner, it)| (*owner, it.source.text.len()));
        let modules = self.modules.all().map(|(owner, module)| (owner, module.code.len()));
        let (mut own, mut all) = (0, 0);
        for (owner, len) in schemas.chain(modules).chain([(tenant, bytes)]) {
            all += len.max(LEAST_BYTES);
            own += if owner == tenant { len.max(LEAST_BYTES) } else { 0 };
        }
        let (whose, limit) = match () {
            () if own - replaced > limits::TENANT_SOURCE_BYTES => {
                ("tenant", limits::TENANT_SOURCE_BYTES)
            }
            () if all - replaced > limits::SOURCE_BYTES => ("server", limits::SOURCE_BYTES),
            () => return Ok(()),
        };
        let message = format!(
            "the {whose}'s schemas and modules would pass their limit of {limit} bytes; delete some"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let schemas = self.versions.values().cloned();
        (schemas.map(|(tenant, schema)| Change::PutSchema { tenant, schema }))
            .chain(self.modules.all().map(|(tenant, module)| Change::PutModule { tenant, module }))
    }
}

impl Source {
    /// For one that the catalog keeps, an id that changes whenever it does.
    pub fn id(&self) -> Option<u32> {
        match self {
            Self::Schema(versions) => versions.last().map(|newest| newest.info.id),
            Self::Module(module) => Some(module.info.id),
            Self::Native(_) | Self::Tests(_) => None,
        }
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Native(own), Self::Native(other)) => own == other,
            (Self::Tests(own), Self::Tests(other)) => own == other,
            _ => self.id().is_some() && self.id() == other.id(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schema(versions) => {
                write!(f, "the schema {:?}", versions.last().map_or("", |it| &it.info.name))
            }
            Self::Module(module) => write!(f, "the extension {:?}", module.name),
            Self::Native(name) => write!(f, "the extension {name:?}"),
            Self::Tests(_) => f.write_str("--where"),
        }
    }
}

impl Module {
    /// What may be shown of it.
    pub fn describe(&self) -> ExtensionInfo {
        let (name, points) = (self.name.clone(), self.points.clone());
        ExtensionInfo { name, points, module: Some(self.info.clone()) }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe().fmt(f)
    }
}

fn to_base64<S: Serializer>(code: &Arc<[u8]>, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(&BASE64_STANDARD.encode(code))
}

fn from_base64<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<[u8]>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(input)?).map(Arc::from).map_err(de::Error::custom)
}
