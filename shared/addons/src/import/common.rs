//! Splits an add-on's fields into what all clusters share, and an override for each.

use podless_helm::values::Values;
use serde_json::Value;

/// `split` gives these the commonest value in any case, so that the add-on names a chart that exists.
const ORIGIN: [&str; 3] = ["chart", "repository", "version"];

/// Merging a cluster's override over the common part gives that cluster's fields.
pub fn split(all: &[&Values]) -> (Values, Vec<Values>) {
    let mut base = shared(all);
    let origin = |fields: &Values| ORIGIN.map(|name| fields.get(name).cloned());
    let usual = all.iter().rev().max_by_key(|one| all.iter().filter(|other| origin(other) == origin(one)).count());
    for name in ORIGIN {
        base.remove(name);
        let value = usual.and_then(|usual| usual.get(name)).filter(|_| all.iter().all(|it| it.contains_key(name)));
        base.extend(value.map(|value| (name.into(), value.clone())));
    }
    let override_for = |fields: &&Values| {
        let mut over = difference(fields, &base);
        // An override that names a chart may drop the other two.
        if over.contains_key("chart") {
            over.extend(ORIGIN.iter().filter_map(|name| Some(((*name).into(), fields.get(*name)?.clone()))));
        }
        over
    };
    let overrides = all.iter().map(override_for).collect();
    (base, overrides)
}

/// An override cannot remove a key, so this has only keys that all have. A value needs more than half of them.
fn shared(all: &[&Values]) -> Values {
    let field = |name: &String| {
        let values: Vec<_> = all.iter().map(|fields| fields.get(name)).collect::<Option<_>>()?;
        let value = if let Some(mappings) = values.iter().map(|value| value.as_object()).collect::<Option<Vec<_>>>() {
            let inner = shared(&mappings);
            (!inner.is_empty() || mappings.iter().any(|it| it.is_empty())).then(|| inner.into())
        } else {
            let is_usual = |one: &&&Value| values.iter().filter(|other| other == one).count() * 2 > values.len();
            values.iter().filter(|value| !value.is_object()).find(is_usual).map(|value| (*value).clone())
        };
        Some((name.clone(), value?))
    };
    all.first().into_iter().flat_map(|first| first.keys()).filter_map(field).collect()
}

fn difference(fields: &Values, base: &Values) -> Values {
    let field = |(name, value): (&String, &Value)| match (value, base.get(name)) {
        (_, Some(shared)) if shared == value => None,
        (Value::Object(fields), Some(Value::Object(base))) => Some((name.clone(), difference(fields, base).into())),
        _ => Some((name.clone(), value.clone())),
    };
    fields.iter().filter_map(field).collect()
}
