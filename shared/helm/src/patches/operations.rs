//! JSON patches (RFC 6902), with the liberties that Kustomize's library takes.

use json_patch::{PatchErrorKind, PatchOperation};
use serde_json::{Value, json};

use super::PatchError;

/// It is a valid [`PatchOperation`].
pub struct Operation(Value);

impl Operation {
    pub fn read_all(list: Value) -> Result<Vec<Self>, PatchError> {
        let Value::Array(list) = list else { return Err(PatchError::Shape) };
        let read = |(index, mut operation): (usize, Value)| {
            if let Some(fields) = operation.as_object_mut() {
                fields.entry("value").or_insert(Value::Null);
            }
            let is_valid = operation.is_object() && serde_json::from_value::<PatchOperation>(operation.clone()).is_ok();
            is_valid.then_some(Self(operation)).ok_or(PatchError::Operation(index + 1))
        };
        list.into_iter().enumerate().map(read).collect()
    }

    /// `replace` also sets a field that is absent, and `-1` is a list's last item.
    fn for_object(&self, object: &Value) -> Option<PatchOperation> {
        let (mut operation, mut path) = (self.0.clone(), String::new());
        let mut parent = None;
        for token in self.0["path"].as_str()?.split('/').skip(1) {
            parent = object.pointer(&path);
            let from_end = token.strip_prefix('-').and_then(|count| count.parse().ok());
            let index = parent.and_then(Value::as_array).zip(from_end).and_then(|(list, count)| {
                let is_last = self.0["path"].as_str()?.matches('/').count() == path.matches('/').count() + 1;
                (list.len() + usize::from(is_last && self.0["op"] == "add")).checked_sub(count)
            });
            path = format!("{path}/{}", index.map_or_else(|| token.to_owned(), |index| index.to_string()));
        }
        if operation["op"] == "replace" && parent.is_some_and(Value::is_object) {
            operation["op"] = "add".into();
        }
        operation["path"] = path.into();
        serde_json::from_value(operation).ok()
    }
}

pub fn apply(mut object: Value, operations: &[Operation]) -> Result<Value, PatchError> {
    // Kustomize keeps notes of its own there, so a patch may count on the field.
    if object["metadata"].is_object() && object["metadata"]["annotations"].is_null() {
        object["metadata"]["annotations"] = json!({});
    }
    for (index, operation) in operations.iter().enumerate() {
        let adapted = operation.for_object(&object).ok_or(PatchError::Operation(index + 1))?;
        let path = |name: &str| operation.0[name].as_str().unwrap_or_default().to_owned();
        json_patch::patch(&mut object, &[adapted]).map_err(|error| match error.kind {
            PatchErrorKind::TestFailed => PatchError::Test(path("path")),
            PatchErrorKind::InvalidFromPointer => PatchError::NoPath(path("from")),
            _ => PatchError::NoPath(path("path")),
        })?;
    }
    Ok(object)
}
