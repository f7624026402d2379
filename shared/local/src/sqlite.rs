//! Rows in one SQLite file, which commands may use while the engine runs.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use podless_core::{
    Id, Key, Message, format,
    ports::{Address, PortError, Row, Store, Waker},
    util::text::describe,
};
use rusqlite::{Connection, OptionalExtension, params};

const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS rows (
        partition TEXT NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL, sweep_at INTEGER, body TEXT NOT NULL,
        PRIMARY KEY (partition, name)
    );
    CREATE INDEX IF NOT EXISTS due ON rows (sweep_at) WHERE sweep_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS mail (body TEXT PRIMARY KEY);
    PRAGMA user_version = 1;
    COMMIT;
";
const COLUMNS: &str = "partition, name, version, sweep_at, body";

#[derive(Clone)]
pub struct Sqlite {
    connection: Arc<Mutex<Connection>>,
    /// Why the last write of a row failed; empty if it did not.
    trouble: Arc<Mutex<String>>,
}

impl Sqlite {
    /// Opens the file, creating it if need be. One that a newer podless wrote is refused and left as it is.
    pub fn open(path: &Path) -> Result<Self, PortError> {
        let open = || -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(10))?;
            match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
                0 => {
                    connection.pragma_update(None, "journal_mode", "WAL")?;
                    connection.execute_batch(SCHEMA)?;
                }
                SCHEMA_VERSION => {}
                newer => return Err(format::FormatError::Newer(newer).into()),
            }
            Ok(connection)
        };
        let connection = open().map_err(|cause| PortError::new(format!("opening {}", path.display()), cause))?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), trouble: Arc::default() })
    }

    pub(crate) fn trouble(&self) -> String {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Like `call`, for work that returns whether it wrote.
    async fn write(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<bool> + Send + 'static,
    ) -> Result<bool, PortError> {
        let written = self.call(work).await;
        if !matches!(written, Ok(false)) {
            let trouble = written.as_ref().err().map(|error| describe(error)).unwrap_or_default();
            *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) = trouble;
        }
        written
    }

    /// Removes and returns what other processes have published.
    pub async fn take_mail(&self) -> Result<Vec<Message>, PortError> {
        let bodies: Vec<String> = self
            .call(|db| {
                // Looking first keeps an idle engine from taking the write lock.
                if !db.prepare_cached("SELECT 1 FROM mail")?.exists([])? {
                    return Ok(Vec::new());
                }
                db.prepare_cached("DELETE FROM mail RETURNING body")?.query_map([], |row| row.get(0))?.collect()
            })
            .await?;
        let decode = |body: &String| {
            format::decode(body).inspect_err(|error| tracing::error!(error = describe(error), "message dropped")).ok()
        };
        Ok(bodies.iter().filter_map(decode).collect())
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, PortError> {
        const ACTION: &str = "using the state database";
        let connection = self.connection.clone();
        let task =
            tokio::task::spawn_blocking(move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner)));
        match task.await {
            // Only a runtime that shuts down cancels the task, and it is about to drop the caller too.
            Err(error) if error.is_cancelled() => std::future::pending().await,
            done => done.map_err(|error| PortError::new(ACTION, error))?.map_err(|error| PortError::new(ACTION, error)),
        }
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn get(&self, address: &Address) -> Result<Option<Row>, PortError> {
        let Address { partition, name } = address.clone();
        let sql = format!("SELECT {COLUMNS} FROM rows WHERE partition = ?1 AND name = ?2");
        self.call(move |db| db.prepare_cached(&sql)?.query_row([partition, name], row).optional()).await
    }

    async fn put(&self, row: &Row, expected: Option<&str>) -> Result<bool, PortError> {
        let (Row { address: Address { partition, name }, version, sweep_at, body }, expected) =
            (row.clone(), expected.map(str::to_owned));
        let sweep_at = sweep_at.map(Timestamp::as_millisecond);
        self.write(move |db| {
            let written = match expected {
                None => db
                    .prepare_cached(&format!(
                        "INSERT INTO rows ({COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING"
                    ))?
                    .execute(params![partition, name, version, sweep_at, body])?,
                Some(expected) => db
                    .prepare_cached(
                        "UPDATE rows SET version = ?3, sweep_at = ?4, body = ?5
                         WHERE partition = ?1 AND name = ?2 AND version = ?6",
                    )?
                    .execute(params![partition, name, version, sweep_at, body, expected])?,
            };
            Ok(written == 1)
        })
        .await
    }

    async fn delete(&self, address: &Address, expected: &str) -> Result<bool, PortError> {
        let values = [address.partition.clone(), address.name.clone(), expected.to_owned()];
        let sql = "DELETE FROM rows WHERE partition = ?1 AND name = ?2 AND version = ?3";
        self.write(move |db| Ok(db.prepare_cached(sql)?.execute(values)? == 1)).await
    }

    async fn list(&self, partition: &str) -> Result<Vec<Row>, PortError> {
        let partition = partition.to_owned();
        let sql = format!("SELECT {COLUMNS} FROM rows WHERE partition = ?1 ORDER BY name");
        self.call(move |db| db.prepare_cached(&sql)?.query_map([partition], row)?.collect()).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<Address>, PortError> {
        let sql = "SELECT partition, name FROM rows WHERE sweep_at <= ?1 ORDER BY sweep_at";
        self.call(move |db| db.prepare_cached(sql)?.query_map([now.as_millisecond()], address)?.collect()).await
    }
}

/// How a command reaches an engine in another process: it leaves mail, which the engine collects.
#[async_trait]
impl Waker for Sqlite {
    async fn publish(&self, messages: &[Message]) -> Result<(), PortError> {
        let bodies: Result<Vec<_>, _> = messages.iter().map(format::encode).collect();
        let bodies = bodies.map_err(|error| PortError::new("encoding a message", error))?;
        let sql = "INSERT INTO mail (body) VALUES (?1) ON CONFLICT DO NOTHING";
        self.call(move |db| bodies.iter().try_for_each(|body| db.prepare_cached(sql)?.execute([body]).map(drop))).await
    }

    async fn arm(&self, _: &Key, _: &Id, _: Timestamp) -> Result<(), PortError> {
        Err(PortError::new("arming a timer", "this process runs no engine"))
    }
}

fn address(row: &rusqlite::Row<'_>) -> rusqlite::Result<Address> {
    Ok(Address { partition: row.get(0)?, name: row.get(1)? })
}

fn row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let sweep_at = row.get::<_, Option<i64>>(3)?.and_then(|millis| Timestamp::from_millisecond(millis).ok());
    // A body that is not text is refused row by row, and not for the whole list.
    Ok(Row { address: address(row)?, version: row.get(2)?, sweep_at, body: row.get(4).unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_database_is_refused_untouched() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(&file).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
        let before = std::fs::read(&file).unwrap();
        let error = describe(&Sqlite::open(file.path()).err().unwrap());
        assert!(error.contains("format 2 was written by a newer podless"), "{error}");
        assert_eq!(std::fs::read(&file).unwrap(), before);
    }
}
