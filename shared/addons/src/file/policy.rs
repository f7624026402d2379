//! Waves, the deadline, and what follows a failure.

use std::time::Duration;

use podless_core::settings::duration;
use podless_rollouts::policy::{AtOnce, Policy, Wave};

use super::shape::Checked;
use crate::problem::Report;

/// Longer times are mistakes, and could overflow a clock.
const MAX_TIME: Duration = Duration::from_hours(365 * 24);

pub fn read(top: &Checked, report: &mut Report) -> Policy {
    let mut waves = Vec::<Wave>::new();
    for written in top.list("waves") {
        let wave = wave(written, report);
        if !wave.name.is_empty() && waves.iter().any(|earlier| earlier.name == wave.name) {
            report.error(written.place, format!("two waves are called {}", wave.name));
        }
        waves.push(wave);
    }
    let default = Policy::default();
    Policy {
        waves: if waves.is_empty() { default.waves } else { waves },
        deadline: top.parse("deadline", time, report).unwrap_or(default.deadline),
        rolls_back: top.get("onFailure").and_then(Checked::text) == Some("rollback"),
    }
}

fn wave(wave: &Checked, report: &mut Report) -> Wave {
    let default = Wave::named(&wave.parse("name", name, report).unwrap_or_default());
    let count = |name| usize::try_from(wave.get(name)?.value()?.as_u64()?).ok();
    for alarm in wave.list("alarms").iter().filter(|alarm| alarm.text() == Some("")) {
        report.error(alarm.place, "an alarm needs a name or an ARN");
    }
    Wave {
        clusters: wave.selector().unwrap_or_default(),
        at_once: wave.parse("atOnce", at_once, report).unwrap_or(default.at_once),
        soak: wave.parse("soak", soak, report).unwrap_or(default.soak),
        approve: wave.get("approve").and_then(Checked::value) == Some(true.into()),
        window: wave.parse("window", str::parse, report),
        alarms: wave.list("alarms").iter().filter_map(Checked::text).map(String::from).collect(),
        max_unreachable: count("maxUnreachable").unwrap_or(default.max_unreachable),
        max_failed: count("maxFailed").unwrap_or(default.max_failed),
        ..default
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=63).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.into()).ok_or("a wave's name has 1 to 63 characters, on one line")
}

fn time(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| *time <= MAX_TIME).ok_or_else(|| "it must be at most a year".into())
}

fn soak(text: &str) -> Result<Duration, String> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) { Ok(Duration::ZERO) } else { time(text) }
}

fn at_once(text: &str) -> Result<AtOnce, &'static str> {
    match text.strip_suffix('%').map_or((text.parse(), false), |percent| (percent.trim_end().parse(), true)) {
        (Ok(count @ 1..), false) => Ok(AtOnce::Clusters(count)),
        (Ok(percent @ 1..=100), true) => Ok(AtOnce::Percent(percent)),
        _ => Err("expected a whole number above 0, or a percentage from 1% to 100%"),
    }
}
