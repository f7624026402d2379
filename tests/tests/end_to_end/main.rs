//! The real programs as a user runs them, and the two backends that they run on.

mod backends;
mod chaos;
mod cli;
mod events;
mod fleet;
mod formats;
mod limits;
mod model;
mod packages;
mod redeploy;
mod rollouts;
mod sandbox;
mod template;
