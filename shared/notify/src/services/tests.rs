use jiff::Timestamp;
use podless_sets::notification::Event;
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::path};

use super::*;

const KEY: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const STATUSES: &str = "/api/v3/repos/team/platform/statuses/abc";

fn now() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

fn halted(details: &[String]) -> Notification {
    let notification = Notification::new(Event::Halted, &json!(1), now(), "Rollout 2 has halted");
    let (remedy, commit) = (Some("Run `podless why`.".into()), Some("abc".into()));
    Notification { remedy, commit, rollout: Some(2), ..notification.about(details, vec!["dev".into()]) }
}

/// Sends to a new server, whose address takes the place of `URL` in the secret.
async fn send(
    service: Service,
    secret: &[u8],
    notification: &Notification,
    reply: ResponseTemplate,
) -> (Result<(), Undelivered>, Vec<Request>) {
    let server = MockServer::start().await;
    Mock::given(path("/moved")).respond_with(ResponseTemplate::new(201)).mount(&server).await;
    Mock::given(wiremock::matchers::any()).respond_with(reply).mount(&server).await;
    let secret = String::from_utf8_lossy(secret).replace("URL", &format!("{}/hunter2", server.uri()));
    let repository = format!("{}/team/platform.git", server.uri());
    let result = async {
        let secret = Secret::parse(secret.as_bytes())?;
        post(&Http::default(), service, &secret, ("platform", Some(&repository)), notification, now()).await
    };
    (result.await, server.received_requests().await.unwrap())
}

async fn sent(service: Service, secret: &str, notification: &Notification) -> (Request, Value) {
    let (result, mut requests) = send(service, secret.as_bytes(), notification, ResponseTemplate::new(200)).await;
    assert!(result.is_ok() && requests.len() == 1, "{secret:?}: {result:?}");
    let request = requests.remove(0);
    let body = request.body_json().unwrap();
    (request, body)
}

#[tokio::test]
async fn text_from_a_chart_stays_text_on_slack_and_mentions_nobody() {
    let detail = "<!channel> @here <https://a.example|b> &lt;\nRun `rm`".to_owned();
    let (_, body) = sent(Service::Slack, "URL", &halted(&[detail])).await;
    let text = "platform: Rollout 2 has halted\n\
        - &lt;!channel&gt; @\u{2060}here &lt;https://a.example|b&gt; &amp;lt; Run `rm`\nRun `podless why`.";
    assert_eq!(body, json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false}));
}

#[tokio::test]
async fn the_longest_notification_fits_each_service() {
    let details = vec!["&😀".repeat(2_000); 100];
    let notification = halted(&[]).about(&details, vec!["c".repeat(63); 10_000]);
    let text = sent(Service::Slack, "URL", &notification).await.1["text"].as_str().unwrap().to_owned();
    assert!(text.len() <= 4_000 && text.ends_with("\n...\nRun `podless why`."), "{text}");
    assert!(sent(Service::Webhook, "URL", &notification).await.0.body.len() < 20_000);
    let description = sent(Service::GitHub, "token", &notification).await.1["description"].as_str().unwrap().to_owned();
    assert!(description.len() <= 140 && description.starts_with("Rollout 2 has halted: &") && description.is_ascii());
}

