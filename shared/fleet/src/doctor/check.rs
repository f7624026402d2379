//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Odd, but it may be meant.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub verdict: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

/// What a check is about. Only a check that passes can be made without a remedy.
pub struct Subject(pub String);

impl Subject {
    pub fn ok(self, detail: impl Into<String>) -> Check {
        Check { subject: self.0, verdict: Verdict::Ok, detail: detail.into(), remedy: None }
    }

    pub fn warning(self, detail: impl Into<String>, remedy: impl Into<String>) -> Check {
        Check { verdict: Verdict::Warning, remedy: Some(remedy.into()), ..self.ok(detail) }
    }

    pub fn failed(self, detail: impl Into<String>, remedy: impl Into<String>) -> Check {
        Check { verdict: Verdict::Failed, ..self.warning(detail, remedy) }
    }
}

pub fn failures(checks: &[Check]) -> usize {
    checks.iter().filter(|check| check.verdict == Verdict::Failed).count()
}
