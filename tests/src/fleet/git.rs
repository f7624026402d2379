//! One repository behind Git's own HTTP backend, on loopback.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response, StatusCode, header};
use hyper::body::Bytes;
use tokio::io::AsyncWriteExt;

use crate::{Run, command::isolated, metered::server::Server};

pub struct GitServer {
    /// It ends in `/.git`. The same with `/moved/.git` redirects to [`Behaviour::moved_to`].
    pub url: String,
    folder: PathBuf,
    behaviour: Arc<Mutex<Behaviour>>,
    _server: Server,
}

#[derive(Default)]
pub struct Behaviour {
    /// The `USER:TOKEN` that it insists on.
    pub login: Option<String>,
    pub is_down: bool,
    pub moved_to: String,
    /// The method of each request, and whether it had credentials.
    pub requests: Vec<(String, bool)>,
    /// The path and the body of each request to GitHub's API, which it plays for the repository `/team/platform.git`.
    pub statuses: Vec<(String, Bytes)>,
}

impl GitServer {
    /// Makes `folder` a repository with the branch `main`, and serves it.
    pub async fn start(folder: &Path) -> Result<Self> {
        let (behaviour, folder) = (Arc::<Mutex<Behaviour>>::default(), folder.to_owned());
        let shared = (behaviour.clone(), folder.clone());
        let server = Server::start(move |request| answer(request, shared.0.clone(), shared.1.clone())).await?;
        let git = Self { url: format!("http://{}/.git", server.host), folder, behaviour, _server: server };
        git.git("init --initial-branch=main").await?;
        Ok(git)
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The methods of the requests since this was last asked.
    pub fn take_requests(&self) -> Vec<String> {
        self.behaviour().requests.drain(..).map(|(method, _)| method).collect()
    }

    /// `git LINE`
    pub async fn git(&self, line: &str) -> Result<String> {
        let mut git = isolated("git")?;
        git.current_dir(&self.folder).env("GIT_CONFIG_NOSYSTEM", "1");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(line.split(' ')).read().await
    }

    /// Commits all that is in the folder, and returns the commit's id.
    pub async fn commit(&self) -> Result<String> {
        self.git("add --all").await?;
        self.git("commit --allow-empty --message=edit").await?;
        Ok(self.git("rev-parse HEAD").await?.trim().into())
    }
}

async fn answer(request: Request<Bytes>, behaviour: Arc<Mutex<Behaviour>>, folder: PathBuf) -> Result<Response<Bytes>> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let path = &*path.replace("/team/platform.git", "/.git");
    let early = {
        let (mut behaviour, sent) =
            (behaviour.lock().unwrap_or_else(PoisonError::into_inner), header(header::AUTHORIZATION));
        behaviour.requests.push((request.method().to_string(), sent.is_some()));
        let expected = behaviour.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        let status = |status: StatusCode| Response::builder().status(status);
        match path.strip_prefix("/moved/.git") {
            _ if path.starts_with("/api/v3/") => {
                behaviour.statuses.push((path.into(), request.body().clone()));
                Some(status(StatusCode::CREATED))
            }
            _ if behaviour.is_down => Some(status(StatusCode::SERVICE_UNAVAILABLE)),
            _ if expected.is_some() && expected.as_deref() != sent => Some(status(StatusCode::UNAUTHORIZED)),
            rest => rest.map(|rest| {
                status(StatusCode::FOUND).header(header::LOCATION, format!("{}{rest}?{query}", behaviour.moved_to))
            }),
        }
    };
    if let Some(response) = early {
        return Ok(response.body(Bytes::new())?);
    }

    let mut backend = tokio::process::Command::from(isolated("git")?);
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", folder).envs([
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", request.method().as_str()),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header(header::CONTENT_TYPE).unwrap_or_default()),
    ]);
    let mut child = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    child.stdin.take().context("no standard input")?.write_all(request.body()).await?;
    let output = Bytes::from(child.wait_with_output().await?.stdout);
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("it wrote no headers")?;
    let mut response = Response::builder();
    for (name, value) in std::str::from_utf8(&output[..end])?.lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    Ok(response.body(output.slice(end + 4..))?)
}
