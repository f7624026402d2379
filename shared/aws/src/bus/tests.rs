//! `PutEvents` can succeed and still refuse some entries, which the emulator never does.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use podless_core::{Key, Message, ObjectRef, util::text::describe};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::header};

/// Publishes pokes for `a`, `b` and `c` to a bus that refuses `b` so many times. Returns each call's names, and any error.
async fn publish(refusals: usize) -> Result<(Vec<String>, Option<String>)> {
    let (server, calls) = (MockServer::start().await, Arc::new(Mutex::new(Vec::new())));
    let seen = calls.clone();
    let answer = move |request: &Request| {
        let body: Value = request.body_json().unwrap_or_default();
        let name = |entry: &Value| {
            let detail: Value = serde_json::from_str(entry["Detail"].as_str()?).ok()?;
            detail["key"]["name"].as_str().map(str::to_owned)
        };
        let names: Vec<_> = body["Entries"].as_array().into_iter().flatten().filter_map(name).collect();
        let mut calls = seen.lock().unwrap_or_else(PoisonError::into_inner);
        let refusing = calls.len() < refusals;
        calls.push(names.concat());
        let result = |name: &String| {
            if refusing && name == "b" { json!({"ErrorCode": "ThrottlingException"}) } else { json!({"EventId": name}) }
        };
        let entries: Vec<_> = names.iter().map(result).collect();
        ResponseTemplate::new(200).set_body_json(json!({"FailedEntryCount": u8::from(refusing), "Entries": entries}))
    };
    Mock::given(header("x-amz-target", "AWSEvents.PutEvents")).respond_with(answer).mount(&server).await;

    let config = crate::config().test_credentials().region("us-east-1").endpoint_url(server.uri()).load().await;
    let stack = crate::Stack {
        table: "table".into(),
        bus: "bus".into(),
        secret_prefix: String::new(),
        values_prefixes: String::new(),
    };
    let poke = |name| Message::Poke { key: Key::new("packages", "c1", ObjectRef::new("Package", "ns", name)) };
    let published = stack.ports(&config, None).waker.publish(&["a", "b", "c"].map(poke)).await;
    let calls = calls.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok((calls, published.err().map(|error| describe(&error))))
}

#[tokio::test]
async fn only_refused_entries_are_sent_again() -> Result<()> {
    let (calls, error) = publish(2).await?;
    assert_eq!((calls.join(" "), error), ("abc b b".into(), None));
    Ok(())
}

#[tokio::test]
async fn an_entry_that_is_always_refused_is_an_error() -> Result<()> {
    let (calls, error) = publish(usize::MAX).await?;
    assert_eq!(calls, ["abc", "b", "b", "b"]);
    assert!(error.as_ref().is_some_and(|error| error.contains("ThrottlingException")), "{error:?}");
    Ok(())
}
