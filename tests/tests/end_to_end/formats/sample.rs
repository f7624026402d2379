//! The files of a sample, which is all that one release left on one backend.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use podless_core::{
    ports::{Address, Row, Store},
    store::Table,
};
use podless_local::Sqlite;
use podless_testbed::{Emulator, Result, Run, fleet::Fleet, scratch};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const DATABASE: &str = "podless.db";
pub const DUMP: &str = "table.jsonl";
/// The objects of each cluster, by the cluster's name.
pub const CLUSTERS: &str = "clusters.json";
/// What the release printed, by command.
pub const OUTPUT: &str = "output.json";
pub const REPOSITORY: &str = "repository.bundle";

/// The folder that holds a sample.
pub struct Sample(pub PathBuf);

impl Sample {
    pub fn fixture(name: &str) -> Result<Self> {
        Ok(Self(xtask::workspace()?.join("tests/fixtures").join(name)))
    }

    fn has(&self, file: &str) -> bool {
        self.0.join(file).exists() || self.packed(file).exists()
    }

    fn packed(&self, file: &str) -> PathBuf {
        self.0.join(format!("{file}.gz"))
    }

    /// Reads `FILE`, or else unpacks `FILE.gz`.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        if self.0.join(file).exists() {
            return Ok(fs::read(self.0.join(file))?);
        }
        let (path, mut bytes) = (self.packed(file), Vec::new());
        GzDecoder::new(File::open(&path).with_context(|| path.display().to_string())?).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Writes `FILE.gz`.
    pub fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let mut encoder = GzEncoder::new(File::create(self.packed(file))?, Compression::best());
        encoder.write_all(bytes)?;
        Ok(encoder.finish().map(drop)?)
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        Ok(serde_json::from_slice(&self.read(file)?)?)
    }

    pub fn lines(&self, file: &str) -> Result<Vec<Value>> {
        String::from_utf8(self.read(file)?)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// Makes `state` a state folder with a copy of the database, and returns the copy's path.
    pub fn copy_database(&self, state: &Path) -> Result<PathBuf> {
        fs::create_dir_all(state)?;
        fs::write(state.join(DATABASE), self.read(DATABASE)?)?;
        Ok(state.join(DATABASE))
    }

    /// Writes the dump's items, as they are, to a table that exists.
    pub async fn put_items(&self, emulator: &Emulator, table: &str) -> Result<()> {
        for item in self.lines(DUMP)? {
            emulator.call("dynamodb", "DynamoDB_20120810.PutItem", &json!({"TableName": table, "Item": item})).await?;
        }
        Ok(())
    }

    /// The rows of the database if there is one, or else of the dump, in a table that needs no server.
    pub async fn table(&self) -> Result<(Table, Vec<Row>)> {
        let state = scratch("state")?;
        if self.has(DATABASE) {
            let database = self.copy_database(&state)?;
            let rows = rows_of_database(&database)?;
            return Ok((Table::new(Arc::new(Sqlite::open(&database)?)), rows));
        }
        let (database, rows) = (Sqlite::open(&state.join(DATABASE))?, rows_of_items(&self.lines(DUMP)?)?);
        for row in &rows {
            database.put(row, None).await?;
        }
        Ok((Table::new(Arc::new(database)), rows))
    }
}

/// Every row. It reads the file without podless, which can list only the partitions that it knows.
pub fn rows_of_database(path: &Path) -> Result<Vec<Row>> {
    let database = rusqlite::Connection::open(path)?;
    let mut query = database.prepare("SELECT partition, name, version, sweep_at, body FROM rows ORDER BY 1, 2")?;
    let rows = query.query_and_then([], |row| {
        Ok(Row {
            address: Address { partition: row.get(0)?, name: row.get(1)? },
            version: row.get(2)?,
            sweep_at: row.get::<_, Option<i64>>(3)?.map(jiff::Timestamp::from_millisecond).transpose()?,
            body: row.get(4)?,
        })
    })?;
    rows.collect()
}

pub fn rows_of_items(items: &[Value]) -> Result<Vec<Row>> {
    let row = |item: &Value| {
        let text = |name| item[name]["S"].as_str().map(String::from).with_context(|| format!("an item has no {name}"));
        let sweep_at = item["sweepAt"]["N"].as_str().map(str::parse).transpose()?;
        Ok(Row {
            address: Address { partition: text("pk")?, name: text("sk")? },
            version: text("ver")?,
            sweep_at: sweep_at.map(jiff::Timestamp::from_millisecond).transpose()?,
            body: text("body")?,
        })
    };
    items.iter().map(row).collect()
}

/// What `podless COMMAND -o json` prints, by command.
pub async fn output(fleet: &Fleet<'_>, commands: impl IntoIterator<Item = String>) -> Result<BTreeMap<String, Value>> {
    let mut output = BTreeMap::new();
    for command in commands {
        let printed = fleet.podless(&format!("{command} -o json"))?.read().await?;
        output.insert(command, serde_json::from_str(&printed)?);
    }
    Ok(output)
}

/// Where the set's newest rollout stands, such as `2 halted: dev failed, prod pending`.
pub async fn summary(fleet: &Fleet<'_>, set: &str) -> Result<String> {
    let status: Value = serde_json::from_str(&fleet.podless(&format!("rollout status {set} -o json"))?.read().await?)?;
    Ok(podless_testbed::fleet::summary(&status))
}

pub async fn wait_for(fleet: &Fleet<'_>, set: &str, expected: &str) -> Result<()> {
    let reached = || async {
        let found = summary(fleet, set).await?;
        anyhow::ensure!(found == expected, "it is {found}");
        Ok(())
    };
    match podless_testbed::eventually(&format!("{set} to be {expected}"), reached).await {
        Ok(()) => Ok(()),
        Err(error) => Err(error.context(fleet.podless(&format!("why rollout/{set}"))?.finish("").await?.stdout)),
    }
}
