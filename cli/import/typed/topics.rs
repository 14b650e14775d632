//! Which schema a row's topic has. The server is asked once for each topic and each schema.

use std::collections::HashMap;
use std::sync::Arc;

use strandlog_client::Client;
use strandlog_model::Result;
use strandlog_model::record::Body;
use strandlog_model::translation::Written;
use strandlog_schema::{Fitter, Schema};
use strandlog_text::schema::{Demand, sources};
use tokio::runtime::Handle;

/// What the values of one topic must fit.
#[derive(Clone, Copy)]
pub struct Target {
    /// The same for all topics of one schema.
    pub schema: usize,
    has_hook: bool,
}

/// The topics that an import has met.
#[derive(Default)]
pub struct Topics {
    server: Option<(Client, Handle)>,
    known: HashMap<Vec<u8>, Option<Target>>,
    /// The last row's topic with a slash after it, which the next row's key mostly starts with.
    last: Vec<u8>,
    last_target: Option<Target>,
    numbers: HashMap<String, usize>,
    fitters: Vec<Fitter>,
}

impl Topics {
    pub fn of(client: &Client) -> Self {
        Self { server: Some((client.clone(), Handle::current())), ..Self::default() }
    }

    /// Only `topic` has a schema.
    #[cfg(test)]
    pub fn with(topic: &str, fitter: Fitter) -> Self {
        let known = [(topic.into(), Some(Target { schema: 0, has_hook: false }))].into();
        Self { known, fitters: vec![fitter], ..Self::default() }
    }

    pub fn have_shown_no_schema(&self) -> bool {
        self.fitters.is_empty() && !self.known.is_empty()
    }

    /// `key` must be valid.
    #[inline]
    pub fn find(&mut self, key: &[u8]) -> Result<Option<Target>> {
        if self.last.is_empty() || !key.starts_with(&self.last) {
            self.turn_to(key.split(|&byte| byte == b'/').next().unwrap_or_default())?;
        }
        Ok(self.last_target)
    }

    fn turn_to(&mut self, topic: &[u8]) -> Result<()> {
        self.last_target = match (self.known.get(topic), &self.server) {
            (Some(&target), _) => target,
            (None, None) => None,
            (None, Some(server)) => {
                let (client, runtime) = server.clone();
                let target =
                    runtime.block_on(self.ask(&client, &String::from_utf8_lossy(topic)))?;
                *self.known.entry(topic.into()).or_insert(target)
            }
        };
        self.last.clear();
        self.last.extend(topic.iter().chain(b"/"));
        Ok(())
    }

    async fn ask(&mut self, client: &Client, topic: &str) -> Result<Option<Target>> {
        let Some(Demand { schema, has_hook }) = Demand::of(client, topic).await? else {
            return Ok(None);
        };
        if !self.numbers.contains_key(&schema) {
            let sources = sources(client, client.schema(&schema, None).await?).await?;
            self.fitters.push(Fitter::compile(&schema, &sources)?);
            self.numbers.insert(schema.clone(), self.fitters.len() - 1);
        }
        Ok(Some(Target { schema: self.numbers[&schema], has_hook }))
    }

    pub fn newest(&self, target: Target) -> &Arc<Schema> {
        self.fitters[target.schema].newest()
    }

    /// What does not fit is left to the server, if a hook there may yet make it fit.
    pub fn fit<'a>(
        &'a mut self,
        target: Target,
        body: Body<'a>,
        written: Written,
    ) -> Result<Body<'a>> {
        let fitted = self.fitters[target.schema].fit(body, written);
        if target.has_hook { fitted.or(Ok(body)) } else { fitted }
    }
}
