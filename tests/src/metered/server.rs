//! A plain HTTP server on loopback, which ends when it is dropped.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use anyhow::Result;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};

pub struct Server {
    /// `127.0.0.1:PORT`
    pub host: String,
    pub first_connection: Arc<OnceLock<Instant>>,
    _task: JoinSet<()>,
}

impl Server {
    pub async fn start<F>(answer: impl Fn(Request<Bytes>) -> F + Clone + Send + 'static) -> Result<Self>
    where
        F: Future<Output = Result<Response<Bytes>>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (host, first_connection) = (listener.local_addr()?.to_string(), Arc::new(OnceLock::new()));
        let (mut task, first) = (JoinSet::new(), first_connection.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                first.get_or_init(Instant::now);
                let (_, answer) = (stream.set_nodelay(true), answer.clone());
                let service = service_fn(move |request: Request<Incoming>| {
                    let (answer, (head, body)) = (answer.clone(), request.into_parts());
                    async move {
                        let request = Request::from_parts(head, body.collect().await?.to_bytes());
                        anyhow::Ok(answer(request).await?.map(Full::new))
                    }
                });
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(Self { host, first_connection, _task: task })
    }
}
