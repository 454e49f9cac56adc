//! The console's files, as they are in `page/`: nothing builds them.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($kind:literal: $($name:literal)*;)*) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("../page/", $name)))),*),*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icons.svg" "logo.svg";
    "text/javascript; charset=utf-8": "api.js" "chart.js" "dom.js" "groups.js" "held.js" "main.js" "messages.js"
        "status.js" "topics.js" "widgets.js" "words.js" "zh.js";
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, text)| {
        router.route(path.trim_end_matches("index.html"), get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
