//! The only way from Helm to the cluster: a server on loopback that passes on gets and lists, for the length of one call.

use std::{
    convert::Infallible,
    io,
    sync::{Mutex, PoisonError},
};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use podless_core::{
    ClusterError,
    cluster::{ApiResources, RawReply, Reader, ServedKinds},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::assumed;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Lookups {
    #[default]
    Live,
    /// A `lookup` finds no Secret, which shows what in a rendering depends on one.
    NoSecrets,
    /// A `lookup` finds no object, as in an empty cluster.
    Nothing,
}

/// What Helm has read.
#[derive(Default)]
pub struct Seen {
    /// Every API version that the cluster serves.
    pub kinds: Vec<ApiResources>,
    /// Whether a `lookup` found a Secret, or listed them.
    pub has_secret: bool,
    /// A call that got no real answer.
    pub(super) failure: Option<ClusterError>,
}

pub struct Proxy<'a> {
    /// Its path is random, so that no other process on the machine can use the proxy.
    pub url: String,
    prefix: String,
    listener: TcpListener,
    cluster: &'a Reader,
    lookups: Lookups,
    crds: &'a [Value],
    seen: Mutex<Seen>,
}

/// What a request that may pass asks for.
#[derive(Debug, PartialEq)]
enum Read {
    Version,
    Groups,
    /// The kinds of one API version.
    Kinds(String),
    Objects {
        is_secret: bool,
    },
}

/// `None` for anything but discovery, a get or a list.
fn classify(path: &str, query: &str) -> Option<Read> {
    let mut names = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split('=').next());
    let is_plain = |part: &&str| !matches!(*part, "" | "." | "..") && !part.to_lowercase().contains("%2");
    let parts: Vec<_> = path.strip_prefix('/')?.split('/').collect();
    if !parts.iter().all(is_plain)
        || !names.all(|name| matches!(name, Some("timeout" | "limit" | "continue" | "labelSelector")))
    {
        return None;
    }
    let (api_version, rest) = match parts[..] {
        ["version"] => return Some(Read::Version),
        ["api" | "apis"] => return Some(Read::Groups),
        ["api", version, ref rest @ ..] => (version.to_owned(), rest),
        ["apis", group, version, ref rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let plural = match *rest {
        [] => return Some(Read::Kinds(api_version)),
        ["watch" | "proxy", ..] | ["namespaces", _, "status" | "finalize"] => return None,
        [plural] | [plural, _] | ["namespaces", _, plural] | ["namespaces", _, plural, _] => plural,
        _ => return None,
    };
    Some(Read::Objects { is_secret: api_version == "v1" && plural == "secrets" })
}

impl<'a> Proxy<'a> {
    pub async fn bind(cluster: &'a Reader, lookups: Lookups, crds: &'a [Value]) -> io::Result<Self> {
        let (listener, prefix) = (TcpListener::bind("127.0.0.1:0").await?, format!("/{}", uuid::Uuid::new_v4()));
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        Ok(Self { url, prefix, listener, cluster, lookups, crds, seen: Mutex::default() })
    }

    /// Serves until it is dropped, and ends by itself only if it can accept no more connections.
    pub async fn serve(&self) -> io::Error {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        let service = service_fn(|request: Request<_>| self.answer(request.map(drop)));
                        connections.push(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                    }
                    Err(error) => return error,
                },
                Some(_) = connections.next() => {}
            }
        }
    }

    pub fn into_seen(self) -> Seen {
        self.seen.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(&self, request: Request<()>) -> Result<Response<Full<Bytes>>, Infallible> {
        let RawReply { status, content_type, body } = self.pass_on(&request).await.unwrap_or_else(|error| {
            self.seen.lock().unwrap_or_else(PoisonError::into_inner).failure = Some(error);
            refusal(StatusCode::BAD_GATEWAY, "InternalError")
        });
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
        Ok(response)
    }

    async fn pass_on(&self, request: &Request<()>) -> Result<RawReply, ClusterError> {
        let (uri, headers) = (request.uri(), request.headers());
        let is_get = request.method() == Method::GET && !headers.contains_key(header::UPGRADE);
        let (path, query) = (uri.path().strip_prefix(&self.prefix).filter(|_| is_get), uri.query().unwrap_or_default());
        let Some((path, read)) = path.and_then(|path| Some((path, classify(path, query)?))) else {
            return Ok(refusal(StatusCode::FORBIDDEN, "Forbidden"));
        };
        if let (Lookups::NoSecrets, Read::Objects { is_secret: true }) | (Lookups::Nothing, Read::Objects { .. }) =
            (self.lookups, &read)
        {
            return Ok(refusal(StatusCode::NOT_FOUND, "NotFound"));
        }
        // Only discovery needs Helm's own choice of format. Anything else must be JSON, so that we can read it too.
        let asked = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).filter(|_| read == Read::Groups);
        let mut reply = self.cluster.get_raw(&format!("{path}?{query}"), asked.unwrap_or("application/json")).await?;
        let code = reply.status.as_u16();
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        match read {
            // One extension API server that is down must not stop every release, and it does not stop Helm either.
            Read::Kinds(api_version) => assumed::add_to_version(&mut reply, &api_version, self.crds),
            _ if code == 401 || code == 429 || code >= 500 => {
                let message = format!("the API server answered {} to a request from Helm", reply.status);
                return Err(ClusterError::Api { code, reason: String::new(), message });
            }
            Read::Groups => {
                let served = serde_json::from_slice::<ServedKinds>(&reply.body).unwrap_or_default();
                seen.kinds.extend(served.into_versions());
                if path == "/apis" {
                    assumed::add_to_groups(&mut reply, self.crds);
                }
            }
            Read::Objects { is_secret: true } if reply.status.is_success() => seen.has_secret = true,
            Read::Version | Read::Objects { .. } => {}
        }
        Ok(reply)
    }
}

