//! Named settings. A function's environment gives the defaults, and each cluster may override them.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

pub const RESYNC_PERIOD: Setting<Duration> =
    Setting::new("RESYNC_PERIOD", "10h", duration, "How often a settled object is stepped anyway");
pub const RETRY_FIRST: Setting<Duration> =
    Setting::new("RETRY_FIRST", "1m", duration, "The longest wait before the first retry of a failed step");
pub const RETRY_MAX: Setting<Duration> = Setting::new("RETRY_MAX", "15m", duration, "The longest wait between retries");
pub const TIMER_GRACE: Setting<Duration> =
    Setting::new("TIMER_GRACE", "2m", duration, "How late a timer may be before the sweep sends it again");
pub const SCAN_INTERVAL: Setting<Scans> = Setting::new(
    "SCAN_INTERVAL",
    "sweep",
    scans,
    "How often a cluster is scanned: at every sweep, after a duration such as 10m, or off",
);

/// The settings of the engine itself, which every reconciler has.
pub const ENGINE: &[&dyn Declared] = &[&RESYNC_PERIOD, &RETRY_FIRST, &RETRY_MAX, &TIMER_GRACE, &SCAN_INTERVAL];

pub struct Setting<T> {
    name: &'static str,
    default: &'static str,
    parse: fn(&str) -> Result<T, String>,
    about: &'static str,
    remedy: Option<&'static str>,
}

impl<T> Setting<T> {
    pub const fn new(
        name: &'static str,
        default: &'static str,
        parse: fn(&str) -> Result<T, String>,
        about: &'static str,
    ) -> Self {
        Self { name, default, parse, about, remedy: None }
    }

    /// Marks a setting whose default suits few users. `podless doctor` gives this remedy while it is not set.
    pub const fn expected(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }
}

/// A [`Setting`] of any type, so that values can be checked where they are given.
pub trait Declared: Sync {
    fn name(&self) -> &'static str;
    fn default(&self) -> &'static str;
    fn about(&self) -> &'static str;
    fn check(&self, settings: &Settings) -> Result<(), SettingError>;
    /// What to do, if the setting is [expected](Setting::expected) and not set.
    fn remedy_if_unset(&self, settings: &Settings) -> Option<&'static str>;
}

impl<T> Declared for Setting<T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn default(&self) -> &'static str {
        self.default
    }

    fn about(&self) -> &'static str {
        self.about
    }

    fn check(&self, settings: &Settings) -> Result<(), SettingError> {
        settings.get(self).map(drop)
    }

    fn remedy_if_unset(&self, settings: &Settings) -> Option<&'static str> {
        // A stack passes the default for a parameter that was not given.
        self.remedy.filter(|_| settings.text(self.name).is_none_or(|value| ["", self.default].contains(&value.trim())))
    }
}

/// Takes any text.
#[allow(clippy::unnecessary_wraps, reason = "the signature of a setting's parser")]
pub fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

/// Parses `KEY=VALUE,KEY=VALUE`.
pub fn pairs<K: FromStr + Ord>(text: &str) -> Result<BTreeMap<K, String>, String> {
    let mut pairs = BTreeMap::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let parsed = item.split_once('=').and_then(|(key, value)| Some((key.trim().parse().ok()?, value.trim())));
        let (key, value) = parsed
            .filter(|(_, value)| !value.is_empty())
            .ok_or_else(|| format!("{item:?} is not a KEY=VALUE that fits"))?;
        if pairs.insert(key, value.to_owned()).is_some() {
            return Err(format!("the key of {item:?} is given twice"));
        }
    }
    Ok(pairs)
}

/// Parses a length of time above zero, such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be above zero".into()),
        Ok(duration) => Ok(duration),
        Err(_) => Err("expected a duration such as 90s or 1h30m".into()),
    }
}

/// When the sweep asks for a cluster's scan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scans {
    EverySweep,
    Every(Duration),
    Off,
}

