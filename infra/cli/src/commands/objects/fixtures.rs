//! Records for the tests of what `status` and `why` print.

use jiff::Timestamp;
use podless_core::{
    Key, Next, ObjectRef, Report,
    store::{Outcome, Record},
};
use podless_fleet::{Reconcilers, view::Object};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn package(name: &str) -> ObjectRef {
    ObjectRef::new("Package", "ns", name)
}

/// At second 1,000 the record is ten minutes old. It is settled, or has an error and is retried in half a minute.
pub fn record(name: &str, report: Report, error: Option<&str>) -> Record {
    let (condition, next) = (report.condition, error.is_none().then_some(Next::Settled));
    Record {
        condition,
        last: Some(Outcome { at: at(700), report, next, error: error.map(Into::into) }),
        first_step: Some(at(400)),
        due: Some(at(if error.is_some() { 1_030 } else { 36_000 })),
        settled: error.is_none(),
        failures: 3 * u32::from(error.is_some()),
        ..Record::new(Key::new("packages", "c1", package(name)))
    }
}

/// The records as they are shown at second 1,000.
pub fn objects(records: impl IntoIterator<Item = Record>) -> impl Iterator<Item = Object> {
    let known = Reconcilers::new(Vec::new());
    records.into_iter().map(move |record| Object::new(record, &known, at(1_000)))
}
