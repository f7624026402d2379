//! From a request to a page, an asset or an action.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Form, Router,
    extract::{FromRequest, Query, Request, State},
    http::{HeaderName, Method, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
};
use podless_core::{store::Table, util::text::describe};
use podless_fleet::{Backend, view::Watcher};
use tokio::{net::TcpListener, runtime::Handle, sync::Mutex};

use crate::{
    action::Action,
    frame::{Content, Frame},
    guard::{Admitted, Guard},
    link,
    logged::Logged,
    pages::{self, Scene},
    params::{Mistake, Params},
};

/// A store that hangs cannot be read either.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// Even markup that got into a page could run no script, and reach no other host.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];
const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

struct Console {
    backend: Backend,
    /// `--stack` or `--state`, for the commands that a page suggests.
    flags: String,
    guard: Guard,
    watcher: Mutex<Watcher>,
}

/// The console on a listener, which must be on loopback since the console acts with its user's credentials.
pub struct Server {
    listener: TcpListener,
    console: Console,
}

impl Server {
    /// `flags` are the command's `--stack` or `--state`, which pages add to each command that they suggest.
    pub fn new(listener: TcpListener, mut backend: Backend, flags: String) -> io::Result<Self> {
        backend.ports.table = Table::new(Arc::new(Logged(backend.ports.table.clone())));
        let guard = Guard::new(listener.local_addr()?);
        Ok(Self { listener, console: Console { backend, flags, guard, watcher: Mutex::default() } })
    }

    /// The URL with the token. It opens the console in one browser, once.
    pub fn address(&self) -> String {
        self.console.guard.address()
    }

    /// Answers requests until it is dropped.
    pub async fn serve(self) -> io::Result<()> {
        let handle =
            async |State(console): State<Arc<Console>>, request: Request| (HEADERS, answer(console, request).await);
        // One handler takes everything, so that no path can get round the guard.
        axum::serve(self.listener, Router::new().fallback(handle).with_state(Arc::new(self.console))).await
    }
}

async fn answer(console: Arc<Console>, request: Request) -> Response {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let query: Params = Query::try_from_uri(request.uri()).map(|query| query.0).unwrap_or_default();
    match console.guard.admit(&method, request.headers(), &path, query.get("token")) {
        Err(refusal) => return (refusal.status(), refusal.to_string()).into_response(),
        Ok(Admitted::New(cookie)) => {
            return ([(header::SET_COOKIE, cookie)], Redirect::to(link::FLEET)).into_response();
        }
        Ok(Admitted::Known) if !query.get("token").is_empty() => return Redirect::to(link::FLEET).into_response(),
        Ok(Admitted::Known) => {}
    }
    let path = console.guard.page(&path).unwrap_or_default().to_owned();
    match (method, ASSETS.iter().find(|(name, ..)| *name == path)) {
        (Method::GET | Method::HEAD, Some((_, kind, body))) => ([(header::CONTENT_TYPE, *kind)], *body).into_response(),
        (Method::GET | Method::HEAD, None) => apart(async move || console.show(&path, &query).await).await,
        (Method::POST, _) if path == "/act" => match Form::<Params>::from_request(request, &()).await {
            Ok(Form(form)) => apart(async move || console.act(&form).await).await,
            Err(rejection) => rejection.into_response(),
        },
        _ => (StatusCode::METHOD_NOT_ALLOWED, "Pages take GET, and /act takes POST.").into_response(),
    }
}

/// On a thread of its own, so that a large page holds up no other, and a closed tab cuts no action short.
async fn apart(work: impl AsyncFnOnce() -> askama::Result<(StatusCode, String)> + Send + 'static) -> Response {
    let done = tokio::task::spawn_blocking(|| Handle::current().block_on(work())).await;
    match done.map_err(|error| describe(&error)).and_then(|page| page.map_err(|error| describe(&error))) {
        Ok((status, page)) => (status, Html(page)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    }
}

impl Console {
    async fn show(&self, path: &str, params: &Params) -> askama::Result<(StatusCode, String)> {
        let mut frame = Frame::new(&self.flags, self.backend.ports.now());
        let read = async {
            let watcher = &mut *self.watcher.lock().await;
            watcher.update(&self.backend).await?;
            frame.fill(watcher);
            let (backend, flags) = (&self.backend, &*self.flags);
            pages::show(path, params, Scene { backend, flags, watcher, now: backend.ports.now() }).await
        };
        let read = tokio::time::timeout(READ_TIMEOUT, Box::pin(read)).await.ok();
        match read.with_context(|| format!("it gave no answer in {} s", READ_TIMEOUT.as_secs())).flatten() {
            // What a person is about to agree to must not change under their eyes.
            Ok(content) if path == "/confirm" => Ok((StatusCode::OK, frame.still().around(content)?)),
            Ok(content) => Ok((StatusCode::OK, frame.around(content)?)),
            Err(error) => frame.failure(&error, StatusCode::SERVICE_UNAVAILABLE, "The store cannot be read"),
        }
    }

    async fn act(&self, form: &Params) -> askama::Result<(StatusCode, String)> {
        let done = async {
            let action = Action::parse(form)?;
            let outcome = Box::pin(action.perform(&self.backend)).await;
            self.watcher.lock().await.expire(action.cluster());
            Ok::<_, anyhow::Error>(Content::message("Done", &outcome?, &action.subject())?)
        };
        let frame = Frame::new(&self.flags, self.backend.ports.now()).still();
        match done.await {
            Ok(content) => Ok((StatusCode::OK, frame.around(content)?)),
            Err(error) => frame.failure(&error, StatusCode::CONFLICT, "That did not work"),
        }
    }
}

impl Frame<'_> {
    /// `status` and `title` are for an error that is no mistake in the request.
    fn failure(self, error: &anyhow::Error, status: StatusCode, title: &str) -> askama::Result<(StatusCode, String)> {
        let (status, title, frame) = match error.downcast_ref() {
            Some(Mistake::Invalid(_)) => (StatusCode::BAD_REQUEST, "That cannot be understood", self),
            Some(Mistake::Absent(_)) => (StatusCode::NOT_FOUND, "Not found", self),
            Some(Mistake::Refused(_)) => (StatusCode::CONFLICT, "That cannot be done", self),
            None if is_refusal(error) => (StatusCode::CONFLICT, "That cannot be done", self),
            None => (status, title, self.failed()),
        };
        Ok((status, frame.around(Content::message(title, &describe(error.as_ref()), link::FLEET)?)?))
    }
}

/// Whether a set has refused what was asked of it, which says nothing of the store.
fn is_refusal(error: &anyhow::Error) -> bool {
    let wrapped = || if let podless_fleet::Error::Rollouts(inner) = error.downcast_ref()? { Some(inner) } else { None };
    error.downcast_ref().or_else(wrapped).is_some_and(|it| !matches!(it, podless_rollouts::admin::Error::Core(_)))
}
