//! A request, its reply, and the URL that it goes to.

use std::{fs::File, sync::Arc, time::Duration};

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use podless_core::util::throttle;
use url::Url;

use crate::{Authorization, HttpError};

/// A colon is left alone because registries match it literally in a digest.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

/// One request.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) method: Method,
    pub(crate) url: Url,
    pub(crate) timeout: Duration,
    pub(crate) authorization: Option<Authorization>,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// With its media type.
    pub(crate) body: Option<(&'static str, Vec<u8>)>,
    pub(crate) limit: Option<usize>,
    pub(crate) file: Option<Arc<File>>,
    pub(crate) direct: bool,
}

impl Call {
    /// `timeout` covers everything from connecting to the last byte, redirects included.
    pub fn get(url: Url, timeout: Duration) -> Self {
        Self {
            method: Method::GET,
            url,
            timeout,
            authorization: None,
            headers: Vec::new(),
            body: None,
            limit: None,
            file: None,
            direct: false,
        }
    }

    pub fn head(url: Url, timeout: Duration) -> Self {
        Self { method: Method::HEAD, ..Self::get(url, timeout) }
    }

    /// A redirect is returned and not followed, so that some other page's 200 cannot pass for a deletion.
    pub fn delete(url: Url, timeout: Duration) -> Self {
        Self { method: Method::DELETE, ..Self::get(url, timeout) }
    }

    /// A redirect is returned and not followed.
    pub fn post(url: Url, media_type: &'static str, body: Vec<u8>, timeout: Duration) -> Self {
        Self { method: Method::POST, body: Some((media_type, body)), ..Self::get(url, timeout) }
    }

    pub fn put(url: Url, media_type: &'static str, body: Vec<u8>, timeout: Duration) -> Self {
        Self { method: Method::PUT, ..Self::post(url, media_type, body, timeout) }
    }

    /// The header goes only to the URL's own origin.
    pub fn authorized(self, authorization: Option<&Authorization>) -> Self {
        Self { authorization: authorization.cloned(), ..self }
    }

    pub fn accepting(self, media_types: &str) -> Self {
        self.with_header("accept", media_types)
    }

    /// The value must be no credential, since it follows a redirect to any origin.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Reads the body of a 2xx reply, and fails if it has more than `limit` bytes. Otherwise no body is read.
    pub fn reading(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Has [`Call::reading`] write the body to this file, and not keep it in memory.
    pub fn saving_to(self, file: Arc<File>) -> Self {
        Self { file: Some(file), ..self }
    }

    /// Ignores the proxy that the environment names.
    pub fn direct(self) -> Self {
        Self { direct: true, ..self }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// Where the redirects led.
    pub url: Url,
    pub(crate) headers: HeaderMap,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The wait that the header `Retry-After` asks for, whatever the status.
    pub fn retry_after(&self, now: Timestamp) -> Option<Duration> {
        throttle::retry_after(&self.headers, now)
    }
}

/// Parses a URL that paths will be added to.
pub fn base_url(text: &str) -> Result<Url, &'static str> {
    // The parser would quietly drop white space, and make up for missing slashes.
    let exact = text.contains("://") && !text.contains(|letter: char| letter.is_whitespace() || letter.is_control());
    let url = Url::parse(text).ok().filter(|url| exact && matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("expected an absolute URL such as https://example.com")?;
    let bare = url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
    bare.then_some(url).ok_or("the URL may have no credentials, query or fragment")
}

/// Adds `segments` to the path of `base`. Whatever one holds, it stays one segment.
pub fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Result<Url, HttpError> {
    let mut path = base.path().trim_end_matches('/').to_owned();
    for segment in segments {
        if matches!(segment, "" | "." | "..") {
            return Err(HttpError::Segment);
        }
        path.push('/');
        path.extend(utf8_percent_encode(segment, ESCAPED));
    }
    let mut url = base.clone();
    url.set_path(&path);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_taken_as_written() {
        for text in ["https://a.example", "https://a.example:8443/under/", "http://127.0.0.1:1"] {
            assert!(base_url(text).is_ok(), "{text}");
        }
        for text in [
            "",
            " https://a.example",
            "https://a.example\n",
            "a.example",
            "https:a.example",
            "file:///etc",
            "https://u:p@a.example",
            "https://a.example?q",
            "https://a.example#f",
        ] {
            assert!(base_url(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_segment_cannot_change_the_request() {
        let base = base_url("https://a.example/under/").unwrap();
        for (segment, expected) in [
            ("web", Some("web")),
            ("1.0.0+b", Some("1.0.0%2Bb")),
            ("../a?b#c", Some("..%2Fa%3Fb%23c")),
            ("%2e%2e", Some("%252e%252e")),
            ("é \\", Some("%C3%A9%20%5C")),
            ("", None),
            (".", None),
            ("..", None),
        ] {
            let joined = join(&base, ["api", segment]).ok().map(String::from);
            assert_eq!(joined, expected.map(|end| format!("https://a.example/under/api/{end}")), "{segment:?}");
        }
    }
}
