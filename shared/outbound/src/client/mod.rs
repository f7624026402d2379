use std::{
    io::Write,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{Method, StatusCode, header};
use podless_core::util::{
    guard::{Guard, is_loopback},
    text::describe,
    throttle,
};
use reqwest::{
    Certificate, Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::Url;

use crate::{Call, HttpError, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Short, so that no connection is kept across the time that a function spends frozen.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 5;

/// Honours `HTTPS_PROXY` and `NO_PROXY`, except that loopback is always reached directly.
pub struct Http {
    guard: Guard,
    authorities: Vec<Certificate>,
    /// One for each [`Way`]. They are built on first use, since that reads the system's certificates.
    clients: [OnceLock<Client>; 3],
}

#[derive(Clone, Copy)]
enum Way {
    Plain,
    Direct,
    Proxied,
}

impl Default for Http {
    fn default() -> Self {
        Self::new(Guard::from_env())
    }
}

impl Http {
    pub fn new(guard: Guard) -> Self {
        Self { guard, authorities: Vec::new(), clients: Default::default() }
    }

    /// A client that trusts these certificate authorities as well as the system's.
    pub fn trusting(pem: &[u8]) -> Result<Self, HttpError> {
        let authorities = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
        Ok(Self { authorities: authorities.ok_or(HttpError::Authority)?, ..Self::default() })
    }

    /// Any status is a reply. Nothing is retried.
    pub async fn send(&self, call: Call) -> Result<Reply, HttpError> {
        let timeout = call.timeout;
        tokio::time::timeout(timeout, self.follow(call)).await.map_err(|_| HttpError::TimedOut(timeout))?
    }

    async fn follow(&self, mut call: Call) -> Result<Reply, HttpError> {
        for _ in 0..=MAX_REDIRECTS {
            self.guard.check(&call.url)?;
            let mut request = self.client(&call)?.request(call.method.clone(), call.url.clone());
            if let Some(authorization) = &call.authorization {
                request = request.header(header::AUTHORIZATION, authorization.0.clone());
            }
            for (name, value) in &call.headers {
                request = request.header(*name, value);
            }
            if let Some((media_type, body)) = &call.body {
                request = request.header(header::CONTENT_TYPE, *media_type).body(body.clone());
            }
            let response = request.send().await.map_err(transport)?;
            let is_redirect = response.status().is_redirection() && response.status() != StatusCode::NOT_MODIFIED;
            if !is_redirect || matches!(call.method, Method::DELETE | Method::POST) {
                return read(response, &call).await;
            }
            let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
            let target = location.and_then(|location| call.url.join(location).ok()).ok_or(HttpError::Redirects)?;
            call = redirected(call, target);
        }
        Err(HttpError::Redirects)
    }

    fn client(&self, call: &Call) -> Result<&Client, HttpError> {
        let way = match call.url.scheme() {
            "http" => Way::Plain,
            _ if call.direct || is_loopback(&call.url) => Way::Direct,
            _ => Way::Proxied,
        };
        let slot = &self.clients[way as usize];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = Client::builder()
            .user_agent(concat!("podless/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(Arc::new(Resolver(self.guard)));
        let builder = match way {
            Way::Plain => builder.no_proxy().tls_certs_only([]),
            Way::Direct => builder.no_proxy().tls_certs_merge(self.authorities.clone()),
            Way::Proxied => builder.tls_certs_merge(self.authorities.clone()),
        };
        let client = builder.build().map_err(transport)?;
        Ok(slot.get_or_init(|| client))
    }
}

fn redirected(call: Call, url: Url) -> Call {
    let authorization = call.authorization.filter(|_| url.origin() == call.url.origin());
    Call { url, authorization, ..call }
}

async fn read(mut response: Response, call: &Call) -> Result<Reply, HttpError> {
    let (status, mut body, mut size) = (response.status(), Vec::new(), 0);
    throttle::note(status, response.headers());
    if let Some(limit) = call.limit.filter(|_| status.is_success()) {
        while let Some(chunk) = response.chunk().await.map_err(transport)? {
            size += chunk.len();
            match call.file.as_deref() {
                _ if size > limit => return Err(HttpError::TooLarge(limit)),
                Some(mut file) => file.write_all(&chunk).map_err(HttpError::Saving)?,
                None => body.extend_from_slice(&chunk),
            }
        }
    }
    Ok(Reply { status, body, url: response.url().clone(), headers: std::mem::take(response.headers_mut()) })
}

fn transport(error: reqwest::Error) -> HttpError {
    HttpError::Transport(describe(&error.without_url()))
}

/// Judges the very addresses that are then connected to, so that a second lookup cannot give others.
struct Resolver(Guard);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.0;
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| guard.check_resolved(name.as_str(), address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests;
