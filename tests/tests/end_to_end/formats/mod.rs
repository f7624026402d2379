//! What an earlier release stored or sent must open, whole, in every later one. Never edit a fixture.

mod carry_on;
mod clusters;
mod digests;
mod rows;
mod sample;
mod stores;
mod writer;
