//! `models`: what the configured providers offer.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use providers::Router;
use serde::Serialize;

use super::Exit;
use super::output::{Output, listing, note};
use crate::config::Config;
use crate::home::Home;
use crate::http;

#[derive(clap::Args)]
pub struct Flags {
    /// Only this provider's
    provider: Option<String>,
}

#[derive(Serialize)]
struct Model {
    /// `provider/model`
    id: String,
    /// In tokens, where the provider lists it.
    window: Option<u64>,
    /// In dollars per million tokens.
    input_price: Option<f64>,
    output_price: Option<f64>,
    /// Its place in the main agent's chain.
    used_as: Option<&'static str>,
}

/// A provider that does not answer fails the command, after the others are listed.
pub async fn run(flags: &Flags, home: &Home, out: Output) -> Result<()> {
    let config = Config::load(home)?;
    let (router, chain) = (Router::new(&config.providers, &http::client)?, config.agent.models());
    let names = flags.provider.as_ref().map_or_else(|| config.providers.keys().collect(), |name| vec![name]);
    let listings = join_all(names.iter().map(|name| router.list_models(name))).await;
    let mut models = Vec::new();
    for (name, listing) in names.iter().zip(&listings) {
        listing.as_ref().err().into_iter().for_each(|failure| note(format_args!("error: {failure}")));
        models.extend(listing.iter().flatten().map(|listed| {
            let id = format!("{name}/{}", listed.id);
            let (input_price, output_price) = router.price(&id).map(|price| (price.input, price.output)).unzip();
            let used_as =
                chain.iter().position(|used| *used == id).map(|at| if at == 0 { "model" } else { "fallback" });
            Model { id, window: listed.window, input_price, output_price, used_as }
        }));
    }
    models.sort_by(|one, other| one.id.cmp(&other.id));
    let table = listing(["MODEL", "WINDOW", "$ IN / OUT PER MILLION", "USED AS"], models.iter().map(Model::row));
    out.result(&models, table.as_deref().unwrap_or("No model is listed."))?;
    ensure!(listings.iter().all(Result::is_ok), Exit(1));
    Ok(())
}

impl Model {
    fn row(&self) -> [String; 4] {
        let price = self.input_price.zip(self.output_price).map(|(input, output)| format!("{input} / {output}"));
        [
            self.id.clone(),
            self.window.map(|tokens| tokens.to_string()).unwrap_or_default(),
            price.unwrap_or("unknown".into()),
            self.used_as.unwrap_or_default().into(),
        ]
    }
}
