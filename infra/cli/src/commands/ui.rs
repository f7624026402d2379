//! `podless ui`

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use clap::Args;
use podless_console::Server;
use podless_fleet::Reconcilers;
use tokio::net::TcpListener;

use super::signal::stop_requested;
use crate::{args::BackendArgs, output};

#[derive(Args)]
pub struct UiArgs {
    #[command(flatten)]
    backend: BackendArgs,
    /// A loopback address and a port. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    /// Print the address, and do not open a browser
    #[arg(long)]
    no_open: bool,
}

impl UiArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let backend = self.backend.open(known).await?;
        let listener = TcpListener::bind(self.listen).await.with_context(|| format!("listening on {}", self.listen))?;
        let server = Server::new(listener, backend, self.backend.flags())?;
        let address = server.address();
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
        tokio::select! {
            ended = server.serve() => Ok(ended?),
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
