//! The declaration of a route. The router and the OpenAPI document are both made of these, and a
//! query is held to its route's, so neither can say what the other does not.

use std::sync::Arc;

use axum::http::Method;
use axum::response::Response;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::call::Call;
use crate::problem::Problem;
use crate::shape;

pub(crate) const JSON: &str = "application/json";
/// JSON Lines. Its shape is that of one line.
pub(crate) const LINES: &str = "application/x-ndjson";
pub(crate) const TEXT: &str = "text/plain; charset=utf-8";

/// What a handler comes to.
pub(crate) type Answer = Result<Response, Problem>;

pub(crate) struct Route {
    pub method: Method,
    /// With `{name}` for one segment, and a last `{*name}` for all the rest.
    pub template: &'static str,
    pub id: &'static str,
    pub handler: Arc<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
    pub summary: &'static str,
    pub about: &'static str,
    pub parameters: Vec<Parameter>,
    /// Each media type with its shape.
    pub takes: Vec<(&'static str, Value)>,
    pub gives: Vec<(&'static str, Value)>,
    pub fails: Vec<(u16, &'static str)>,
    pub is_open: bool,
}

pub(crate) struct Parameter {
    /// `path`, `query` or `header`.
    pub place: &'static str,
    pub name: &'static str,
    pub shape: Value,
    pub about: &'static str,
    pub is_required: bool,
}

/// A function from a [`Call`] to its [`Answer`].
pub(crate) trait Handler: Send + Sync + 'static {
    fn handle(&self, call: Call) -> BoxFuture<'static, Answer>;
}

impl<F, A> Handler for F
where
    F: Fn(Call) -> A + Send + Sync + 'static,
    A: Future<Output = Answer> + Send + 'static,
{
    fn handle(&self, call: Call) -> BoxFuture<'static, Answer> {
        Box::pin(self(call))
    }
}

impl Route {
    /// `id` is what generated clients call it.
    pub fn new(
        method: Method,
        template: &'static str,
        id: &'static str,
        handler: impl Handler,
    ) -> Self {
        Self {
            method,
            template,
            id,
            handler: Arc::new(move |call| handler.handle(call)),
            summary: "",
            about: "",
            parameters: Vec::new(),
            takes: Vec::new(),
            gives: Vec::new(),
            fails: Vec::new(),
            is_open: false,
        }
    }

    pub fn get(template: &'static str, id: &'static str, handler: impl Handler) -> Self {
        Self::new(Method::GET, template, id, handler)
    }

    pub fn post(template: &'static str, id: &'static str, handler: impl Handler) -> Self {
        Self::new(Method::POST, template, id, handler)
    }

    pub fn put(template: &'static str, id: &'static str, handler: impl Handler) -> Self {
        Self::new(Method::PUT, template, id, handler)
    }

    pub fn delete(template: &'static str, id: &'static str, handler: impl Handler) -> Self {
        Self::new(Method::DELETE, template, id, handler)
    }

    pub fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub fn about(self, about: &'static str) -> Self {
        Self { about, ..self }
    }

    /// Says that it needs no token.
    pub fn open(self) -> Self {
        Self { is_open: true, ..self }
    }

    pub fn path(self, name: &'static str, about: &'static str) -> Self {
        self.parameter("path", name, shape::text(), about).required()
    }

    /// A parameter whose shape is a list may be given many times.
    pub fn query(self, name: &'static str, shape: Value, about: &'static str) -> Self {
        self.parameter("query", name, shape, about)
    }

    pub fn header(self, name: &'static str, about: &'static str) -> Self {
        self.parameter("header", name, shape::text(), about)
    }

    /// Says that the parameter before this must be given.
    pub fn required(mut self) -> Self {
        self.parameters.last_mut().into_iter().for_each(|it| it.is_required = true);
        self
    }

    /// A form of its request's body.
    pub fn takes(mut self, media: &'static str, shape: Value) -> Self {
        self.takes.push((media, shape));
        self
    }

    /// A form of its answer with the status 200.
    pub fn gives(mut self, media: &'static str, shape: Value) -> Self {
        self.gives.push((media, shape));
        self
    }

    /// A problem of its own, beside those that any route may have.
    pub fn fails(mut self, status: u16, when: &'static str) -> Self {
        self.fails.push((status, when));
        self
    }

    fn parameter(
        mut self,
        place: &'static str,
        name: &'static str,
        shape: Value,
        about: &'static str,
    ) -> Self {
        self.parameters.push(Parameter { place, name, shape, about, is_required: false });
        self
    }
}
