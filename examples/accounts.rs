//! Accounts as streams of events, with a SQLite view that is read straight after each write.
//!
//! ```sh
//! cargo run --example accounts -- view bank.db &
//! cargo run --example accounts -- change bank.db ada +100 -30 -500
//! ```
//!
//! The topic's commit group is the view's, so an append returns only once SQLite has it.
//! The events alone decide whether a withdrawal is covered, and the view can be rebuilt from them
//! and from their snapshots.

use rusqlite::{Connection, OptionalExtension};
use strandlog_client::{
    Client, DEFAULT_SERVER, Fault, GroupChange, Job, Record, Sourced, TopicChange,
};

const GROUP: &str = "balances";

#[derive(Default)]
struct Balance(i64);

fn amount(record: &Record) -> Result<i64, Fault> {
    Ok(record.text().ok_or("the amount is not text")?.parse()?)
}

impl Sourced for Balance {
    fn apply(&mut self, event: &Record) -> Result<(), Fault> {
        self.0 = self.0.checked_add(amount(event)?).ok_or("the balance overflows")?;
        Ok(())
    }

    fn restore(snapshot: &Record) -> Result<Self, Fault> {
        amount(snapshot).map(Self)
    }
}

fn open(path: &str) -> Result<Connection, Fault> {
    let db = Connection::open(path)?;
    db.busy_timeout(std::time::Duration::from_secs(60))?;
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY, balance INTEGER, version INTEGER)",
    )?;
    Ok(db)
}

async fn keep_view(client: &Client, db: &Connection) -> Result<(), Fault> {
    let get = "SELECT balance, version FROM balances WHERE account = ?1";
    let put = "INSERT OR REPLACE INTO balances VALUES (?1, ?2, ?3)";
    let apply = async |job: Job| -> Result<(), Fault> {
        let row = db.query_row(get, [job.key()], |row| Ok((row.get(0)?, row.get(1)?)));
        let (balance, version): (i64, i64) = row.optional()?.unwrap_or_default();
        let (mut balance, mut newest) = (Balance(balance), job.version());
        match i64::try_from(newest.0)? - version {
            // A record comes again if the view dies before its ack.
            ..=0 => return Ok(()),
            1 => balance.apply(&job)?,
            // A snapshot or a delete has taken what came before, and groups get neither.
            _ => {
                let account = client.load::<Balance>(job.key()).await?;
                (balance, newest) = (Balance(account.state().0), account.version());
            }
        }
        db.execute(put, (job.key(), balance.0, i64::try_from(newest.0)?))?;
        Ok(())
    };
    client.consumer(GROUP).await?.run(1, apply, tokio::signal::ctrl_c()).await?;
    Ok(())
}

async fn change(
    client: &Client,
    db: &Connection,
    name: &str,
    amounts: &[&str],
) -> Result<(), Fault> {
    let mut account = client.load::<Balance>(format!("accounts/{name}")).await?;
    for amount in amounts {
        let amount: i64 = amount.parse()?;
        let is_covered =
            |balance: &Balance| balance.0.checked_add(amount).is_some_and(|it| it >= 0);
        let decide =
            |balance: &Balance| Ok::<_, Fault>(is_covered(balance).then(|| amount.to_string()));
        if account.update(decide).await?.is_empty() {
            println!("{amount:+} is refused: {name} has {}", account.state().0);
            continue;
        }
        let select = "SELECT balance FROM balances WHERE account = ?1";
        let shown: i64 = db.query_row(select, [account.key()], |row| row.get(0))?;
        println!("{amount:+}: the view shows {shown}");
    }
    Ok(())
}

// The view's statements block, so the client's sockets get a thread of their own.
#[tokio::main(worker_threads = 1)]
async fn main() -> Result<(), Fault> {
    let address = std::env::var("STRANDLOG_SERVER");
    let client = Client::connect(address.as_deref().unwrap_or(DEFAULT_SERVER)).await?;
    let backoff = std::time::Duration::from_millis(50);
    client.create_group(GROUP, "accounts/*", GroupChange::new().backoff(backoff)).await?;
    client.create_topic("accounts", TopicChange::new().commit_group(Some(GROUP.into()))).await?;

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["view", path] => keep_view(&client, &open(path)?).await,
        ["change", path, name, ref amounts @ ..] => {
            change(&client, &open(path)?, name, amounts).await
        }
        _ => Err("give view FILE, or change FILE NAME AMOUNT...".into()),
    }
}
