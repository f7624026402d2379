//! `podless ui`: the console. `docs/guides/console.md` is the manual.
//!
//! A page calls what the commands call, and renders that with the templates in `infra/cli/templates`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use clap::Args;
use podless_core::store::Table;
use tokio::net::TcpListener;

use super::stop_requested;
use crate::{backend::BackendArgs, output};

mod action;
mod frame;
mod guard;
mod link;
mod logged;
mod pages;
mod params;
mod parts;
mod server;

#[derive(Args)]
pub struct Ui {
    #[command(flatten)]
    backend: BackendArgs,
    /// A loopback address and a port. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    /// Print the address, and do not open a browser
    #[arg(long)]
    no_open: bool,
}

impl Ui {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut backend = self.backend.open_whole().await?;
        backend.ports.table = Table::new(Arc::new(logged::Logged(backend.ports.table.clone())));
        let listener = TcpListener::bind(self.listen).await.with_context(|| format!("listening on {}", self.listen))?;
        let guard = guard::Guard::new(listener.local_addr()?);
        let address = guard.address();
        output::print(&address)?;
        output::note("That address opens the console in one browser, once. Ctrl-C stops it.");
        if !self.no_open {
            // A browser in the terminal would hold up its caller.
            std::thread::spawn(move || {
                if let Err(error) = webbrowser::open(&address) {
                    output::note(&format!("warning: no browser could be opened ({error}); open the address yourself"));
                }
            });
        }
        let router = server::router(backend, self.backend.flags(), guard);
        tokio::select! {
            served = axum::serve(listener, router) => Ok(served?),
            stopped = stop_requested() => Ok(stopped?),
        }
    }
}

/// No name is looked up, since the answer could be any address.
fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let address = port.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).or_else(|_| text.parse());
    match address {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("the console acts with your credentials, so it listens on loopback only, such as 127.0.0.1:8080"),
        Err(_) => Err("expected a port, or a loopback address with a port, such as 127.0.0.1:8080 or [::1]:8080"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_is_an_address_to_listen_on() {
        for text in ["80", ":80", "localhost:80", "127.0.0.1:80", "[::1]:80"] {
            assert_eq!(super::loopback(text).map(|it| (it.ip().is_loopback(), it.port())), Ok((true, 80)), "{text}");
        }
        for text in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "example.com:80", "127.0.0.1", "localhost", ":99999", ""]
        {
            assert!(super::loopback(text).is_err(), "{text}");
        }
    }
}
