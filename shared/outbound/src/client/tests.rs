//! The HTTP client that reconcilers share, against servers on loopback.

use std::time::Duration;

use anyhow::Result;
use podless_core::util::guard::Refusal;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::{Authorization, Call, Http, HttpError};

const PATIENCE: Duration = Duration::from_mins(1);

#[tokio::test]
async fn redirects_are_guarded_and_replies_bounded() -> Result<()> {
    let (first, second) = (MockServer::start().await, MockServer::start().await);
    for (from, to) in [
        ("/near", "/far".to_owned()),
        ("/far", format!("{}/end", second.uri())),
        ("/round", "/round".to_owned()),
        ("/refused", format!("http://user:password@{}/end", second.address())),
    ] {
        Mock::given(path(from))
            .respond_with(ResponseTemplate::new(303).insert_header("location", to))
            .mount(&first)
            .await;
    }
    Mock::given(path("/end")).respond_with(ResponseTemplate::new(200).set_body_string("12345")).mount(&second).await;
    let (http, login) = (Http::default(), Authorization::basic("a", "b")?);
    let url = |path: &str| format!("http://localhost:{}{path}", first.address().port()).parse();

    let reply = http.send(Call::get(url("/near")?, PATIENCE).authorized(Some(&login)).reading(5)).await?;
    assert_eq!(reply.body, b"12345");
    let refused = http.send(Call::get(url("/refused")?, PATIENCE)).await;
    assert!(matches!(refused, Err(HttpError::Refused(Refusal::Credentials))));
    assert_eq!(http.send(Call::delete(url("/far")?, PATIENCE)).await?.status, 303);
    for (server, expected) in [(&first, &[true, true, false, false][..]), (&second, &[false])] {
        let requests = server.received_requests().await.unwrap_or_default();
        let authorized: Vec<_> = requests.iter().map(|request| request.headers.contains_key("authorization")).collect();
        assert_eq!(authorized, expected, "credentials stay with their origin");
    }

    assert!(matches!(http.send(Call::get(url("/far")?, PATIENCE).reading(4)).await, Err(HttpError::TooLarge(4))));
    assert!(matches!(http.send(Call::get(url("/round")?, PATIENCE)).await, Err(HttpError::Redirects)));
    Ok(())
}
