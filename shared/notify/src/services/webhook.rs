//! A webhook as version 1.0.0 of the Standard Webhooks specification describes it.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use podless_outbound::Call;
use podless_sets::notification::Notification;
use serde_json::json;
use sha2::Sha256;

use super::{error::Undelivered, secret::Secret};

pub fn call(
    secret: &Secret,
    set: &str,
    notification: &Notification,
    now: Timestamp,
    timeout: Duration,
) -> Result<Call, Undelivered> {
    let Notification { id, event, at, summary, details, remedy, rollout, commit, clusters, addons } = notification;
    let data = json!({
        "set": set, "summary": summary, "details": details, "remedy": remedy,
        "rollout": rollout, "commit": commit, "clusters": clusters, "addons": addons,
    });
    let (body, time) = (json!({"type": event, "timestamp": at, "data": data}).to_string(), now.as_second().to_string());
    let signatures = secret.keys.split_whitespace().map(|key| sign(key, &format!("{id}.{time}.{body}")));
    let signatures = signatures.collect::<Result<Vec<_>, _>>()?.join(" ");
    let call = Call::post(secret.url()?, "application/json", body.into(), timeout);
    let call = call.with_header("webhook-id", id).with_header("webhook-timestamp", &time);
    Ok(if signatures.is_empty() { call } else { call.with_header("webhook-signature", &signatures) })
}

pub(super) fn sign(key: &str, content: &str) -> Result<String, Undelivered> {
    let key = key.strip_prefix("whsec_").and_then(|key| STANDARD.decode(key).ok());
    let mac =
        key.filter(|key| (24..=64).contains(&key.len())).and_then(|key| Hmac::<Sha256>::new_from_slice(&key).ok());
    let mac =
        mac.ok_or(Undelivered::Content("a URL, and then only keys that are `whsec_` and 24 to 64 bytes in Base64"))?;
    Ok(format!("v1,{}", STANDARD.encode(mac.chain_update(content).finalize().into_bytes())))
}
