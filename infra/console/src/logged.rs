//! Tells the debug log what the console reads, since on a stack each read is billed.

use jiff::Timestamp;
use podless_core::{
    async_trait,
    ports::{Address, PortError, Row, Store},
    store::Table,
};

pub struct Logged(pub Table);

fn log(partition: &str, rows: &[Row]) {
    tracing::debug!(partition, rows = rows.len(), bytes = rows.iter().map(|row| row.body.len()).sum::<usize>(), "read");
}

#[async_trait]
impl Store for Logged {
    async fn get(&self, address: &Address) -> Result<Option<Row>, PortError> {
        self.0.store().get(address).await.inspect(|row| log(&address.partition, row.as_slice()))
    }

    async fn list(&self, partition: &str) -> Result<Vec<Row>, PortError> {
        self.0.store().list(partition).await.inspect(|rows| log(partition, rows))
    }

    async fn put(&self, row: &Row, expected: Option<&str>) -> Result<bool, PortError> {
        self.0.store().put(row, expected).await
    }

    async fn delete(&self, address: &Address, expected: &str) -> Result<bool, PortError> {
        self.0.store().delete(address, expected).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<Address>, PortError> {
        self.0.store().due(now).await
    }
}