/// The example is the one that the specification's own libraries are tested with.
#[test]
fn a_signature_is_that_of_the_standard_webhooks_specification() {
    let signature = webhook::sign(KEY, r#"msg_p5jXN8AQM9LWM0D4loKWxJek.1614265330.{"test": 2432232314}"#);
    assert_eq!(signature.unwrap(), "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}

#[tokio::test]
async fn a_webhook_is_signed_with_each_key_however_its_secret_was_saved() {
    let notification = halted(&["it crashes".into()]);
    for (secret, keys) in [
        ("URL".into(), 0),
        ("\u{feff} URL\r\n".into(), 0),
        (format!("URL {KEY}"), 1),
        (format!("URL\r\n{KEY}\r\n{KEY}\r\n"), 2),
        (format!(r#"{{"url": "URL", "key": "{KEY}"}}"#), 1),
    ] {
        let (request, body) = sent(Service::Webhook, &secret, &notification).await;
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let content = format!("{}.1800000000.{}", notification.id, String::from_utf8_lossy(&request.body));
        let signatures = vec![webhook::sign(KEY, &content).unwrap(); keys].join(" ");
        assert_eq!(header("webhook-signature"), (keys > 0).then_some(signatures));
        assert_eq!(
            (header("webhook-id").unwrap(), header("webhook-timestamp").unwrap()),
            (notification.id.clone(), "1800000000".into())
        );
        let data = json!({
            "set": "platform", "summary": "Rollout 2 has halted", "details": ["it crashes"], "remedy": "Run `podless why`.",
            "rollout": 2, "commit": "abc", "clusters": ["dev"], "addons": [],
        });
        assert_eq!(body, json!({"type": "halted", "timestamp": "2027-01-15T08:00:00Z", "data": data}));
    }
}

#[tokio::test]
async fn a_mistake_in_a_secret_is_named_and_nothing_of_it_is_quoted_or_sent() {
    for (service, secret, cause) in [
        (Service::Slack, "", "must hold a URL"),
        (Service::Slack, "hunter2", "must hold a URL"),
        (Service::Slack, "ftp://127.0.0.1/hunter2", "only https"),
        (Service::Slack, r#"{"webhook": "URL"}"#, "JSON that has `url`"),
        (Service::Webhook, "URL hunter2", "`whsec_`"),
        (Service::Webhook, "URL whsec_aHVudGVyMg==", "24 to 64 bytes"),
        (Service::GitHub, "URL", "a token, and nothing else"),
        (Service::GitHub, "user:hunter2", "a token, and nothing else"),
    ] {
        let (result, requests) = send(service, secret.as_bytes(), &halted(&[]), ResponseTemplate::new(200)).await;
        let error = podless_core::util::text::describe(&result.unwrap_err());
        assert!(error.contains(cause) && !error.contains("hunter2") && requests.is_empty(), "{secret}: {error}");
    }
}

#[tokio::test]
async fn each_refusal_is_final_or_asks_for_its_wait() {
    let used_up = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1800000700")];
    for (service, status, headers, expected) in [
        (Service::Slack, 429, &[("retry-after", "30")][..], (false, Some(30))),
        (Service::Slack, 400, &[], (true, None)),
        // The channel or the hook is gone, and a new URL in the secret mends that.
        (Service::Slack, 404, &[], (false, None)),
        (Service::Slack, 410, &[], (false, None)),
        (Service::Webhook, 503, &[("retry-after", "Fri, 15 Jan 2027 08:02:00 GMT")], (false, Some(120))),
        (Service::Webhook, 400, &[], (false, None)),
        (Service::Webhook, 410, &[], (true, None)),
        (Service::Webhook, 307, &[("location", "/moved")], (false, None)),
        (Service::GitHub, 403, &[("retry-after", "90")], (false, Some(90))),
        (Service::GitHub, 403, &used_up, (false, Some(700))),
        (Service::GitHub, 429, &[], (false, Some(60))),
        (Service::GitHub, 422, &[], (true, None)),
        (Service::GitHub, 307, &[("location", "http://127.0.0.1:1/moved")], (false, None)),
    ] {
        let secret = if service == Service::GitHub { "token" } else { "URL" };
        let reply = ResponseTemplate::new(status).append_headers(headers.iter().copied());
        let error = send(service, secret.as_bytes(), &halted(&[]), reply).await.0.unwrap_err();
        assert!(error.to_string().contains(&status.to_string()), "{error}");
        assert_eq!((error.is_final(), error.wait().map(|wait| wait.as_secs())), expected, "{service:?} {status}");
    }
}

#[tokio::test]
async fn each_event_has_one_state_on_github() {
    for (event, has_failures, state, context) in [
        (Event::Started, false, "pending", "podless/platform"),
        (Event::Approval, false, "pending", "podless/platform"),
        (Event::Complete, false, "success", "podless/platform"),
        (Event::Complete, true, "failure", "podless/platform"),
        (Event::Halted, false, "failure", "podless/platform"),
        (Event::RolledBack, false, "failure", "podless/platform"),
        (Event::Refused, false, "failure", "podless/platform"),
        (Event::Test, false, "success", "podless/platform/test"),
    ] {
        let clusters = Vec::from_iter(has_failures.then(|| "dev".into()));
        let (request, body) =
            sent(Service::GitHub, r#"{"token": "t"}"#, &Notification { event, clusters, ..halted(&[]) }).await;
        assert_eq!((request.url.path(), &request.headers["authorization"]), (STATUSES, &"Bearer t".parse().unwrap()));
        assert_eq!(body, json!({"state": state, "context": context, "description": "Rollout 2 has halted"}));
    }
}

#[tokio::test]
async fn a_renamed_repository_is_followed() {
    let reply = ResponseTemplate::new(307).append_header("location", "/moved");
    let (result, requests) = send(Service::GitHub, b"t", &halted(&[]), reply).await;
    assert!(
        result.is_ok() && requests[1].body == requests[0].body && requests[1].headers.contains_key("authorization")
    );
}

#[test]
fn the_api_is_found_from_the_url_of_the_source() {
    for (repository, api) in [
        ("https://github.com/a/b.git", Some("https://api.github.com")),
        ("https://github.com/a/b/", Some("https://api.github.com")),
        ("https://corp.ghe.com/a/b", Some("https://api.corp.ghe.com")),
        ("https://git.example.com:8443/a/b.git", Some("https://git.example.com:8443/api/v3")),
        ("https://git.example.com/b.git", None),
        ("https://git.example.com/group/a/b.git", None),
    ] {
        let expected = api.map(|api| format!("{api}/repos/a/b/statuses/abc"));
        assert_eq!(github::statuses_url(repository, "abc").map(String::from), expected);
    }
}
