//! Obstacles as one line of a status.

use podless_core::Obstacle;

const OBSTACLES_LISTED: usize = 5;

/// The first few, each with its problem if it has one.
pub fn list(obstacles: &[Obstacle]) -> String {
    let one = |Obstacle { object, problem }: &Obstacle| {
        if problem.is_empty() { object.to_string() } else { format!("{object} ({problem})") }
    };
    let more =
        obstacles.len().checked_sub(OBSTACLES_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    obstacles.iter().take(OBSTACLES_LISTED).map(one).chain(more).collect::<Vec<_>>().join(", ")
}
