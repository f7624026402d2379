//! The pages. Each turns what was read into plain rows for its template.

use crate::{
    frame::Content,
    params::{Mistake, Params},
};

mod board;
mod cluster;
mod confirm;
mod filter;
mod fleet;
mod object;
mod rollout;
mod scene;
mod tree;
mod wave;

pub use scene::Scene;

pub async fn show(path: &str, params: &Params, scene: Scene<'_>) -> anyhow::Result<Content> {
    match path {
        "/" => fleet::show(&scene, params),
        "/rollout" => rollout::show(&scene, params.required("set")?).await,
        "/cluster" => cluster::show(scene, params.get("name")).await,
        "/object" => object::show(&scene, &params.key()?).await,
        "/confirm" => confirm::show(&scene, params).await,
        _ => Err(Mistake::Absent("There is no such page.".into()).into()),
    }
}
