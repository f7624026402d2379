//! The envelope of a subscription.

use std::io::Write;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use podless_aws::ingest::{Batch, BatchError, Delivery, UNPACKED_LIMIT};
use serde_json::json;

const GROUP: &str = "/aws/eks/prod/cluster";
const STREAM: &str = "kube-apiserver-audit-0a1b";

fn delivery(data: &str) -> Result<Delivery> {
    Ok(serde_json::from_value(json!({"awslogs": {"data": data}}))?)
}

fn packed(text: &[u8]) -> Result<Delivery> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text)?;
    delivery(&BASE64_STANDARD.encode(gzip.finish()?))
}

fn envelope(kind: &str, group: &str, stream: &str) -> Vec<u8> {
    let events = json!([{"id": "1", "timestamp": 1, "message": "line~"}]);
    json!({"messageType": kind, "logGroup": group, "logStream": stream, "logEvents": events}).to_string().into_bytes()
}

pub fn delivery_from(group: &str) -> Result<Delivery> {
    packed(&envelope("DATA_MESSAGE", group, STREAM))
}

#[test]
fn only_an_audit_stream_gives_a_batch() -> Result<()> {
    for (kind, group, stream, expected) in [
        ("DATA_MESSAGE", GROUP, STREAM, Some(Batch { cluster: "prod".into(), lines: vec!["line~".into()] })),
        ("DATA_MESSAGE", GROUP, "kube-apiserver-0a1b", None),
        ("DATA_MESSAGE", GROUP, "authenticator-0a1b", None),
        ("CONTROL_MESSAGE", "", "", None),
    ] {
        assert_eq!(packed(&envelope(kind, group, stream))?.unpack()?, expected, "{kind} {stream}");
    }
    Ok(())
}

#[test]
fn half_a_character_does_not_spoil_the_batch() -> Result<()> {
    let text: Vec<_> =
        envelope("DATA_MESSAGE", GROUP, STREAM).iter().map(|&byte| if byte == b'~' { 0xc3 } else { byte }).collect();
    assert_eq!(packed(&text)?.unpack()?.map(|batch| batch.lines), Some(vec!["line\u{fffd}".into()]));
    Ok(())
}

#[test]
fn a_bad_batch_is_refused_with_the_cause() -> Result<()> {
    assert!(matches!(delivery("?")?.unpack(), Err(BatchError::Encoding(_))));
    assert!(matches!(delivery("bm90IGd6aXAgYXQgYWxs")?.unpack(), Err(BatchError::Compression(_))));
    assert!(matches!(packed(b"{}")?.unpack(), Err(BatchError::Shape(_))));
    assert!(matches!(packed(&vec![b' '; UNPACKED_LIMIT + 1])?.unpack(), Err(BatchError::TooLarge)));
    for group in ["/aws/lambda/prod", "/aws/eks//cluster", "/aws/eks/a/b/cluster"] {
        assert!(
            matches!(packed(&envelope("DATA_MESSAGE", group, STREAM))?.unpack(), Err(BatchError::LogGroup(_))),
            "{group}"
        );
    }
    Ok(())
}
