//! The receivers of a set's notifications.

use podless_sets::notification::{Event, Receiver, Service};

use super::shape::Checked;
use crate::problem::Report;

/// How a token begins, which someone may paste in place of a secret's name.
const TOKENS: [&str; 6] = ["github_pat_", "ghp_", "gho_", "ghs_", "whsec_", "xoxb-"];

pub fn read(top: &Checked, report: &mut Report) -> Vec<Receiver> {
    let mut receivers = Vec::<Receiver>::new();
    for entry in top.list("notify").iter().filter(|entry| entry.value().is_some()) {
        match receiver(entry) {
            Ok(new) if receivers.iter().any(|earlier| earlier.to_string() == new.to_string()) => {
                report.error(entry.place, format!("notify has {new} twice; give one entry all its events"));
            }
            Ok(new) => receivers.push(new),
            Err(mistake) => report.error(entry.place, mistake),
        }
    }
    receivers
}

/// A mistake does not quote the value, which may be the secret itself.
fn receiver(entry: &Checked) -> Result<Receiver, String> {
    let named = Service::ALL.into_iter().filter_map(|service| Some((service, entry.get(service.as_str())?.text()?)));
    let [(service, secret)] = named.collect::<Vec<_>>()[..] else {
        return Err("each entry of notify needs exactly one of `slack`, `webhook` and `github`".into());
    };
    // These are the characters of a secret's name in Secrets Manager, and the colon of an ARN.
    let is_name = secret.chars().all(|letter| letter.is_ascii_alphanumeric() || "/_+=.@-:".contains(letter));
    let is_value = secret.contains("://") || secret.starts_with("hooks.slack.com");
    if secret.is_empty() || !is_name || is_value || TOKENS.iter().any(|start| secret.starts_with(start)) {
        return Err(format!(
            "`{}` must be the name of a secret, which in turn holds the URL or token",
            service.as_str()
        ));
    }
    let on = entry.get("on").and_then(|on| serde_json::from_value(on.value()?).ok());
    let receiver = Receiver { service, secret: secret.into(), on: on.unwrap_or_else(|| service.default_events()) };
    if service == Service::GitHub && [Event::Degraded, Event::Drifted].iter().any(|event| receiver.on.contains(event)) {
        return Err("`github` cannot be told of `degraded` or `drifted`, since those are about no commit".into());
    }
    Ok(receiver)
}
