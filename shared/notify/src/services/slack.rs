//! A message for one of Slack's incoming webhooks. It is plain text, so nothing that a chart wrote is markup.

use std::time::Duration;

use podless_outbound::Call;
use podless_sets::notification::Notification;
use serde_json::json;

use super::{error::Undelivered, secret::Secret};

/// Slack asks for messages of at most this many characters.
const TEXT_LIMIT: usize = 4_000;
const CUT: &str = "\n...";

pub fn call(secret: &Secret, set: &str, notification: &Notification, timeout: Duration) -> Result<Call, Undelivered> {
    let body = json!({"text": text(set, notification), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});
    Ok(Call::post(secret.url()?, "application/json", body.to_string().into(), timeout))
}

/// The summary and the next command always fit, and the details have the room that is left.
fn text(set: &str, Notification { summary, details, remedy, .. }: &Notification) -> String {
    let end = remedy.as_ref().map(|remedy| format!("\n{}", escape(remedy))).unwrap_or_default();
    let mut text = escape(&format!("{set}: {summary}"));
    for line in details.iter().map(|line| format!("\n- {}", escape(line))) {
        if text.len() + line.len() + CUT.len() + end.len() > TEXT_LIMIT {
            text.push_str(CUT);
            break;
        }
        text.push_str(&line);
    }
    text + &end
}

/// Slack's mentions and links begin with `<`. Other chats take the same JSON, and there a bare `@` is a mention.
fn escape(line: &str) -> String {
    let line = line.replace(char::is_control, " ").replace('@', "@\u{2060}");
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
