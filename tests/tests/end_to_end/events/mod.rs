//! How changes get from a cluster to the bus: the webhook, the audit log, and `podless forward`.

mod audit;
mod fleet;
mod webhook;
