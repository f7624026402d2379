//! A receiver of notifications on loopback. It takes any request, and can be told to refuse them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use http::{Request, Response};
use hyper::body::Bytes;
use serde_json::Value;

use crate::{eventually, metered::server::Server};

pub struct Receiver {
    /// Its path stands for the secret part of a webhook's URL.
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _server: Server,
}

#[derive(Default)]
pub struct Inbox {
    /// The status with which it refuses every request.
    pub refusal: Option<u16>,
    pub taken: Vec<Request<Bytes>>,
}

impl Receiver {
    pub const SECRET: &str = "T0000-hunter2";

    pub async fn start() -> Result<Self> {
        let inbox = Arc::<Mutex<Inbox>>::default();
        let shared = inbox.clone();
        let answer = move |request| {
            let mut inbox = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let status = inbox.refusal.unwrap_or(200);
            inbox.taken.extend((status == 200).then_some(request));
            std::future::ready(Response::builder().status(status).body(Bytes::new()).map_err(anyhow::Error::from))
        };
        let server = Server::start(answer).await?;
        Ok(Self { url: format!("http://{}/{}", server.host, Self::SECRET), inbox, _server: server })
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bodies of the requests that it has taken.
    pub fn bodies(&self) -> Result<Vec<Value>> {
        self.inbox().taken.iter().map(|request| Ok(serde_json::from_slice(request.body())?)).collect()
    }

    /// Waits until it has taken this many requests, and returns their bodies. It fails if there are more.
    pub async fn wait_for(&self, count: usize) -> Result<Vec<Value>> {
        let arrived = || async {
            let bodies = self.bodies()?;
            ensure!(bodies.len() >= count, "it has only {bodies:#?}");
            Ok(bodies)
        };
        let bodies = eventually("the notifications", arrived).await?;
        ensure!(bodies.len() == count, "it has more than {count}: {bodies:#?}");
        Ok(bodies)
    }
}
