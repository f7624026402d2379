use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Stack, eventually};

/// Another service on the bus: it sends requests, and gets a copy of every event.
pub struct Listener<'a> {
    stack: &'a Stack,
    heard: tokio::sync::Mutex<Vec<Value>>,
}

impl<'a> Listener<'a> {
    pub async fn attach(stack: &'a Stack) -> Result<Self> {
        stack
            .emulator
            .call("sqs", "AmazonSQS.CreateQueue", &json!({"QueueName": format!("{}-copies", Stack::NAME)}))
            .await?;
        let queue = stack.queue("copies", "GetQueueAttributes", json!({"AttributeNames": ["QueueArn"]})).await?;
        let allow = json!({"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": queue["Attributes"]["QueueArn"]});
        let policy = json!({"Version": "2012-10-17", "Statement": [allow]}).to_string();
        stack.queue("copies", "SetQueueAttributes", json!({"Attributes": {"Policy": policy}})).await?;
        let rule = json!({"Name": "copies", "EventBusName": Stack::NAME, "EventPattern": r#"{"source": ["podless"]}"#});
        stack.emulator.call("events", "AWSEvents.PutRule", &rule).await?;
        let targets = json!({"Rule": "copies", "EventBusName": Stack::NAME, "Targets": [{"Id": "q", "Arn": queue["Attributes"]["QueueArn"]}]});
        stack.emulator.call("events", "AWSEvents.PutTargets", &targets).await?;
        Ok(Self { stack, heard: tokio::sync::Mutex::default() })
    }

    pub async fn heard(&self) -> Result<Vec<Value>> {
        let mut heard = self.heard.lock().await;
        loop {
            let reply = self
                .stack
                .queue("copies", "ReceiveMessage", json!({"MaxNumberOfMessages": 10, "VisibilityTimeout": 3600}))
                .await?;
            let bodies: Vec<_> = reply["Messages"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|message| message["Body"].as_str())
                .collect();
            if bodies.is_empty() {
                return Ok(heard.clone());
            }
            heard.extend(bodies.into_iter().filter_map(|body| serde_json::from_str::<Value>(body).ok()));
        }
    }

    /// Sends hive a request as the manual describes it, and returns the body of the reply.
    pub async fn ask(&self, body: Value) -> Result<Value> {
        let id = podless_core::Id::random();
        let detail = json!({"format": 1, "type": "request", "reconciler": "hive", "id": id, "body": body});
        let entry = json!({"EventBusName": Stack::NAME, "Source": "podless", "DetailType": "Request", "Detail": detail.to_string()});
        self.stack.emulator.call("events", "AWSEvents.PutEvents", &json!({"Entries": [entry]})).await?;
        let replied = || async {
            let is_ours = |event: &Value| event["detail-type"] == "Reply" && event["detail"]["id"] == id.as_str();
            self.heard().await?.into_iter().find(is_ours).context("none yet")
        };
        Ok(eventually("the reply", replied).await?["detail"]["body"].take())
    }
}
