//! What a receiver's secret holds: plain words, or JSON as the console of Secrets Manager writes it.

use podless_core::util::text::decode;
use serde::Deserialize;
use url::Url;

use super::error::Undelivered;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The URL, or the token.
    #[serde(rename = "url", alias = "token")]
    pub value: String,
    /// A webhook's signing keys, with white space between them.
    #[serde(default, rename = "key")]
    pub keys: String,
}

impl Secret {
    pub fn parse(bytes: &[u8]) -> Result<Self, Undelivered> {
        let text = decode(bytes).ok_or(Undelivered::Content("text"))?;
        let text = text.trim();
        if text.starts_with('{') {
            let fields = "plain text, or JSON that has `url` or `token`, and no other field but `key`";
            return serde_json::from_str(text).map_err(|_| Undelivered::Content(fields));
        }
        let (value, keys) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        Ok(Self { value: value.into(), keys: keys.into() })
    }

    pub fn url(&self) -> Result<Url, Undelivered> {
        Url::parse(&self.value).map_err(|_| Undelivered::Content("a URL such as https://hooks.example.com/abc"))
    }
}
