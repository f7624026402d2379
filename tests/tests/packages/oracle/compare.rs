//! Finds every field in which the two clusters differ.

use std::{collections::BTreeSet, fmt};

use podless_testbed::Result;
use serde_json::{Value, json};

use super::{
    order::{self, Write},
    snapshot::Snapshot,
    story::{Action, Outcome, Story},
};

/// One value for the cluster that Helm works on, and one for the cluster that podless works on.
#[derive(Default)]
pub struct Both<T> {
    pub helm: T,
    pub podless: T,
}

/// What is known when a difference is judged.
pub struct Facts<'a> {
    pub story: &'a Story,
    /// The actions so far, including the one that has just ended.
    pub actions: &'a [Action],
    pub before: &'a Both<Snapshot>,
    pub now: &'a Both<Snapshot>,
    /// Whether podless's copy of each CRD has a field that Helm's lacks. A large one can differ in thousands of places.
    pub has_more_fields: std::sync::Mutex<std::collections::BTreeMap<String, bool>>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Object(String),
    Record(u64),
    Order,
    Printed,
}

/// A value is `null` on the side that lacks it.
pub struct Difference {
    pub subject: Subject,
    /// Empty if the whole subject is missing on one side.
    pub field: Vec<String>,
    pub helm: Value,
    pub podless: Value,
}

pub fn differences(facts: &Facts, outcomes: &Both<Outcome>, writes: &Both<Vec<Write>>) -> Result<Vec<Difference>> {
    let (Both { helm, podless }, generated, mut found) = (facts.now, &facts.story.generated, Vec::new());
    let mut compare = |subject: Subject, helm: Value, podless: Value| {
        let is_missing = helm.is_null() != podless.is_null();
        let fields = if is_missing { vec![(Vec::new(), helm, podless)] } else { fields(&helm, &podless) };
        let difference = |(field, helm, podless)| Difference { subject: subject.clone(), field, helm, podless };
        found.extend(fields.into_iter().map(difference));
    };
    let lines = order::lines(writes, facts.before);
    compare(Subject::Order, json!(lines.helm.join(", ")), json!(lines.podless.join(", ")));
    compare(Subject::Printed, outcomes.helm.printed.clone(), outcomes.podless.printed.clone());
    for path in helm.objects.keys().chain(podless.objects.keys()).collect::<BTreeSet<_>>() {
        let view = |side: &Snapshot| side.object(path).map(|object| generated.mask(object));
        compare(Subject::Object(path.clone()), view(helm)?, view(podless)?);
    }
    for &revision in helm.records.keys().chain(podless.records.keys()).collect::<BTreeSet<_>>() {
        let view = |side: &Snapshot| generated.mask_record(side.record(revision));
        compare(Subject::Record(revision), view(helm)?, view(podless)?);
    }
    Ok(found)
}

/// The innermost fields that differ, each with its two values.
pub fn fields(left: &Value, right: &Value) -> Vec<(Vec<String>, Value, Value)> {
    let within = |name: String, left: &Value, right: &Value| {
        let prefixed = move |(field, left, right)| ([vec![name.clone()], field].concat(), left, right);
        fields(left, right).into_iter().map(prefixed)
    };
    match (left, right) {
        _ if left == right => Vec::new(),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let names: BTreeSet<_> =
                [left, right].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
            names.into_iter().flat_map(|name| within(name.clone(), &left[name], &right[name])).collect()
        }
        (Value::Array(lefts), Value::Array(rights)) if lefts.len() == rights.len() => {
            (0..lefts.len()).flat_map(|index| within(index.to_string(), &left[index], &right[index])).collect()
        }
        _ => vec![(Vec::new(), left.clone(), right.clone())],
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const WIDTH: usize = 400;
        let (helm, podless) = (self.helm.to_string(), self.podless.to_string());
        // A manifest is long, so show it from shortly before the first character that differs.
        let same = helm.chars().zip(podless.chars()).take_while(|(left, right)| left == right).count();
        let part = |text: &str| text.chars().skip(same.saturating_sub(WIDTH / 4)).take(WIDTH).collect::<String>();
        let (subject, field) = (&self.subject, self.field.join("."));
        write!(formatter, "{subject:?} {field}\n    Helm:    {}\n    podless: {}", part(&helm), part(&podless))
    }
}
