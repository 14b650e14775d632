//! An order book with a hot standby.
//!
//! ```sh
//! cargo run --example order_book -- match &        # the matcher
//! cargo run --example order_book -- match &        # its standby
//! cargo run --example order_book -- sell 10 101    # a quantity and a price
//! cargo run --example order_book -- buy 4 102      # prints "4 at 101"
//! ```
//!
//! Orders go to a topic with total order, and an exclusive group hands them to one matcher.
//! That writes each, with its fills, to a journal before it acknowledges it. The standby
//! keeps its own book from the journal, so it has nothing to rebuild when it takes over.
//! Every entry expects the journal's version, so a matcher that was replaced cannot fork it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strandlog_client::{
    Client, DEFAULT_SERVER, Entity, ErrorKind, Fault, GroupChange, NewRecord, Order, Record,
    Sourced, TopicChange,
};

const GROUP: &str = "matcher";
const JOURNAL: &str = "books/acme";
/// A new matcher replays at most so many entries.
const SNAPSHOT_EVERY: u64 = 50;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct LimitOrder {
    buys: bool,
    quantity: u64,
    price: u64,
}

/// One record of the journal. Each fill is a quantity and a price.
#[derive(Serialize, Deserialize)]
struct Entry {
    seq: u64,
    order: LimitOrder,
    fills: Vec<(u64, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Book {
    /// The resting quantities at each price, oldest first.
    bids: BTreeMap<u64, VecDeque<u64>>,
    asks: BTreeMap<u64, VecDeque<u64>>,
    /// Every order before this one is in the book.
    next_seq: u64,
}

impl Book {
    /// What `order` would trade: at the best price first, and there with the oldest.
    fn fills(&self, order: LimitOrder) -> Vec<(u64, u64)> {
        let levels: Box<dyn Iterator<Item = _>> = match order.buys {
            true => Box::new(self.asks.range(..=order.price)),
            false => Box::new(self.bids.range(order.price..).rev()),
        };
        let resting = levels.flat_map(|(&price, queue)| queue.iter().map(move |&it| (it, price)));
        let fills = resting.scan(order.quantity, |left, (quantity, price)| {
            let traded = quantity.min(*left);
            *left -= traded;
            (traded > 0).then_some((traded, price))
        });
        fills.collect()
    }
}

impl Sourced for Book {
    fn apply(&mut self, event: &Record) -> Result<(), Fault> {
        let Entry { seq, mut order, fills } = parse(event)?;
        let (own, other) = if order.buys {
            (&mut self.bids, &mut self.asks)
        } else {
            (&mut self.asks, &mut self.bids)
        };
        for (quantity, price) in fills {
            let queue = other.get_mut(&price).ok_or("a fill is at a price with no order")?;
            queue[0] -= quantity;
            order.quantity -= quantity;
            queue.pop_front_if(|rest| *rest == 0);
            if queue.is_empty() {
                other.remove(&price);
            }
        }
        if order.quantity > 0 {
            own.entry(order.price).or_default().push_back(order.quantity);
        }
        self.next_seq = seq + 1;
        Ok(())
    }

    fn restore(snapshot: &Record) -> Result<Self, Fault> {
        parse(snapshot)
    }
}

fn parse<T: serde::de::DeserializeOwned>(record: &Record) -> Result<T, Fault> {
    Ok(serde_json::from_slice(record.value().unwrap_or_default())?)
}

/// Puts an order in the journal, and words its fills. If an earlier matcher did, that is all.
async fn execute(book: &mut Entity<Book>, record: &Record) -> Result<String, Fault> {
    let Ok(order) = parse::<LimitOrder>(record) else { return Ok("not an order".into()) };
    let (seq, mut reply) = (record.seq().ok_or("the topic's order is not total")?, String::new());
    book.update(|book| {
        if seq < book.next_seq {
            reply = format!("see seq {seq} in {JOURNAL}");
            return Ok::<_, Fault>(None);
        }
        let fills = book.fills(order);
        let words: Vec<_> =
            fills.iter().take(20).map(|(n, price)| format!("{n} at {price}")).collect();
        reply = if words.is_empty() { "resting".into() } else { words.join(", ") };
        reply += if fills.len() > words.len() { ", and more" } else { "" };
        Ok(Some(serde_json::to_vec(&Entry { seq, order, fills })?))
    })
    .await?;
    if book.version().0.is_multiple_of(SNAPSHOT_EVERY) {
        match book.snapshot(serde_json::to_vec(book.state())?).await {
            // A matcher that has replaced this one may have taken a later one.
            Err(error) if error.kind() == ErrorKind::BadInput => {}
            taken => taken?,
        }
    }
    Ok(reply)
}

async fn run_matcher(client: &Client) -> Result<(), Fault> {
    let mut book = client.load::<Book>(JOURNAL).await?;
    let mut consumer = client.consumer(GROUP).await?;
    println!("ready at version {}", book.version());
    let mut epoch = None;
    loop {
        // Only the one in charge gets deliveries. The others keep up with its journal.
        let Ok(delivery) = tokio::time::timeout(Duration::from_millis(100), consumer.next()).await
        else {
            book.refresh().await?;
            continue;
        };
        let delivery = delivery?;
        if std::mem::replace(&mut epoch, delivery.epoch()) != epoch {
            println!("in charge at version {}", book.version());
        }
        for record in delivery.records() {
            delivery.reply(record, execute(&mut book, record).await?)?;
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Fault> {
    let address = std::env::var("STRANDLOG_SERVER");
    let client = Client::connect(address.as_deref().unwrap_or(DEFAULT_SERVER)).await?;
    client.create_topic("exchange", TopicChange::new().order(Order::Total)).await?;
    let settings = GroupChange::new().exclusive(true).ack_wait(Duration::from_secs(5));
    client.create_group(GROUP, "exchange/acme", settings).await?;

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["match"] => run_matcher(&client).await,
        [side @ ("buy" | "sell"), quantity, price] => {
            let order = LimitOrder {
                buys: side == "buy",
                quantity: quantity.parse()?,
                price: price.parse()?,
            };
            let record = NewRecord::new("exchange/acme").value(serde_json::to_vec(&order)?);
            println!(
                "{}",
                client.request(record.wait_for(GROUP)).await?.text().unwrap_or("placed")
            );
            Ok(())
        }
        _ => Err("give match, or buy or sell with a quantity and a price".into()),
    }
}
