//! Appends, reads and consumes: `cargo run --example quickstart [ADDRESS]`.

use strandlog_client::{Client, DEFAULT_SERVER, GroupChange, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).or(std::env::var("STRANDLOG_SERVER").ok());
    let client = Client::connect(address.as_deref().unwrap_or(DEFAULT_SERVER)).await?;

    for step in ["placed", "paid", "shipped"] {
        let appended = client.append("shop/orders/42", step).await?;
        println!("appended version {}", appended.version);
    }

    let mut reader = client.read("shop/orders/*").await?;
    while let Some(record) = reader.next().await? {
        println!("read {} {}", record.key(), record.text().unwrap_or_default());
    }

    client.create_group("mailer", "shop/**", GroupChange::new()).await?;
    let mut consumer = client.consumer("mailer").await?;
    let delivery = consumer.next().await?;
    for record in delivery.records() {
        println!("consumed {} version {}", record.key(), record.version());
    }
    delivery.ack();
    consumer.close().await?;
    Ok(())
}
