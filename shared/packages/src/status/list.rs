//! Obstacles as one line of a status.

use podless_core::Obstacle;

const OBSTACLES_LISTED: usize = 5;

/// The first few, each with its problem if it has one.
pub fn list(obstacles: &[Obstacle]) -> String {
    let (first, more) = obstacles.split_at(obstacles.len().min(OBSTACLES_LISTED));
    if more.is_empty() { list_all(first) } else { format!("{}, and {} more", list_all(first), more.len()) }
}

pub fn list_all(obstacles: &[Obstacle]) -> String {
    let one = |Obstacle { object, problem }: &Obstacle| {
        if problem.is_empty() { object.to_string() } else { format!("{object} ({problem})") }
    };
    obstacles.iter().map(one).collect::<Vec<_>>().join(", ")
}
