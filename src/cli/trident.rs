//! `trident`: lists or deletes the state that the cluster keeps for Trident's spouts.

use storm_web::api::{TridentSpout, TridentSpouts};

use super::client::{ClientArgs, Route};
use super::output::{self, Format};

#[derive(clap::Args)]
#[group(id = "trident")]
pub struct Args {
    /// Delete the state of this spout, which then starts at transaction 1. Empty its database too
    #[arg(long, value_name = "ID")]
    delete: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn trident(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let list: TridentSpouts = match &args.delete {
        Some(id) => client.post(Route::new(["trident", "delete"]).with("id", id))?,
        None => client.get(Route::new(["trident"]))?,
    };
    if args.format.json {
        return output::json(&list);
    }
    if let Some(id) = args.delete {
        return output::print(&format!("deleted the state of the Trident spout {id}"));
    }
    let row = |TridentSpout { id, topology, in_use, txid, bytes }| {
        let topology = if in_use { topology } else { format!("{topology} (killed)") };
        [id, topology, txid.unwrap_or(1).to_string(), bytes.to_string()]
    };
    output::print(&output::table(
        ["SPOUT", "TOPOLOGY", ">TXID", ">BYTES"],
        list.spouts.into_iter().map(row),
    ))
}
