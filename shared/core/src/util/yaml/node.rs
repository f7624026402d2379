//! A parsed value that still knows its line, and how it was written.

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// `text` is `1.10` where Helm's `value` is 1.1.
    Scalar {
        text: String,
        value: Value,
    },
    Sequence(Vec<Node>),
    /// With merges in place and repeated keys kept. For Helm, the last one wins.
    Mapping(Vec<Field>),
}

#[derive(Clone, Debug)]
pub struct Field {
    /// The key as it was written.
    pub text: String,
    /// The key as Helm reads it.
    pub key: String,
    pub line: u64,
    /// It came in through `<<`.
    pub is_merged: bool,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Scalar { value: Value::Null, .. })
    }

    /// The field that Helm would take.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Kind::Mapping(fields) = &self.kind else { return None };
        fields.iter().rfind(|field| field.key == key).map(|field| &field.value)
    }

    pub(super) fn keep_digits(&mut self) {
        match &mut self.kind {
            Kind::Scalar { text, value } if value.as_number().is_some_and(|it| it.to_string() != *text) => {
                *value = text.as_str().into();
            }
            Kind::Scalar { .. } => {}
            Kind::Sequence(items) => items.iter_mut().for_each(Self::keep_digits),
            Kind::Mapping(fields) => fields.iter_mut().for_each(|field| field.value.keep_digits()),
        }
    }

    /// What `<<` brings in. The first of several mappings wins, so it comes last.
    pub(super) fn into_merged(self) -> Option<Vec<Field>> {
        let mappings = match self.kind {
            Kind::Sequence(several) => several,
            _ => vec![self],
        };
        let mut merged = Vec::new();
        for mapping in mappings.into_iter().rev() {
            let Kind::Mapping(fields) = mapping.kind else { return None };
            merged.extend(fields.into_iter().map(|field| Field { is_merged: true, ..field }));
        }
        Some(merged)
    }
}

impl From<Node> for Value {
    fn from(node: Node) -> Self {
        match node.kind {
            Kind::Scalar { value, .. } => value,
            Kind::Sequence(items) => items.into_iter().collect(),
            Kind::Mapping(fields) => {
                let mut object = serde_json::Map::new();
                object.extend(fields.into_iter().map(|field| (field.key, field.value.into())));
                object.into()
            }
        }
    }
}
