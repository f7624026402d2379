//! Reads a Rust type from a node. The type settles what a scalar means, so `1.10` stays as written in a `String`.

use std::{collections::HashMap, vec};

use serde::{
    de::{
        self, DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
    forward_to_deserialize_any,
};
use serde_json::Value;

use super::{
    error::YamlError,
    node::{Field, Kind, Node},
    scalar::plain,
};

#[derive(Clone, Copy, PartialEq)]
pub enum RepeatedKey {
    Refused,
    LastWins,
}

pub struct Typed(pub Node, pub RepeatedKey);

impl Typed {
    pub fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, YamlError> {
        let line = self.0.line;
        seed.deserialize(self).map_err(|error| error.or_at(line))
    }

    /// Where the type asks for a number or a boolean, quotes around it make no difference.
    fn unquoted(mut self) -> Self {
        if let Kind::Scalar { text, value: value @ Value::String(_) } = &mut self.0.kind
            && let Ok(meant) = plain(text.clone())
        {
            *value = meant;
        }
        self
    }

    /// A list or a mapping whose entries have all been commented out is null.
    fn or_empty(self, empty: Kind) -> Self {
        if self.0.is_null() { Self(Node { kind: empty, ..self.0 }, self.1) } else { self }
    }
}

macro_rules! unquoted {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
            self.unquoted().deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Typed {
    type Error = YamlError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        match self.0.kind {
            Kind::Scalar { value, .. } => match value {
                Value::String(text) => visitor.visit_string(text),
                Value::Bool(truth) => visitor.visit_bool(truth),
                Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                    (Some(whole), _) => visitor.visit_u64(whole),
                    (_, Some(whole)) => visitor.visit_i64(whole),
                    _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
                },
                _ => visitor.visit_unit(),
            },
            Kind::Sequence(items) => visitor.visit_seq(Items(items.into_iter(), self.1)),
            Kind::Mapping(fields) => visitor.visit_map(Fields::new(fields, self.1)?),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        match self.0.kind {
            Kind::Scalar { text, value: Value::Bool(_) | Value::Number(_) } => visitor.visit_string(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, YamlError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        self.or_empty(Kind::Sequence(Vec::new())).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        match self.0.kind {
            // Serde would fill a struct's fields from a list, in order.
            Kind::Sequence(_) => Err(YamlError::invalid_type(de::Unexpected::Seq, &visitor)),
            _ => self.or_empty(Kind::Mapping(Vec::new())).deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, YamlError> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, YamlError> {
        match self.0.kind {
            Kind::Scalar { text, .. } => visitor.visit_enum(text.into_deserializer()),
            Kind::Mapping(fields) => visitor.visit_enum(MapAccessDeserializer::new(Fields::new(fields, self.1)?)),
            Kind::Sequence(_) => self.deserialize_any(visitor),
        }
    }

    unquoted! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}

struct Items(vec::IntoIter<Node>, RepeatedKey);

impl<'de> SeqAccess<'de> for Items {
    type Error = YamlError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, YamlError> {
        self.0.next().map(|item| Typed(item, self.1).read(seed)).transpose()
    }
}

struct Fields {
    rest: vec::IntoIter<Field>,
    /// The value of the key that was read last.
    value: Option<Node>,
    repeated: RepeatedKey,
}

impl Fields {
    /// Leaves one field for each key. A key that is written out wins over one that `<<` brings in.
    fn new(all: Vec<Field>, repeated: RepeatedKey) -> Result<Self, YamlError> {
        let (mut fields, mut places) = (Vec::<Field>::new(), HashMap::new());
        for field in all {
            let place = *places.entry(field.text.clone()).or_insert(fields.len());
            match fields.get_mut(place) {
                None => fields.push(field),
                Some(earlier) if earlier.is_merged => *earlier = field,
                Some(_) if field.is_merged => {}
                Some(earlier) if repeated == RepeatedKey::LastWins => *earlier = field,
                Some(_) => {
                    return Err(YamlError { problem: format!("duplicate key `{}`", field.text), line: field.line });
                }
            }
        }
        Ok(Self { rest: fields.into_iter(), value: None, repeated })
    }
}

impl<'de> MapAccess<'de> for Fields {
    type Error = YamlError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, YamlError> {
        let Some(Field { text, line, value, .. }) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        let key = Node { line, kind: Kind::Scalar { value: text.as_str().into(), text } };
        Typed(key, self.repeated).read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, YamlError> {
        let value = self.value.take().ok_or_else(|| YamlError::custom("a value has no key"))?;
        Typed(value, self.repeated).read(seed)
    }
}
