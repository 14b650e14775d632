//! Serves the console, whose source is in this crate's folder `console`.
//!
//! Its files hold no data, so they need no token. The page gets all that it shows through the API.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use crate::call::Call;
use crate::problem::Problem;
use crate::route::{Answer, Route};
use crate::shape::text;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const IMAGE: &str = "image/svg+xml";

/// Nothing inline and nothing from elsewhere. With no policy of Trusted Types to be had, the
/// browser itself refuses to make markup or code of a string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($media:ident: $($name:literal)*;)*) => {
        &[$($(($name, $media, include_str!(concat!("../../console/", $name))),)*)*]
    };
}

/// Each file's name, type and text.
const FILES: &[(&str, &str, &str)] = files! {
    IMAGE: "icon.svg";
    STYLE: "frame.css" "parts.css";
    SCRIPT: "address.js" "api.js" "chart.js" "dialog.js" "dom.js" "events.js" "exact.js"
        "figures.js" "format.js" "main.js" "panel.js" "record.js" "schedule.js" "table.js"
        "text.js" "theme.js" "value.js" "views/cluster.js" "views/group.js" "views/groups.js"
        "views/keys.js" "views/overview.js" "views/sign-in.js" "views/tail.js" "views/topics.js";
};

pub(crate) fn routes() -> [Route; 2] {
    let file = Route::get("/console/{*file}", "consoleFile", file)
        .summary("A file of the console")
        .path("file", "Its name");
    let file = [SCRIPT, STYLE, IMAGE].into_iter().fold(file, |it, media| it.gives(media, text()));
    [
        Route::get("/", "console", page).summary("The console").gives(HTML, text()).open(),
        file.open(),
    ]
}

async fn page(_: Call) -> Answer {
    let headers = [
        ("content-type", HTML),
        ("content-security-policy", POLICY),
        ("referrer-policy", "no-referrer"),
    ];
    Ok((headers, include_str!("../../console/index.html")).into_response())
}

async fn file(call: Call) -> Answer {
    let lack = || Problem::new(StatusCode::NOT_FOUND, "the console has no such file; it is at /");
    let &(_, media, text) = FILES.iter().find(|it| it.0 == call.path("file")).ok_or_else(lack)?;
    Ok(([(header::CONTENT_TYPE, media)], text).into_response())
}
