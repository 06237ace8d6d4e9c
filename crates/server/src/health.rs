//! `/healthz` says that the process runs, and `/readyz` that it does its job.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) {
    let readiness = move || {
        std::future::ready(if is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        })
    };
    let routes = Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(readiness));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP port stopped: {error}");
    }
}
