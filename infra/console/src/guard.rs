//! Who may use the console: the one browser that came with the token.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
};

use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use podless_core::{Id, util::digest_of};

pub struct Guard {
    /// The address, as a browser writes it in `Host`.
    host: String,
    token: Id,
    is_spent: AtomicBool,
    /// The random path under which the pages lie. Browsers keep cookies apart by path and not by port, so without it
    /// any other server on loopback would be sent ours.
    home: String,
    /// `NAME=VALUE`
    cookie: String,
}

pub enum Admitted {
    Known,
    /// It came with the token, and gets this `Set-Cookie`.
    New(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("The console answers only at the address that `podless ui` printed, and under no other host name.")]
    Host,
    #[error("The console takes changes only from its own pages.")]
    Origin,
    #[error("This address has been used already. Start `podless ui` again for a new one.")]
    Spent,
    #[error("Open the address that `podless ui` printed, with its token.")]
    Stranger,
}

impl Guard {
    pub fn new(address: SocketAddr) -> Self {
        let host = address.to_string();
        Self {
            host: host.strip_suffix(":80").unwrap_or(&host).into(),
            token: Id::random(),
            is_spent: AtomicBool::new(false),
            home: format!("/{}", Id::random()),
            cookie: format!("podless={}", Id::random()),
        }
    }

    pub fn address(&self) -> String {
        format!("http://{}{}/?token={}", self.host, self.home, self.token)
    }

    /// The page that a request's path names, such as `/rollout`.
    pub fn page<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.home).filter(|page| page.starts_with('/'))
    }

    pub fn admit(&self, method: &Method, headers: &HeaderMap, path: &str, token: &str) -> Result<Admitted, Refusal> {
        let is = |name: HeaderName, expected: &str| headers.get_all(name).iter().eq([expected]);
        // Another site can point its own name at loopback, and would then be this origin.
        if !is(header::HOST, &self.host) {
            return Err(Refusal::Host);
        }
        if !method.is_safe() && !is(header::ORIGIN, &format!("http://{}", self.host)) {
            return Err(Refusal::Origin);
        }
        self.page(path).ok_or(Refusal::Stranger)?;
        // Another program's cookie on this host need not be text.
        let mut cookies = headers.get_all(header::COOKIE).iter().flat_map(|it| it.as_bytes().split(|it| *it == b';'));
        if cookies.any(|cookie| is_same(cookie.trim_ascii(), &self.cookie)) {
            Ok(Admitted::Known)
        } else if method != Method::GET || !is_same(token.as_bytes(), self.token.as_str()) {
            Err(Refusal::Stranger)
        } else if self.is_spent.swap(true, Ordering::SeqCst) {
            Err(Refusal::Spent)
        } else {
            Ok(Admitted::New(format!("{}; Path={}/; HttpOnly; SameSite=Lax", self.cookie, self.home)))
        }
    }
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Host => StatusCode::MISDIRECTED_REQUEST,
            Self::Origin | Self::Spent | Self::Stranger => StatusCode::FORBIDDEN,
        }
    }
}

/// Digests are compared, so that the time taken says nothing about the secret.
fn is_same(given: &[u8], secret: &str) -> bool {
    digest_of(given) == digest_of(secret.as_bytes())
}
