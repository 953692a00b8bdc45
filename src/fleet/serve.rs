//! `/healthz` and `/metrics`.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::unfold;
use http::{Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::runner::RunError;

const CONNECTIONS_MAX: usize = 64;
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);

/// Each sample has its labels, whose values hold nothing that would have to be escaped.
pub fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, i64)>) -> String {
    let line = |(labels, value): (String, i64)| match labels.as_str() {
        "" => format!("nodesaga_{name} {value}\n"),
        _ => format!("nodesaga_{name}{{{labels}}} {value}\n"),
    };
    let lines: String = samples.into_iter().map(line).collect();
    format!("# HELP nodesaga_{name} {help}\n# TYPE nodesaga_{name} gauge\n{lines}")
}

/// It answers on the thread that does the work, so an answer shows that this is not stuck.
pub async fn serve(address: Option<SocketAddr>, metrics: impl Fn() -> String) -> Result<Infallible, RunError> {
    let Some(address) = address else { return pending().await };
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| RunError::invalid(format!("cannot listen on {address}: {error}")))?;
    tracing::info!("listening on {}", listener.local_addr().unwrap_or(address));
    let answer = |request: Request<_>| {
        let (status, body) = match request.uri().path() {
            "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
            "/metrics" => (StatusCode::OK, metrics()),
            _ => (StatusCode::NOT_FOUND, "there are /healthz and /metrics\n".to_owned()),
        };
        ready(Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; version=0.0.4").body(body))
    };
    let connections = unfold((), async |()| Some((listener.accept().await, ())));
    let serve_one = async |accepted: std::io::Result<_>| match accepted {
        Ok((stream, _)) => {
            let served =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service_fn(answer));
            timeout(CONNECTION_TIME_MAX, served).await.ok();
        }
        // Such as for a lack of descriptors, which would be there again at once.
        Err(_) => sleep(CONNECTION_TIME_MAX).await,
    };
    connections.for_each_concurrent(CONNECTIONS_MAX, serve_one).await;
    pending().await
}
