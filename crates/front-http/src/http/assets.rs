//! The console's files, as they are in `page/`: nothing builds them.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

struct File {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($content_type:literal: $($name:literal)*;)*) => {
        &[$($(File {
            path: concat!("/", $name),
            content_type: $content_type,
            text: include_str!(concat!("../../page/", $name)),
        }),*),*]
    };
}

const FILES: &[File] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icons.svg" "logo.svg";
    "text/javascript; charset=utf-8": "api.js" "chart.js" "dom.js" "groups.js" "held.js" "main.js" "messages.js"
        "shards.js" "status.js" "topics.js" "widgets.js" "words.js" "zh.js";
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for file in FILES {
        let serve = async move || ([(CONTENT_TYPE, file.content_type)], file.text);
        router = router.route(file.path.trim_end_matches("index.html"), get(serve));
    }
    router
}
