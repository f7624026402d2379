//! Each sample's rows, through the store that wrote them.

use std::sync::Arc;

use anyhow::Context;
use podless_aws::DynamoStore;
use podless_core::{
    Message,
    ports::{Address, Row},
    store::Table,
};
use podless_local::Sqlite;
use podless_testbed::{Emulator, Result, Run, podless, scratch};
use serde_json::json;

use super::{
    rows::{decode_whole, open_whole},
    sample::{DUMP, Sample, rows_of_items},
};

#[tokio::test]
async fn each_dynamodb_dump_opens_whole() -> Result<()> {
    let emulator = Emulator::start().await?;
    let keys =
        |hash, range| json!([{"AttributeName": hash, "KeyType": "HASH"}, {"AttributeName": range, "KeyType": "RANGE"}]);
    let attributes = [("pk", "S"), ("sk", "S"), ("shard", "N"), ("sweepAt", "N")]
        .map(|(name, kind)| json!({"AttributeName": name, "AttributeType": kind}));
    let index = json!({"IndexName": "due", "KeySchema": keys("shard", "sweepAt"), "Projection": {"ProjectionType": "KEYS_ONLY"}});
    for fixture in ["format-1", "93eba83/stack"] {
        let (sample, name) = (Sample::fixture(fixture)?, fixture.replace('/', "-"));
        let table = json!({"TableName": name, "BillingMode": "PAY_PER_REQUEST", "KeySchema": keys("pk", "sk"), "AttributeDefinitions": attributes, "GlobalSecondaryIndexes": [index]});
        emulator.call("dynamodb", "DynamoDB_20120810.CreateTable", &table).await?;
        sample.put_items(&emulator, &name).await?;
        let table = Table::new(Arc::new(DynamoStore::new(&emulator.config().await, &name)));
        open_whole(&table, &rows_of_items(&sample.lines(DUMP)?)?).await.context(fixture)?;
    }
    Ok(())
}

#[tokio::test]
async fn each_state_folder_opens_whole() -> Result<()> {
    for fixture in ["format-1", "93eba83/state-folder"] {
        let (table, rows) = Sample::fixture(fixture)?.table().await?;
        open_whole(&table, &rows).await.context(fixture)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_row_that_nothing_reads_fails_the_check() -> Result<()> {
    for (partition, expected) in
        [("data/rollouts/platform/note", "nothing reads this"), ("data/rollouts/platform/blob", "no record leads to")]
    {
        let (table, mut rows) = Sample::fixture("93eba83/state-folder")?.table().await?;
        let address = Address { partition: partition.into(), name: "new".into() };
        let row = Row { address, version: "1".into(), sweep_at: None, body: r#"{"format": 1}"#.into() };
        table.store().put(&row, None).await?;
        rows.push(row);
        let error = format!("{:#}", open_whole(&table, &rows).await.unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

/// This state folder has the rows of the dump beside it, and the sampled messages as mail.
#[tokio::test]
async fn the_first_state_folder_keeps_its_mail_and_its_status() -> Result<()> {
    let (sample, state) = (Sample::fixture("format-1")?, scratch("state")?);
    let database = Sqlite::open(&sample.copy_database(&state)?)?;
    assert_eq!(database.take_mail().await?.len(), sample.lines("messages.jsonl")?.len());
    assert!(podless()?.args(["status", "--state"]).arg(&state).read().await?.ends_with("10 objects: 10 ready\n"));
    Ok(())
}

#[test]
fn messages_in_flight_open() -> Result<()> {
    for sent in Sample::fixture("format-1")?.lines("messages.jsonl")? {
        decode_whole::<Message>(&sent.to_string()).with_context(|| sent.to_string())?;
    }
    Ok(())
}
