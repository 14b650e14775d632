//! All routes, and the way of a request to one of them.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use strandlog_model::ErrorKind;

use crate::call::{Call, Shared};
use crate::guard::Guard;
use crate::listener::Link;
use crate::problem::Problem;
use crate::route::Route;
use crate::{openapi, probes};

/// What every answer has unless its handler says otherwise. Records are users' text, which no
/// browser is to run, to keep, or to lend to another page.
const HEADERS: [(&str, &str); 4] = [
    ("x-content-type-options", "nosniff"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn all() -> Vec<Route> {
    let mut routes = probes::routes();
    #[cfg(feature = "api")]
    {
        routes.extend(crate::api::routes());
        routes.extend(crate::admin::routes());
        routes.extend(crate::console::routes());
    }
    routes.push(openapi::route(&routes));
    routes
}

/// What answers a port's requests.
pub(crate) struct Site {
    guard: Guard,
    router: TowerToHyperService<Router>,
}

impl Site {
    pub fn new(shared: &Arc<Shared>, guard: Guard) -> Self {
        let mut router = Router::new();
        for route in all().into_iter().map(Arc::new) {
            let method = MethodFilter::try_from(route.method.clone()).expect("a common method");
            let (template, shared) = (route.template, shared.clone());
            let handler = move |request: Request| dispatch(shared.clone(), route.clone(), request);
            router = router.route(template, on(method, handler));
        }
        let router = router
            .method_not_allowed_fallback(async |method: Method| {
                let cause =
                    format!("this path takes no {method}; the header Allow has its methods");
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, cause)
            })
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "there is no such path; see /openapi.json")
            });
        Self { guard, router: TowerToHyperService::new(router) }
    }

    pub async fn answer(&self, request: Request<Incoming>, link: Arc<Link>) -> Response {
        let mut request = request.map(Body::new);
        request.extensions_mut().insert(link);
        let checked = self.guard.check(request.method(), request.uri(), request.headers());
        let mut response = match checked {
            Ok(()) => self.router.call(request).await.into_response(),
            Err(problem) => problem.into_response(),
        };
        for (name, value) in HEADERS {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        if response.status() == StatusCode::REQUEST_TIMEOUT {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

async fn dispatch(shared: Arc<Shared>, route: Arc<Route>, request: Request) -> Response {
    let call = match Call::new(shared.clone(), &route, request) {
        Ok(call) => call,
        Err(problem) => return problem.into_response(),
    };
    let token = call.token();
    let mut problem = match (route.handler)(call).await {
        Ok(response) => return response,
        Err(problem) => problem,
    };
    // A token is trusted for a moment after it was last checked, and may have been revoked since.
    if problem.status == StatusCode::FORBIDDEN
        && let Ok(server) = shared.server()
        && let Err(error) = server.role_of(token).await
        && error.kind() == ErrorKind::Denied
    {
        problem.status = StatusCode::UNAUTHORIZED;
    }
    problem.into_response()
}
