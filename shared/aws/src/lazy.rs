//! SDK clients that are built on first use. Each parses every root certificate, and most invocations need only one.

use std::sync::LazyLock;

use aws_config::SdkConfig;

pub type Lazy<C> = LazyLock<C, Box<dyn FnOnce() -> C + Send>>;

pub fn client<C: 'static>(config: &SdkConfig, new: fn(&SdkConfig) -> C) -> Lazy<C> {
    let config = config.clone();
    LazyLock::new(Box::new(move || new(&config)))
}