fn refusal(status: StatusCode, reason: &str) -> RawReply {
    let body =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status.as_u16(), "reason": reason});
    RawReply {
        status,
        content_type: Some(header::HeaderValue::from_static("application/json")),
        body: body.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use podless_core::cluster::{Connection, Kubeconfig};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[test]
    fn only_discovery_gets_and_lists_pass() {
        for (target, passes) in [
            ("/version?timeout=32s", true),
            ("/apis", true),
            ("/apis/apps/v1", true),
            ("/api/v1/nodes?limit=500&continue=abc", true),
            ("/api/v1/namespaces/a", true),
            ("/api/v1/namespaces/a/secrets/b", true),
            ("/apis/apps/v1/namespaces/a/deployments", true),
            ("/api/v1/secrets?watch=true", false),
            ("/api/v1/secrets?%77atch=1", false),
            ("/api/v1/watch/secrets", false),
            ("/api/v1/namespaces/a/pods/b/log", false),
            ("/api/v1/namespaces/a/pods/b/exec?command=id", false),
            ("/api/v1/namespaces/a/pods/b%2Flog", false),
            ("/api/v1/namespaces/a/finalize", false),
            ("/api/v1/nodes/a/proxy", false),
            ("/api/v1/../../logs", false),
            ("/metrics", false),
        ] {
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            assert_eq!(classify(path, query).is_some(), passes, "{target}");
        }
    }

    #[tokio::test]
    async fn a_write_or_a_stranger_never_reaches_the_cluster() {
        // Nothing listens there any more, so a request that is passed on gets a 502.
        let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
        let config = json!({"contexts": [{"name": "a", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{closed}")}}]});
        let connection = Connection::new(Kubeconfig::from_secret(config.to_string().as_bytes()).unwrap()).await;
        let cluster = Reader::new("c", connection.unwrap(), Arc::default());
        let proxy = Proxy::bind(&cluster, Lookups::Live, &[]).await.unwrap();
        let prefix = &proxy.prefix;
        let requests = async {
            for (start, header, status) in [
                (format!("GET {prefix}/api/v1/secrets"), "", "502"),
                ("GET /api/v1/secrets".into(), "", "403"),
                (format!("DELETE {prefix}/api/v1/secrets"), "", "403"),
                (format!("POST {prefix}/api/v1/namespaces"), "", "403"),
                (format!("GET {prefix}/api/v1/secrets"), "upgrade: websocket\r\n", "403"),
            ] {
                let (mut stream, mut reply) =
                    (TcpStream::connect(proxy.listener.local_addr().unwrap()).await.unwrap(), String::new());
                stream
                    .write_all(format!("{start} HTTP/1.1\r\n{header}connection: close\r\n\r\n").as_bytes())
                    .await
                    .unwrap();
                stream.read_to_string(&mut reply).await.unwrap();
                assert_eq!(&reply[9..12], status, "{start}");
            }
        };
        tokio::select! {
            () = requests => {}
            error = proxy.serve() => panic!("{error}"),
        }
        assert!(proxy.into_seen().failure.is_some_and(|error| error.is_unreachable()));
    }
}
