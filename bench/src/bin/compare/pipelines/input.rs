//! The files that pipelines read, which are the same on every machine.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event, EventType, Person};

/// The time that the orders span, however many they are.
const ORDERS_SPAN_MS: u64 = 30 * 60 * 1000;
const SELLERS: u32 = 1000;
/// The time of Nexmark's first event, 2026-03-01T06:59:30Z. Query 14's night ends 30 s later.
const START_MS: u64 = 1_772_348_370_000;
/// The least time that Nexmark's events span, so that a small input has several windows too.
const EVENTS_SPAN_SECS: usize = 50;
/// The rows of the table that Nexmark's query 13 joins bids to.
const SIDE_ROWS: u32 = 10_000;

/// One of Nexmark's inputs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Person,
    Auction,
    Bid,
    Side,
}

fn create(path: &Path) -> Result<BufWriter<File>> {
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(BufWriter::with_capacity(1 << 20, file))
}

/// Syncs the file, so that the disk is idle during the laps.
fn finish(file: BufWriter<File>) -> Result<()> {
    Ok(file.into_inner()?.sync_all()?)
}

/// Writes the same orders to `orders.jsonl` and `orders.csv`, in the order of their times.
pub fn write_orders(folder: &Path, count: u64) -> Result<()> {
    const MARKETS: [(&str, &str); 5] =
        [("EUR", "DE"), ("EUR", "FR"), ("USD", "US"), ("GBP", "GB"), ("JPY", "JP")];
    const STATUSES: [&str; 5] = ["paid", "paid", "paid", "paid", "refunded"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut json = create(&folder.join("orders.jsonl"))?;
    let mut csv = create(&folder.join("orders.csv"))?;
    writeln!(csv, "id,seller,item,quantity,amount,currency,country,status,at")?;
    for id in 0..count {
        let seller = random.u32(..SELLERS);
        let item = random.u32(..100_000);
        let quantity = random.u32(1..10);
        let cents = random.u32(100..100_000);
        let amount = format!("{}.{:02}", cents / 100, cents % 100);
        let (currency, country) = MARKETS[random.usize(..MARKETS.len())];
        let status = STATUSES[random.usize(..STATUSES.len())];
        let ms = id * ORDERS_SPAN_MS / count;
        let at =
            format!("2026-03-01T00:{:02}:{:02}.{:03}Z", ms / 60_000, ms / 1000 % 60, ms % 1000);
        writeln!(
            json,
            r#"{{"id":{id},"seller":"seller-{seller}","item":"sku-{item}","quantity":{quantity},"amount":{amount},"currency":"{currency}","country":"{country}","status":"{status}","at":"{at}"}}"#
        )?;
        writeln!(
            csv,
            "{id},seller-{seller},sku-{item},{quantity},{amount},{currency},{country},{status},{at}"
        )?;
    }
    finish(json)?;
    finish(csv)
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Person => "person",
            Self::Auction => "auction",
            Self::Bid => "bid",
            Self::Side => "side",
        }
    }

    /// Writes this stream's share of `events` to a folder of its name, and gives the number of
    /// records.
    ///
    /// The folder has two files, as a topic has partitions. Each is in the order of time, and all
    /// the bids for an auction are in one.
    pub fn write(self, parent: &Path, events: u64) -> Result<u64> {
        let folder = parent.join(self.name());
        fs::create_dir_all(&folder)?;
        let mut files = [create(&folder.join("0.jsonl"))?, create(&folder.join("1.jsonl"))?];
        let mut records = 0;
        for (key, line) in self.records(events) {
            // Every hundredth key is hot, so the key alone would put all hot keys in one file.
            writeln!(files[(key + key / 100) % 2], "{line}")?;
            records += 1;
        }
        files.into_iter().try_for_each(finish)?;
        Ok(records)
    }

    fn records(self, events: u64) -> Box<dyn Iterator<Item = (usize, String)>> {
        let defaults = NexmarkConfig::default();
        let (event_type, proportion) = match self {
            Self::Person => (EventType::Person, defaults.person_proportion),
            Self::Auction => (EventType::Auction, defaults.auction_proportion),
            Self::Bid => (EventType::Bid, defaults.bid_proportion),
            Self::Side => {
                let row = |key| (key as usize, format!(r#"{{"key":{key},"value":"{key}"}}"#));
                return Box::new((0..SIDE_ROWS).map(row));
            }
        };
        let all =
            defaults.person_proportion + defaults.auction_proportion + defaults.bid_proportion;
        let events = events as usize;
        let rate = (events / EVENTS_SPAN_SECS).clamp(1, defaults.first_rate);
        let config =
            NexmarkConfig { base_time: START_MS, first_rate: rate, next_rate: rate, ..defaults };
        let generator = EventGenerator::new(config).with_type_filter(event_type);
        Box::new(generator.take(events * proportion / all).map(|event| match event {
            Event::Person(it) => (it.id, person(&it)),
            Event::Auction(it) => (it.id, auction(&it)),
            Event::Bid(it) => (it.auction, bid(&it)),
        }))
    }
}

// No text that the generator makes has a character that JSON would escape.

fn person(person: &Person) -> String {
    let Person { id, name, email_address, credit_card, city, state, date_time, extra } = person;
    format!(
        r#"{{"id":{id},"name":"{name}","email_address":"{email_address}","credit_card":"{credit_card}","city":"{city}","state":"{state}","date_time":{date_time},"extra":"{extra}"}}"#
    )
}

fn auction(auction: &Auction) -> String {
    let Auction { id, item_name, description, initial_bid, reserve, .. } = auction;
    let Auction { date_time, expires, seller, category, extra, .. } = auction;
    format!(
        r#"{{"id":{id},"item_name":"{item_name}","description":"{description}","initial_bid":{initial_bid},"reserve":{reserve},"date_time":{date_time},"expires":{expires},"seller":{seller},"category":{category},"extra":"{extra}"}}"#
    )
}

fn bid(bid: &Bid) -> String {
    let Bid { auction, bidder, price, channel, url, date_time, extra } = bid;
    format!(
        r#"{{"auction":{auction},"bidder":{bidder},"price":{price},"channel":"{channel}","url":"{url}","date_time":{date_time},"extra":"{extra}"}}"#
    )
}
