//! The console that `podless ui` serves: the fleet and its rollouts, in a browser. `docs/guides/console.md` is its manual.
//!
//! A page reads and acts through `podless_fleet`, as the commands do, and is rendered from `templates/`. The style sheet
//! and the script are in `assets/`. Only the one browser that comes with the token is let in.

mod action;
mod frame;
mod guard;
mod link;
mod logged;
mod pages;
mod params;
mod parts;
mod server;

pub use server::Server;
