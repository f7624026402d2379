//! The times at which objects delete themselves.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Never,
    /// It fits the CRD's pattern but is no time, like the 30th of February.
    Unreadable,
    Ahead(Timestamp),
    Reached,
}

impl Expiry {
    pub fn of(field: Option<&str>, now: Timestamp) -> Self {
        match field.map(str::parse::<Timestamp>) {
            None => Self::Never,
            Some(Err(_)) => Self::Unreadable,
            Some(Ok(time)) if time > now => Self::Ahead(time),
            Some(Ok(_)) => Self::Reached,
        }
    }
}

/// In UTC and whole seconds, the only form that the CRDs accept.
pub fn format(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_reached_on_the_second() {
        let now: Timestamp = "2030-01-02T03:04:05Z".parse().unwrap();
        for (field, expected) in [
            (None, Expiry::Never),
            (Some("2030-02-30T00:00:00Z"), Expiry::Unreadable),
            (Some("2030-01-02T03:04:05Z"), Expiry::Reached),
            (Some("2030-01-02T03:04:06Z"), Expiry::Ahead(now + std::time::Duration::from_secs(1))),
        ] {
            assert_eq!(Expiry::of(field, now), expected, "{field:?}");
        }
        assert_eq!(format("2030-01-02T04:04:05.9+01:00".parse().unwrap()), "2030-01-02T03:04:05Z");
    }

    proptest::proptest! {
        #[test]
        fn a_time_comes_back_the_same_or_is_unreadable(text in "20[0-9]{2}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6]0:00Z") {
            match Expiry::of(Some(&text), Timestamp::UNIX_EPOCH) {
                Expiry::Ahead(time) => assert_eq!(format(time), text),
                other => assert_eq!(other, Expiry::Unreadable),
            }
        }
    }
}
