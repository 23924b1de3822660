//! Serves the web page, whose files are embedded in the binary. They hold no data, so need no login.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The page may load only its own files and call only its own API. Trusted Types, with no policy
/// allowed, make the browser refuse any text that a script would have it parse as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../web/", $name)))),*]
    };
}

const INDEX: &str = "index.html";

/// Each file's name and text.
const FILES: &[(&str, &str)] = embed![
    "api.js",
    "binding.js",
    "browse.js",
    "cards.js",
    "chart.js",
    "controls.css",
    "credentials.js",
    "data.css",
    "dialog.js",
    "dom.js",
    "form.js",
    "format.js",
    "history.js",
    "icon.svg",
    "index.html",
    "json.js",
    "listing.js",
    "main.js",
    "message.js",
    "notice.js",
    "poll.js",
    "publish.js",
    "redrive.js",
    "retry.js",
    "rights.js",
    "route.js",
    "scope.js",
    "sections.js",
    "shell.js",
    "style.css",
    "table.js",
    "tail.js",
    "take.js",
    "topology.js",
    "traffic.js",
    "views/backup.js",
    "views/bindings.js",
    "views/cluster.js",
    "views/connections.js",
    "views/consumers.js",
    "views/exchange.js",
    "views/exchanges.js",
    "views/overview.js",
    "views/policies.js",
    "views/queue.js",
    "views/queues.js",
    "views/storage.js",
    "views/users.js",
    "views/vhosts.js",
    "why.js",
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == INDEX { "" } else { name };
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // After an upgrade, a browser must not mix old modules with new ones.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("/{path}"), get((headers, text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