fn scans(text: &str) -> Result<Scans, String> {
    match text {
        "sweep" => Ok(Scans::EverySweep),
        "off" => Ok(Scans::Off),
        _ => duration(text).map(Scans::Every).map_err(|_| "expected sweep, off, or a duration such as 10m".into()),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("setting {name} cannot be {value:?}: {reason}")]
    Invalid { name: &'static str, value: String, reason: String },
    #[error("there is no setting {name}; the settings are {known}")]
    Unknown { name: String, known: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Reads the declared settings from the environment. An empty variable counts as unset.
    pub fn from_env(declared: &[&dyn Declared]) -> Result<Self, SettingError> {
        let given = declared.iter().filter_map(|setting| Some((setting.name(), std::env::var(setting.name()).ok()?)));
        let settings: Self = given.filter(|(_, value)| !value.is_empty()).collect();
        settings.check(declared)?;
        Ok(settings)
    }

    pub fn get<T>(&self, setting: &Setting<T>) -> Result<T, SettingError> {
        let value = self.text(setting.name).unwrap_or(setting.default);
        (setting.parse)(value).map_err(|reason| SettingError::Invalid {
            name: setting.name,
            value: value.into(),
            reason,
        })
    }

    /// The value that was given for this name, unparsed.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Every value that was given, by name and unparsed.
    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    /// These settings with `overrides` on top.
    pub fn with(&self, overrides: &Self) -> Self {
        self.0.iter().chain(&overrides.0).collect()
    }

    /// Refuses names that are not declared, and values that do not parse.
    pub fn check(&self, declared: &[&dyn Declared]) -> Result<(), SettingError> {
        let known: Vec<_> = declared.iter().map(|setting| setting.name()).collect();
        if let Some(name) = self.0.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(SettingError::Unknown { name: name.clone(), known: known.join(", ") });
        }
        declared.iter().try_for_each(|setting| setting.check(self))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Settings {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// The engine's own settings, parsed.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub resync: Duration,
    pub retry_first: Duration,
    pub retry_max: Duration,
    pub grace: Duration,
    pub scans: Scans,
}

impl Timing {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            resync: settings.get(&RESYNC_PERIOD)?,
            retry_first: settings.get(&RETRY_FIRST)?,
            retry_max: settings.get(&RETRY_MAX)?,
            grace: settings.get(&TIMER_GRACE)?,
            scans: settings.get(&SCAN_INTERVAL)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_overrides_the_defaults() {
        let defaults = Settings::from_iter([("RETRY_MAX", "1h30m"), ("RETRY_FIRST", "5s")]);
        let timing = Timing::from_settings(&defaults.with(&Settings::from_iter([("RETRY_FIRST", "2s")]))).unwrap();
        let seconds = [timing.retry_first, timing.retry_max, timing.grace].map(|delay| delay.as_secs());
        assert_eq!(seconds, [2, 5400, 120]);
    }

    #[test]
    fn mistakes_are_named() {
        for (name, value, message) in [
            ("RETRY_MAX", "5", "setting RETRY_MAX cannot be \"5\": expected a duration such as 90s or 1h30m"),
            (
                "SCAN_INTERVAL",
                "0",
                "setting SCAN_INTERVAL cannot be \"0\": expected sweep, off, or a duration such as 10m",
            ),
            ("RETRY_MAX", "0s", "setting RETRY_MAX cannot be \"0s\": it must be above zero"),
            (
                "RETRY",
                "5s",
                "there is no setting RETRY; the settings are RESYNC_PERIOD, RETRY_FIRST, RETRY_MAX, TIMER_GRACE, SCAN_INTERVAL",
            ),
        ] {
            assert_eq!(Settings::from_iter([(name, value)]).check(ENGINE).unwrap_err().to_string(), message);
        }
    }

    proptest::proptest! {
        #[test]
        fn pairs_that_parse_come_back_the_same(text in "([a-c ]{0,2}=?[a-cé= ]{0,3},?){0,4}") {
            if let Ok(parsed) = pairs::<String>(&text) {
                let written: Vec<_> = parsed.iter().map(|(key, value)| format!("{key}={value}")).collect();
                assert_eq!(pairs(&written.join(",")), Ok(parsed));
            }
        }

        #[test]
        fn a_duration_is_above_zero_or_refused(text in "([0-9]{1,21}(ns|s|m|h|y| |-|é)?){0,3}") {
            assert!(duration(&text).ok().is_none_or(|duration| !duration.is_zero()));
        }
    }
}
