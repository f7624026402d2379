//! The part of a repository's `index.yaml` that is about some charts. An index can have hundreds of megabytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::Seek,
};

use podless_core::util::{
    text::decoding,
    yaml::{self, YamlError},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

/// Anything may be missing or null. Helm passes over such an entry, which is usually another chart's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    entries: Option<Entries>,
}

type Entries = BTreeMap<String, Option<Vec<Option<Listed>>>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    version: Option<String>,
    urls: Option<Vec<Option<String>>>,
    pub digest: Option<String>,
}

impl Index {
    /// Keeps only the charts of these names. `helm repo index --json` writes JSON, whose escapes YAML does not all share.
    pub fn read(mut file: &File, names: &BTreeSet<String>) -> std::io::Result<Result<Self, YamlError>> {
        file.rewind()?;
        let mut json = serde_json::Deserializer::from_reader(decoding(file));
        if let Ok(entries) = (Wanted { names, is_top: true }).deserialize(&mut json) {
            return Ok(Ok(Self { entries: Some(entries) }));
        }
        file.rewind()?;
        let keeps = |depth, key: &str| match depth {
            1 => key == "entries",
            2 => names.contains(key),
            _ => matches!(key, "version" | "urls" | "digest"),
        };
        Ok(yaml::parse_large(decoding(file), keeps))
    }

    /// Each with its version. `None` if the index has no such chart.
    pub fn entries(&self, name: &str) -> Option<impl Iterator<Item = (&str, &Listed)> + use<'_>> {
        let all = self.entries.as_ref()?.get(name)?.as_ref()?;
        Some(all.iter().flatten().filter_map(|listed| Some((listed.version.as_deref()?, listed))))
    }
}

impl Listed {
    pub fn url(&self) -> Option<&str> {
        self.urls.iter().flatten().flatten().next().map(String::as_str)
    }
}

/// Reads the wanted charts from the top object of an index in JSON, or from its `entries`.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    names: &'a BTreeSet<String>,
    is_top: bool,
}

impl<'de> DeserializeSeed<'de> for Wanted<'_> {
    type Value = Entries;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Entries, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Wanted<'_> {
    type Value = Entries;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an index")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Entries, A::Error> {
        let mut entries = Entries::new();
        while let Some(key) = fields.next_key::<String>()? {
            match self.is_top {
                true if key == "entries" => entries = fields.next_value_seed(Self { is_top: false, ..self })?,
                false if self.names.contains(&key) => drop(entries.insert(key, fields.next_value()?)),
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(entries)
    }
}
