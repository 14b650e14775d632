//! A program with a server inside it, and with a hook, a filter and a fold of its own.
//!
//! `cargo run --example embedded` needs no other server, and leaves nothing behind.

use std::time::Duration;

use strandlog_client::{Client, Error, Result, TopicChange};
use strandlog_node::extension::{Accepted, AppendHook, Extension, Filter, Fold, Point};
use strandlog_node::record::{Body, Stored};
use strandlog_node::{Config, Node};

/// Keeps accounts, whose records are amounts in cents.
#[derive(Default)]
struct Ledger {
    balance: i64,
}

fn amount(value: Option<&[u8]>) -> Result<i64> {
    let text = value.and_then(|value| str::from_utf8(value).ok());
    text.and_then(|text| text.trim().parse().ok())
        .ok_or_else(|| Error::bad_input("an amount is a whole number of cents"))
}

impl Extension for Ledger {
    fn points(&self) -> &[Point] {
        &[Point::Hook, Point::Filter, Point::Fold]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(Self::default()))
    }

    fn filter(&self) -> Result<Box<dyn Filter>> {
        Ok(Box::new(Self::default()))
    }

    fn fold(&self) -> Result<Box<dyn Fold>> {
        Ok(Box::new(Self::default()))
    }
}

/// Refuses what is no amount, and stores the others in one spelling.
impl AppendHook for Ledger {
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted> {
        Ok(Accepted::with_value(Some(amount(record.value)?.to_string().into_bytes())))
    }
}

/// Keeps the withdrawals.
impl Filter for Ledger {
    fn keeps(&mut self, record: &Stored<'_>) -> Result<bool> {
        Ok(amount(record.body.value)? < 0)
    }
}

/// Adds up the balance.
impl Fold for Ledger {
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()> {
        amount(state).map(|balance| self.balance = balance)
    }

    fn add(&mut self, record: &Stored<'_>) -> Result<()> {
        let sum = self.balance.checked_add(amount(record.body.value)?);
        self.balance = sum.ok_or_else(|| Error::bad_input("the balance is too large"))?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.balance.to_string().into_bytes()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir().map_err(|error| Error::io("make a directory", &error))?;
    let mut config = Config::default();
    (config.data, config.listen) = (directory.path().into(), "127.0.0.1:0".into());
    config.extensions.register("ledger", Ledger::default());
    let node = Node::start(config)?;

    let client = Client::connect(&node.address().to_string()).await?;
    let ledger = || Some("ledger".to_owned());
    client.create_topic("accounts", TopicChange::new().on_append(ledger())).await?;
    for value in [" +500", "-120", "lots", "30"] {
        if let Err(refusal) = client.append("accounts/7", value).await {
            println!("{refusal}");
        }
    }
    for record in client.read("accounts/**").filter("ledger").await?.collect().await? {
        println!("version {} is a withdrawal", record.version());
    }

    client.set_topic("accounts", TopicChange::new().fold(ledger()).fold_after(3)).await?;
    let snapshot = loop {
        match client.read("accounts/7").last().await?.next().await? {
            Some(record) if record.is_snapshot() => break record,
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    println!("the balance is {}", snapshot.text().unwrap_or_default());
    node.stop()
}
