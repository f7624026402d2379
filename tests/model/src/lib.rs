//! Plays a random story against podless, and checks five rules after each command.
//!
//! It shares no code with podless. It knows only the commands, the JSON that they print, and what runs on the clusters.
//!
//! 1. No cluster runs content that has not passed its wave's gates, unless it has run that content before.
//! 2. What a change list names is exactly what then changes.
//! 3. No PVC, Namespace, CRD or object that is still in a file is deleted.
//! 4. `complete`, `done` and exit 0 are true of the live clusters.
//! 5. Repeating a command changes nothing more.

use std::fmt::Write;

mod command;
mod fault;
mod file;
mod fleet;
mod model;
mod rollout;
mod set;
mod shown;
mod story;

pub use command::{Command, Reply, Step, Verb};
pub use file::{Addon, Content, Env, File, Flaw};
pub use fleet::{CLUSTERS, LEGACY, Live, SETS};
pub use story::Options;

/// Podless, as a person meets it. Each of the [`CLUSTERS`] begins unregistered, with the release [`LEGACY`].
pub trait System {
    /// Runs the command, and lets podless work for as long as the step says.
    fn run(&mut self, step: &Step) -> Reply;

    /// What `rollout status` and `rollout list` print with `-o json`, if there is such a set.
    fn show(&mut self, set: &str) -> Option<[serde_json::Value; 2]>;

    fn live(&mut self, cluster: &str) -> Live;
}

/// Returns how many rollouts the story has started. The error names the broken rule, and tells the story up to there.
pub fn play(system: &mut impl System, seed: u64, options: Options) -> Result<usize, String> {
    let (mut story, mut model, mut told) = (story::Story::new(seed, options), model::Model::new(system), String::new());
    while let Some(step) = story.next(&model) {
        let reply = system.run(&step);
        let checked = model.check(&step, &reply, system);
        _ = writeln!(told, "{step}\n      {}\n{model}", reply.said.trim().replace('\n', "\n      "));
        let checked =
            reply.breakdown.map_or(checked.map_err(|fault| fault.to_string()), |why| Err(format!("down: {why}")));
        checked.map_err(|fault| format!("{told}\nseed {seed} breaks {fault}"))?;
    }
    Ok(model.rollouts())
}
